"""Calls the user's embedding function, and turns what it returns into what is stored."""

import inspect
import math
import struct
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agentkit.store.threads import in_own_thread

Embed = Callable[[list[str]], Iterable[Iterable[float]] | Awaitable[Iterable[Iterable[float]]]]
"""Takes texts, and returns a vector for each."""

_LONGEST_TEXT = 2_000
MOST_TEXTS = 31  # with the sample, 32
_MOST_DIMENSIONS = 8_192
_MODEL_BITS = 256
# Vectors of two models cannot be compared, and a function does not say which model it runs. Its vector for this text
# does. Changing the text would have every memory embedded again.
_SAMPLE = "On Monday the customer asked for coffee, a window seat and a refund of 20 euros."


class EmbeddingFailed(RuntimeError):
    """It is no `ValueError`, which the memory tools would take for the model's own mistake."""


@dataclass(frozen=True, slots=True)
class Vector:
    numbers: tuple[float, ...]
    """Scaled to length 1, unless all are 0."""
    packed: bytes
    sketch: str
    model: str
    """The start of the sample's sketch."""

    def similarity(self, packed: bytes) -> float:
        """The cosine. `math.dist` is the one loop over two vectors that every supported Python runs in C."""
        other = struct.unpack(f"<{len(packed) // 2}e", packed)
        if len(other) != len(self.numbers):
            raise _ill_shaped("vectors of different lengths")
        return 1 - math.dist(self.numbers, other) ** 2 / 2 if any(other) and any(self.numbers) else 0


async def embedded(embed: Embed, texts: Sequence[str]) -> list[Vector]:
    """One call of `embed`, for up to `MOST_TEXTS` texts."""
    given = [*(text[:_LONGEST_TEXT] for text in texts), _SAMPLE]
    try:
        returned = await _call(embed, given.copy())
    except Exception as error:
        raise EmbeddingFailed(f"the embed function raised {error!r:.200}") from error
    return await in_own_thread(_vectors, returned, len(given))


async def _call(embed: Embed, texts: list[str]) -> Any:
    def in_thread() -> Any:
        try:
            return embed(texts)
        except StopIteration as error:  # a future cannot carry it, and would stay pending for ever
            raise RuntimeError("StopIteration") from error

    returned = embed(texts) if inspect.iscoroutinefunction(embed) else await in_own_thread(in_thread)
    return await returned if inspect.isawaitable(returned) else returned


def _vectors(returned: Any, count: int) -> list[Vector]:
    *rows, sample = _checked(returned, count)
    model = _sketch(sample)[:_MODEL_BITS]
    return [Vector(row, struct.pack(f"<{len(row)}e", *row), _sketch(row), model) for row in rows]


def _checked(returned: Any, count: int) -> list[tuple[float, ...]]:
    try:
        rows = [[float(number) for number in _members(row, _MOST_DIMENSIONS)] for row in _members(returned, count)]
    except Exception as error:
        raise _ill_shaped(f"a {type(returned).__name__} that is no list of lists of numbers") from error
    if len(rows) != count:
        raise _ill_shaped(f"{len(rows) if len(rows) < count else 'too many'} vectors for {count} texts")
    if len({len(row) for row in rows}) > 1:
        raise _ill_shaped("vectors of different lengths")
    if not 2 <= len(rows[0]) <= _MOST_DIMENSIONS:
        raise _ill_shaped(f"vectors that do not have 2 to {_MOST_DIMENSIONS:,} numbers")
    lengths = [math.hypot(*row) for row in rows]
    if not all(map(math.isfinite, lengths)):
        raise _ill_shaped("NaN or Infinity")
    return [tuple(number / (length or 1) for number in row) for row, length in zip(rows, lengths, strict=True)]


def _members(value: Any, most: int) -> Iterable[Any]:
    """At most one too many, since a generator may never end."""
    if isinstance(value, str | bytes | Mapping):
        raise TypeError(f"a {type(value).__name__} is not a list")
    return islice(value, most + 1)


def _ill_shaped(what: str) -> EmbeddingFailed:
    return EmbeddingFailed(f"the embed function must return a vector for each text in its list, and returned {what}")


def _sketch(numbers: Sequence[float]) -> str:
    """A bit for each number. Vectors that point the same way differ in few bits, which Postgres counts quickly."""
    mean = sum(numbers) / len(numbers)
    return "".join("1" if number > mean else "0" for number in numbers)

"""When, and how soon, a handler that has raised is tried again."""

import math
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from agentkit.errors import AgentError

_LONGEST_SECONDS = 1e9
_JITTER = 1.5


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` failures in all. The wait begins at `delay` seconds, and doubles up to `max_delay`.

    `on` names the exceptions to retry, or is a function of one. By default it is every one but `AgentError`.
    """

    attempts: int = 5
    on: type[BaseException] | Iterable[type[BaseException]] | Callable[[Any], object] | None = None
    delay: float = 1
    max_delay: float = 60

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise ValueError(f"Retry's attempts must be a whole number from 1 up, not {self.attempts!r:.80}")
        for name, seconds in (("delay", self.delay), ("max_delay", self.max_delay)):
            if not (isinstance(seconds, int | float) and 0 <= seconds <= _LONGEST_SECONDS):
                raise ValueError(f"Retry's {name} must be from 0 to 1e9 seconds, not {seconds!r:.80}")
        if isinstance(self.on, type) or not (self.on is None or callable(self.on)):
            kinds = tuple(self.on) if isinstance(self.on, tuple | list | set) else (self.on,)
            if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
                raise TypeError(f"Retry's on takes exception classes, or a function of one, not {self.on!r:.80}")
            object.__setattr__(self, "on", kinds)

    def _seconds_after(self, error: BaseException, failures: int) -> float | None:
        """How long to wait after this failure, which is the `failures`th. None if it is final."""
        if failures >= self.attempts or not self._covers(error):
            return None
        longest = min(self.max_delay, _JITTER * self.delay * 2 ** min(failures - 1, 64))
        return max(random.uniform(longest / _JITTER, longest), *map(_retry_after, _members(error)))

    def _covers(self, error: BaseException) -> bool:
        """A task group wraps what its tasks raise."""
        return all(map(self._matches, _members(error)))

    def _matches(self, error: BaseException) -> bool:
        if isinstance(self.on, tuple):
            return isinstance(error, self.on)
        if callable(self.on):
            return bool(self.on(error))
        return isinstance(error, Exception) and not isinstance(error, AgentError)


def _members(error: BaseException) -> list[BaseException]:
    inner = getattr(error, "exceptions", None)  # Python 3.10 has no class for groups
    return [leaf for each in inner for leaf in _members(each)] if isinstance(inner, tuple) and inner else [error]


def _retry_after(error: BaseException) -> float:
    """What the `Retry-After` header of an HTTP error asks for, in seconds or as a date. It may be another's cause."""
    for each in (error, error.__cause__):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            headers = getattr(each, "headers", None) or each.response.headers  # type: ignore[union-attr]
            text = {name.lower(): str(value).strip() for name, value in headers.items()}["retry-after"]
            seconds = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
            return min(seconds, _LONGEST_SECONDS) if math.isfinite(seconds) else 0
    return 0

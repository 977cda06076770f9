"""Turns users' values into the JSON text that is stored, and refuses those that could not come back equal."""

import json
from itertools import chain
from typing import Any

from pydantic_core import to_jsonable_python

MAX_DEPTH = 200

_READABLE, _COMPACT = (
    json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=to_jsonable_python, separators=separators)
    for separators in ((", ", ": "), (",", ":"))
)


class InvalidValue(ValueError):
    """A value that cannot be stored. The message says which one, and why."""


def encode(value: Any, what: str, max_bytes: int | None = None) -> str:
    """One line of JSON that is valid UTF-8. `what` names the value in an error."""
    text, size = _encode_with(_READABLE, value, what)
    if max_bytes is not None and size > max_bytes:
        # Our own spaces must not count against the limit.
        text, size = _encode_with(_COMPACT, json.loads(text), what)
        if size > max_bytes:
            raise InvalidValue(f"{what} is {size} bytes of JSON, more than max_payload_bytes ({max_bytes})")
    if size > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH and _nests_too_deep(text):
        raise too_deep(what)
    return text


def too_deep(what: str) -> InvalidValue:
    return InvalidValue(f"{what} is nested more than {MAX_DEPTH} levels deep")


def storable_text(text: str) -> str:
    """`text` with what a Postgres `text` cannot hold spelled out."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def is_storable_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or storable_text(text) == text)


def _encode_with(encoder: json.JSONEncoder, value: Any, what: str) -> tuple[str, int]:
    try:
        text = encoder.encode(value)
    except RecursionError:
        raise too_deep(what) from None
    except (TypeError, ValueError) as error:
        reason = "NaN and Infinity are not JSON" if "Out of range float" in str(error) else error
        raise InvalidValue(f"{what} cannot be stored: {reason}") from error
    if text.isascii():
        return text, len(text)
    raw = text.encode(errors="backslashreplace")  # Python's escape for a lone surrogate is also JSON's
    return raw.decode(), len(raw)


def _nests_too_deep(text: str) -> bool:
    level = [json.loads(text)]
    for _ in range(MAX_DEPTH + 1):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = list(chain.from_iterable(containers))
    return True

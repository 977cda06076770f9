"""Turns users' values into the JSON text that is stored, and refuses those that could not come back equal."""

import json
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import accumulate
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema, to_jsonable_python

MAX_DEPTH = 200

_NOT_FINITE = "NaN and Infinity are not JSON"
_STRING = re.compile(rb'"[^"]*"')
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, +1 and -1
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_TIMES = ("datetime64", "timedelta64")
_FINER_THAN_PYTHONS = ("[ns]", "[ps]", "[fs]", "[as]")
_ANY = SchemaSerializer(core_schema.any_schema())


class InvalidValue(ValueError):
    """A value that cannot be stored. The message says which one, and why."""


def encode(value: Any, what: str, max_bytes: int | None = None) -> str:
    """One line of JSON that is valid UTF-8. `what` names the value in an error."""
    text, size = _encode_with(_READABLE, value, what)
    if max_bytes is not None and size > max_bytes:
        # Our own spaces must not count against the limit.
        text, size = _encode_with(_COMPACT, value, what)
        if size > max_bytes:
            raise InvalidValue(f"{what} is {size} bytes of JSON, more than max_payload_bytes ({max_bytes})")
    if size > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH and _nests_too_deep(text):
        raise too_deep(what)
    return text


def json_form(value: Any, what: str) -> Any:
    """`value` as it would be read back."""
    return json.loads(encode(value, what))


def too_deep(what: str) -> InvalidValue:
    return InvalidValue(f"{what} is nested more than {MAX_DEPTH} levels deep")


def storable_text(text: str) -> str:
    """`text` with what a Postgres `text` cannot hold spelled out."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def is_storable_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or storable_text(text) == text)


def _convert(value: Any) -> Any:
    """What `json` cannot write by itself."""
    if isinstance(value, Iterator):  # it may never end, and can be read only once
        raise ValueError(f"a {type(value).__name__} is not JSON; make a list of it")
    # In a model's untyped fields, pydantic would turn NaN into null without a word.
    if (isinstance(value, BaseModel | dict | list | tuple) or is_dataclass(value)) and _has_nan(_ANY.to_python(value)):
        raise ValueError(_NOT_FINITE)
    return to_jsonable_python(value, fallback=_unpacked)


def _unpacked(value: Any) -> Any:
    """An array or a scalar of numpy's, or of a library that follows it, as Python's own values. It imports neither."""
    if not hasattr(type(value), "tolist"):
        raise ValueError(f"Unable to serialize unknown type: {type(value)}")
    if hasattr(type(value), "keys"):  # a series of pandas
        if list(value.keys()) != list(range(len(value))):
            raise ValueError(f"a {type(value).__name__} would lose its labels; call its to_dict() or tolist()")
    elif (dtype := str(getattr(value, "dtype", ""))).startswith(_TIMES) and dtype.endswith(_FINER_THAN_PYTHONS):
        value = value.astype(f"{dtype.partition('[')[0]}[us]")  # or they would come out as bare numbers
    plain = value.tolist()
    if type(plain) is type(value):  # Python has no type for a long double
        plain = float(plain)
    if _has_nan(plain):
        raise ValueError(_NOT_FINITE)
    return plain


_READABLE, _COMPACT = (
    json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_convert, separators=separators)
    for separators in ((", ", ": "), (",", ":"))
)


def _has_nan(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    if isinstance(value, dict):
        return any(map(_has_nan, value.values()))
    return isinstance(value, list | tuple | set | frozenset) and any(map(_has_nan, value))


def _encode_with(encoder: json.JSONEncoder, value: Any, what: str) -> tuple[str, int]:
    try:
        try:
            text = encoder.encode(value)
        except TypeError:  # `default` is never asked about keys, such as UUIDs
            text = encoder.encode(_convert(value))
    except RecursionError:
        raise too_deep(what) from None
    except Exception as error:
        raise InvalidValue(f"{what} cannot be stored: {_reason(error)}") from error
    if text.isascii():
        return text, len(text)
    raw = text.encode(errors="backslashreplace")  # Python's escape for a lone surrogate is also JSON's
    return raw.decode(), len(raw)


def _reason(error: Exception) -> str:
    if error.__cause__ or not isinstance(error, TypeError | ValueError):
        # The program's own serializer raised it, and clients are not shown the text of such exceptions.
        return f"serializing it raised {type(error.__cause__ or error).__name__}"
    return _NOT_FINITE if "Out of range float" in str(error) else str(error)


def _nests_too_deep(text: str) -> bool:
    """Counts brackets, because parsing the text again could take 25 times its size in memory."""
    outside_strings = _STRING.sub(b"", text.encode().replace(b"\\\\", b"").replace(b'\\"', b""))
    steps = array("b", outside_strings.translate(_BRACKETS_AS_STEPS, _ALL_BUT_BRACKETS))
    return max(accumulate(steps), default=0) > MAX_DEPTH

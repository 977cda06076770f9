"""Mends what servers that speak Chat Completions get wrong, and what they would refuse to be sent back."""

import json
import math
import secrets
from typing import Any

from pydantic_core import from_json

from agentkit.chat.adapting import well_encoded
from agentkit.chat.content import answer_in, as_json, reasoning_in

_DEEPEST = 100


def split_content(fields: dict[str, Any]) -> tuple[str, str]:
    """The answer and the reasoning of a message or a delta, whose `content` some servers give as a list of parts."""
    answer = answer_in(fields.get("content"))
    named = (fields.get(name) for name in ("reasoning_content", "reasoning"))
    reasoning = reasoning_in(fields.get("content")) or next((each for each in named if isinstance(each, str)), "")
    return answer if isinstance(answer, str) else as_json(answer), reasoning


def unique_call_id(id: str | None, taken: set[str]) -> str:
    """Some servers name every call alike, or none at all. The id that this returns is added to `taken`."""
    if not id or id in taken:
        id = f"call_{secrets.token_hex(12)}"
    taken.add(id)
    return id


def is_json_object(arguments: str) -> bool:
    """A raw tab or line break in a string is let pass, since its meaning is clear."""
    try:
        parsed = json.loads(arguments or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return isinstance(parsed, dict) and _is_plain(parsed, _DEEPEST)


def mended_arguments(arguments: str) -> str:
    """For a framework that parses them as Python does. It then runs the same calls as `is_json_object` accepts."""
    if is_json_object(arguments):
        return sendable_arguments(arguments)
    try:
        is_object = isinstance(json.loads(arguments), dict)
    except ValueError:
        is_object = False
    except RecursionError:
        is_object = True
    return json.dumps(arguments) if is_object else arguments  # no tool takes a string for its arguments


def sendable_arguments(arguments: str) -> str:
    """A server that parses the history's arguments would refuse every later request over one malformed call."""
    if _is_strict(arguments):
        return arguments
    if is_json_object(arguments):
        return json.dumps(json.loads(arguments or "{}", strict=False), ensure_ascii=False)
    return json.dumps({"malformed_arguments": well_encoded(arguments)}, ensure_ascii=False)


def _is_strict(arguments: str) -> bool:
    try:
        return isinstance(from_json(arguments, allow_inf_nan=False), dict)
    except (ValueError, TypeError):
        return False


def _is_plain(value: Any, depth: int) -> bool:
    """Python also parses NaN, infinite numbers, half an emoji and deep nesting, which cannot be stored or sent."""
    if isinstance(value, dict | list):
        members = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(each, depth - 1) for each in members)
    if isinstance(value, float):
        return math.isfinite(value)
    return not isinstance(value, str) or well_encoded(value) == value

"""Mends what servers that speak Chat Completions get wrong, and what they would refuse to be sent back."""

import json
import secrets
from typing import Any

from agentkit.chat.content import answer_in, as_json, reasoning_in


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
    try:
        return isinstance(json.loads(arguments or "{}", strict=False), dict)
    except (ValueError, RecursionError):
        return False


def sendable_arguments(arguments: str) -> str:
    """A server that parses the history's arguments would refuse every later request over one malformed call."""
    return arguments or "{}" if is_json_object(arguments) else as_json({"malformed_arguments": arguments})

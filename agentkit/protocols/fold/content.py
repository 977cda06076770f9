"""The parts of one whole message. Content that is no text becomes text, so that none is dropped."""

import json
from typing import Any

from agentkit.chat.content import is_reasoning, part_of
from agentkit.chat.convention import Message
from agentkit.protocols.fold.parts import Call, Result, Text

_CALLS = ("tool_use", "tool_call", "function_call")  # as parts, these repeat the message's `tool_calls`


def parts_of(message: Message) -> dict[str | None, Text | Call | Result]:
    """By what each is for: None for its text, or a tool call's id."""
    parts: dict[str | None, Text | Call | Result] = {}
    match message:
        case {"role": "tool", "tool_call_id": str(id)}:
            name = message.get("name")
            parts[id] = Result(id, message.get("content"), name if isinstance(name, str) else None)
        case {"role": "assistant"}:
            if text := text_in(message.get("content")) or text_in(message.get("refusal")):
                parts[None] = Text(text, "whole", annotations=listed(message.get("annotations")))
            for call in listed(message.get("tool_calls")):
                match call:
                    case {"id": str(id), "function": {"name": str(name), "arguments": arguments}}:
                        parts[id] = Call(id, name, as_text(arguments))
    return parts


def text_in(content: Any) -> str:
    """An image is given in Markdown, and anything else that is no text as JSON."""
    parts = content if isinstance(content, list) else [] if content is None else [content]
    if parts and not any(map(_is_part, parts)):
        return as_text(content)
    return "".join(_text_of_part(part) for part in parts if not is_reasoning(part))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_part(value: Any) -> bool:
    is_typed = isinstance(value, dict) and (value.keys() == {"text"} or value.get("type") in _CALLS)
    return is_typed or is_reasoning(value) or part_of(value) is not None


def _text_of_part(part: Any) -> str:
    match part_of(part) or part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"text": str(text), **rest} if not rest:
            return text
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return f"![]({url})"
        case {"type": kind} if kind in _CALLS:
            return ""
    return as_text(part)

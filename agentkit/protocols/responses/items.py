"""What a chat message, a question or a turn's usage is in a response. Content that has no place there becomes text."""

import json
from collections import Counter
from typing import Any

from agentkit.chat.content import is_reasoning, part_of, whole_part_of
from agentkit.chat.convention import Message
from agentkit.protocols.responses.output import Item, text_item

SERVER_LABEL = "agent"

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
_CALLS = ("tool_use", "tool_call", "function_call")  # as parts, these repeat the message's `tool_calls`


def items_of(message: Message) -> dict[str | None, Item]:
    """By what each is for: None for its text, or a tool call's id."""
    items: dict[str | None, Item] = {}
    match message:
        case {"role": "tool", "tool_call_id": str(id)}:
            output = _output_of(message.get("content"))
            items[id] = {"type": "function_call_output", "call_id": id, "output": output, "status": "completed"}
        case {"role": "assistant"}:
            if text := text_in(message.get("content")) or text_in(message.get("refusal")):
                annotations = [each for each in map(_annotation, _listed(message.get("annotations"))) if each]
                items[None] = text_item(text, annotations=annotations)
            for call in _listed(message.get("tool_calls")):
                match call:
                    case {"id": str(id), "function": {"name": str(name), "arguments": arguments}}:
                        fields = {"call_id": id, "name": name, "arguments": as_text(arguments), "status": "completed"}
                        items[id] = {"type": "function_call", **fields}
    return items


def given_item(message: Message) -> Item:
    """A message as a list of input items has it."""
    content, role = message.get("content"), message["role"]
    if role == "assistant":
        return text_item(text_in(content))
    parts = [_output_part(whole_part_of(each) or each) for each in _listed(content)] or [_output_part(content or "")]
    return {"type": "message", "role": role, "status": "completed", "content": parts}


def approvals_in(input: Any) -> dict[str, bool]:
    """Whether a turn's input says yes to each question that it answers, by that question's id."""
    resume = input.get("resume") if isinstance(input, dict) else None
    approvals = {}
    for answer in resume if isinstance(resume, list) else [resume]:
        match answer:
            case {"interrupt_id": str(id), "value": {"approve": value}} | {"interrupt_id": str(id), "value": value}:
                approvals[id] = bool(value)
    return approvals


def text_in(content: Any) -> str:
    """A message of a response has only text, so an image is given in Markdown, and anything else as JSON."""
    parts = content if isinstance(content, list) else [] if content is None else [content]
    if parts and not any(map(_is_part, parts)):
        return as_text(content)
    return "".join(_text_of_part(part) for part in parts if not is_reasoning(part))


def approval_item(id: str, value: Any) -> Item:
    match value:
        case {"tool_calls": [{"name": str(name), "arguments": arguments}]}:
            pass
        case _:  # several calls that are approved together, or a question of the agent's own
            name, arguments = "interrupt", value if isinstance(value, dict) else {"value": value}
    fields = {"server_label": SERVER_LABEL, "name": name, "arguments": as_text(arguments)}
    return {"id": id, "type": "mcp_approval_request", **fields}


def tokens_in(usage: dict[str, Any]) -> Counter[str]:
    """A handler may emit a `usage` event of any shape."""
    return Counter({name: count for name in _COUNTS if type(count := usage.get(name)) is int and count >= 0})


def usage_of(tokens: Counter[str]) -> dict[str, Any]:
    return {
        "input_tokens": tokens["input_tokens"],
        "input_tokens_details": {"cached_tokens": tokens["cached_tokens"], "cache_write_tokens": 0},
        "output_tokens": tokens["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": tokens["reasoning_tokens"]},
        "total_tokens": tokens["input_tokens"] + tokens["output_tokens"],
    }


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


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


def _output_of(content: Any) -> str | list[Item]:
    """Text, unless it has an image or a file."""
    given = content if isinstance(content, list) else [] if content is None else [content]
    if given and not any(isinstance(each, dict) and whole_part_of(each) for each in given):
        return as_text(content)
    parts = [_output_part(whole_part_of(each) or as_text(each)) for each in given]
    return "".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _output_part(part: Any) -> Item:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            detail = image.get("detail")
            return {"type": "input_image", "image_url": url, "detail": detail if detail in ("low", "high") else "auto"}
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            return {"type": "input_file", "file_data": data, "filename": str(file.get("filename") or "file")}
    return {"type": "input_text", "text": as_text(part)}


def _annotation(given: Any) -> Item | None:
    """OpenAI's clients require fields that MLflow lets an agent leave out."""
    match given:
        case {"type": "url_citation", "url_citation": {"url": str(url)} as cited}:
            places = {name: _place(cited, name) for name in ("start_index", "end_index")}
            return {"type": "url_citation", "url": url, "title": str(cited.get("title") or url), **places}
        case {"type": "file_citation" | "file_path" as kind, "file_id": str(id)}:
            named = {"filename": str(given.get("filename") or id)} if kind == "file_citation" else {}
            return {"type": kind, "file_id": id, "index": _place(given, "index"), **named}
    return None


def _place(fields: dict[str, Any], name: str) -> int:
    return place if type(place := fields.get(name)) is int else 0


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

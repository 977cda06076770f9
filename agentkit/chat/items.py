"""Between the chat convention's messages and the items of OpenAI's Responses API."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any

from agentkit.chat.adapting import calls_in, require_paired, well_encoded
from agentkit.chat.content import answer_in, as_json, content_of
from agentkit.chat.convention import Message, invalid_input
from agentkit.errors import AgentError

Item = Any
"""A `TResponseInputItem`: a JSON object of one of some thirty kinds."""

CALL = "function_call"
OUTPUT = "function_call_output"


def items_of_input(messages: Sequence[Message]) -> list[Item]:
    """Refuses what no model would take."""
    items = [item for message in well_encoded(messages) for item in items_of(message)]
    require_paired(messages)
    return items


def items_of_transcript(transcript: Sequence[Any]) -> list[Item]:
    """A transcript as items. Another framework may have stored chat messages in it, or calls that got no output."""
    items = [item for entry in transcript if isinstance(entry, dict) for item in _items_of_entry(entry)]
    answered = {*by_call_id(items, OUTPUT), *open_calls(items)}
    return [item for item in items if item.get("type") != CALL or item["call_id"] in answered]


def items_of(message: Message) -> list[Item]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        return [output_item(message.get("tool_call_id", ""), _output_of(content))]
    if role == "user" and isinstance(content, list):
        return [{"role": role, "content": [_part(part) for part in content]}]
    calls = [_call(call) for call in calls_in(message)]
    text = _as_text(answer_in(content))
    return calls if calls and not text else [{"role": role, "content": text}, *calls]


def output_item(call_id: str, output: str | list[dict[str, Any]]) -> Item:
    return {"type": OUTPUT, "call_id": call_id, "output": output}


def assistant_message(id: str, items: Sequence[Item]) -> Message:
    """One response of a model. Its reasoning, and the tools that the provider ran itself, are left out."""
    text = answer_in([part for item in items for part in _said_in(item)])
    calls = [
        {"id": item["call_id"], "type": "function", "function": {"name": item["name"], "arguments": item["arguments"]}}
        for item in items
        if item.get("type") == CALL
    ]
    return {"id": id, "role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def tool_message(id: str, output: Item, name: str) -> Message:
    content = content_of(output.get("output"))
    return {"id": id, "role": "tool", "tool_call_id": output["call_id"], "name": name, "content": content}


def latest_exchange(items: Sequence[Item]) -> Sequence[Item]:
    """What follows the user's last message."""
    start = len(items)
    while start and items[start - 1].get("role") != "user":
        start -= 1
    return items[start:]


def by_call_id(items: Sequence[Item], kind: str) -> dict[str, Item]:
    return {item["call_id"]: item for item in items if item.get("type") == kind}


def open_calls(items: Sequence[Item]) -> list[str]:
    """The ids of the latest exchange's calls that have no output."""
    exchange = latest_exchange(items)
    outputs = by_call_id(exchange, OUTPUT)
    return [call_id for call_id in by_call_id(exchange, CALL) if call_id not in outputs]


def with_unique_ids(items: Sequence[Item], reserved: Iterable[str] = ()) -> list[Item]:
    """Renames calls, and their outputs, whose ids are `reserved` or come again. The last may be open, so it stays."""
    taken, renamed = set(reserved), list(items)
    outputs: defaultdict[str, list[int]] = defaultdict(list)
    for index, item in reversed(list(enumerate(items))):
        if item.get("type") == OUTPUT:
            outputs[item["call_id"]].append(index)
        elif item.get("type") == CALL:
            id = item["call_id"]
            output = outputs[id].pop(0) if outputs[id] else None
            if id in taken:
                id = f"call_{blake2b(ascii((id, index)).encode(), digest_size=12).hexdigest()}"
                for place in {index, index if output is None else output}:
                    renamed[place] = {**items[place], "call_id": id}
            taken.add(id)
    return renamed


def _said_in(item: Item) -> list[Any]:
    if item.get("type") == "image_generation_call":
        return [item]
    content = item["content"] if item.get("role") == "assistant" else []
    return content if isinstance(content, list) else [content]


def _as_text(content: Any) -> str:
    """For the roles whose messages a model takes only as text."""
    return text if isinstance(text := content_of(content), str) else as_json(text)


def _output_of(content: Any) -> str | list[dict[str, Any]]:
    parts = content_of(content)
    return parts if isinstance(parts, str) else [_part_or_json(part) for part in parts]


def _part_or_json(part: Any) -> dict[str, Any]:
    try:
        return _part(part)
    except AgentError:
        return {"type": "input_text", "text": as_json(part)}


def _items_of_entry(entry: dict[str, Any]) -> list[Item]:
    if "type" in entry or entry.keys() == {"role", "content"}:
        return [entry]
    try:
        return items_of(well_encoded(entry)) if "role" in entry else []
    except AgentError:  # content that only the other framework knows
        if entry["role"] == "user":
            return [{"role": "user", "content": _output_of(entry.get("content"))}]
        return [{"role": entry["role"], "content": _as_text(entry.get("content"))}]


def _call(call: Any) -> Item:
    match call:
        case {"id": str(id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return {"type": CALL, "call_id": id, "name": name, "arguments": arguments}
    raise invalid_input("a tool call needs an id, and a function whose name and arguments are text")


def _part(part: Any) -> dict[str, Any]:
    match part:
        case str(text) | {"type": "text" | "input_text", "text": str(text)}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url" | "input_image", "image_url": str(url)}:
            return {"type": "input_image", "image_url": url, "detail": part.get("detail", "auto")}
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": {"file_data": str()} | {"file_id": str()} as file}:
            return {**file, "type": "input_file"}
        case {"type": "input_file", "file_data": str()} | {"type": "input_file", "file_id": str()}:
            return dict(part)
        case {"type": "input_audio", "input_audio": {"data": str(), "format": str()}}:
            return dict(part)
    raise invalid_input("a part of a message's content must be text, an image, a file or audio")

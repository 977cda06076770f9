"""Between the chat convention's messages and the items of OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

from agentkit.chat import Message, text_of
from agentkit.errors import AgentError

Item = Any
"""A `TResponseInputItem`: a JSON object of one of some thirty kinds."""

CALL = "function_call"
OUTPUT = "function_call_output"


def items_of_input(messages: Sequence[Message]) -> list[Item]:
    """Refuses what no model would take, since once stored it would fail every later turn of the session too."""
    items: list[Item] = []
    due: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            if not (isinstance(call_id := message.get("tool_call_id"), str) and call_id in due):
                raise _invalid("a tool message must follow the tool call that its tool_call_id names")
            due.remove(call_id)
        elif due:
            break
        items += (made := items_of(message))
        due |= {item["call_id"] for item in made if item.get("type") == CALL}
    if due:
        raise _invalid("each tool call must be followed by its tool message")
    return items


def items_of(message: Message) -> list[Item]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        return [output_item(message["tool_call_id"], text_of(content))]
    if role == "user" and isinstance(content, list):
        return [{"role": role, "content": [_part(part) for part in content]}]
    given = message.get("tool_calls") or []
    calls = [_call(call) for call in (given if isinstance(given, list) else [given])]
    text = text_of(content)
    return calls if calls and not text else [{"role": role, "content": text}, *calls]


def output_item(call_id: str, text: str) -> Item:
    return {"type": OUTPUT, "call_id": call_id, "output": text}


def assistant_message(id: str, items: Sequence[Item]) -> Message:
    """One response of a model. Its reasoning, and the tools that the provider ran itself, are left out."""
    parts = [part for item in items if item.get("role") == "assistant" for part in item["content"]]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    calls = [
        {"id": item["call_id"], "type": "function", "function": {"name": item["name"], "arguments": item["arguments"]}}
        for item in items
        if item.get("type") == CALL
    ]
    return {"id": id, "role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def tool_message(id: str, output: Item, name: str) -> Message:
    content = text_of(output["output"])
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


def _call(call: Any) -> Item:
    match call:
        case {"id": str(id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return {"type": CALL, "call_id": id, "name": name, "arguments": arguments}
    raise _invalid("a tool call needs an id, and a function whose name and arguments are text")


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
    raise _invalid("a part of a message's content must be text, an image, a file or audio")


def _invalid(problem: str) -> AgentError:
    return AgentError("INVALID_INPUT", f"The input is not a chat turn: {problem}.", 422)

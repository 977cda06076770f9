"""Reads a stored transcript as chat messages. Its items may be such messages, Responses items, or anything else."""

from collections.abc import Sequence
from typing import Any

from agentkit.chat.convention import Message, text_of
from agentkit.chat.items import CALL, OUTPUT, assistant_message, tool_message

_NO_ID = "__fake_id__"
"""What the OpenAI Agents SDK puts where Chat Completions has no id."""


def messages_of_items(items: Sequence[Any]) -> list[tuple[int, Message]]:
    """Each with the index of its first item. Reasoning is left out, as is whatever is no part of a chat."""
    found: list[tuple[int, Message]] = []
    names: dict[str, str] = {}
    response: Message | None = None  # the assistant's latest message, while calls can still join it
    for index, item in enumerate(items):
        match item:
            case {"type": kind, "call_id": str(id), "name": str(name), "arguments": str()} if kind == CALL:
                names[id] = name
                if response is None:
                    found.append((index, response := {"role": "assistant", "content": ""}))
                response.setdefault("tool_calls", []).extend(assistant_message("", [item])["tool_calls"])
            case {"type": kind, "call_id": str(id), "output": _} if kind == OUTPUT:
                found.append((index, _without_empty_id(tool_message("", item, names.get(id, "")))))
                response = None
            case {"type": "message", "role": "assistant"}:
                found.append((index, response := _said_by_model(item)))
            case {"role": str()}:
                found.append((index, _as_message(item)))
                response = None
    return found


def _said_by_model(item: dict[str, Any]) -> Message:
    content = item.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    text = text_of([part.get("refusal") or part if isinstance(part, dict) else part for part in parts])
    return _without_empty_id({"id": item.get("id"), "role": "assistant", "content": text})


def _as_message(item: dict[str, Any]) -> Message:
    message = {name: value for name, value in item.items() if (name, value) != ("type", "message")}
    if isinstance(content := item.get("content"), list):
        message["content"] = [_chat_part(part) for part in content]
    return message


def _chat_part(part: Any) -> Any:
    match part:
        case {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail", "auto")}}
        case {"type": "input_file", **file}:
            return {"type": "file", "file": file}
    return part


def _without_empty_id(message: Message) -> Message:
    if message["id"] in (None, "", _NO_ID):
        del message["id"]
    return message

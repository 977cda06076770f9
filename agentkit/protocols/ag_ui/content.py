"""Translates messages and their content between AG-UI's shapes and the chat convention's."""

import re
from collections.abc import Iterable
from typing import Any

from ag_ui import core

from agentkit.chat.content import whole_part_of
from agentkit.chat.convention import Message
from agentkit.protocols.fold.content import as_text

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_DATA_URL = re.compile(r"data:([^,]+);base64,(.*)", re.DOTALL)


def history_of(messages: Iterable[core.Message]) -> list[Message]:
    """Reasoning and activity are only for display, and are left out."""
    return [_message(each) for each in messages if not isinstance(each, core.ReasoningMessage | core.ActivityMessage)]


def context_message(context: Iterable[core.Context]) -> Message:
    """It has the user's role, since it is no more to be trusted than the user's words."""
    entries = "".join(f"\n\n{each.description}:\n{each.value}" for each in context)
    return {"role": "user", "content": f"Context from the application:{entries}"}


def result_content(content: Any) -> str | list[dict[str, Any]]:
    """A tool's result is text, unless it has an image, a file or audio."""
    parts = [whole_part_of(each) for each in content] if isinstance(content, list) else []
    if not any(part and part["type"] != "text" for part in parts):
        return "" if content is None else as_text(content)
    return [_shown(part) or {"type": "text", "text": as_text(each)} for part, each in zip(parts, content, strict=True)]


def _message(given: core.Message) -> Message:
    content = [_part(part) for part in given.content] if isinstance(given.content, list) else given.content or ""
    message = {"id": given.id, "role": given.role, "content": content}
    if isinstance(given, core.ToolMessage):
        return {**message, "content": content or given.error or "", "tool_call_id": given.tool_call_id}
    if isinstance(given, core.AssistantMessage) and given.tool_calls:
        message["tool_calls"] = [call.model_dump(include={"id", "type", "function"}) for call in given.tool_calls]
    return message


def _part(part: core.ContentPart) -> dict[str, Any]:
    """AG-UI forbids failing a run for a part that cannot be used. The model is told of it, and so can tell the user."""
    if isinstance(part, core.TextPart):
        return {"type": "text", "text": part.text}
    source = part.source
    if isinstance(source, core.FileSource):
        return {"type": "text", "text": f"[An attached {part.type} is missing: a provider's file id is not accepted.]"}
    url = f"data:{source.mime_type};base64,{source.value}" if isinstance(source, core.DataSource) else source.value
    if part.type == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    if not (inline := _DATA_URL.match(url)):
        return {"type": "text", "text": f"[An attached {part.type} has not been read. It is at {url}]"}
    if format := _AUDIO_FORMATS.get(inline[1]):
        return {"type": "input_audio", "input_audio": {"data": inline[2], "format": format}}
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    return {"type": "file", "file": {"file_data": url, "filename": name if isinstance(name, str) else part.type}}


def _shown(part: dict[str, Any] | None) -> dict[str, Any] | None:
    match part:
        case {"type": "text"}:
            return part
        case {"image_url": {"url": str(url)}}:
            return {"type": "image", "source": _source(url)}
        case {"file": {"file_data": str(url)}}:
            return {"type": "document", "source": _source(url)}
        case {"input_audio": {"data": data, "format": format}}:
            return {"type": "audio", "source": {"type": "data", "value": data, "mimeType": f"audio/{format}"}}
    return None


def _source(url: str) -> dict[str, str]:
    inline = _DATA_URL.match(url)
    return {"type": "data", "value": inline[2], "mimeType": inline[1]} if inline else {"type": "url", "value": url}

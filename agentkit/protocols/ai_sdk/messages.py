"""Turns the messages of `useChat` into the chat convention's, and a user's back again."""

import json
from typing import Any

from agentkit.api.parsing import invalid
from agentkit.chat.content import part_of
from agentkit.chat.convention import Message
from agentkit.protocols.ai_sdk.schemas import UIMessage
from agentkit.protocols.fold.content import as_text

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def history_of(messages: list[UIMessage]) -> list[Message]:
    """Only the last is refused for a part that we cannot pass on, or one such message would block its chat for good."""
    history: list[Message] = []
    for message in messages:
        if message["role"] == "assistant":
            history += _of_assistant(message["parts"])
        else:
            content = _content_of(message["parts"], is_strict=message is messages[-1])
            history.append({"id": message["id"], "role": message["role"], "content": content})
    return history


def approvals_in(message: UIMessage) -> dict[str, Any]:
    """The answers that `addToolApprovalResponse` has put in a message, by their questions' ids."""
    answers: dict[str, Any] = {}
    for part in message["parts"]:
        match part:
            case {"state": "approval-responded", "approval": {"id": str(id), "approved": bool(approved)} as approval}:
                reason = approval.get("reason")
                question = id.removesuffix(f" {part.get('toolCallId')}")
                answers[question] = {"approve": approved, "reason": reason} if reason else approved
            case {"state": "approval-responded"}:
                raise invalid("An approval needs its id, and approved must be true or false.")
    return answers


def parts_of_user(content: Any) -> list[dict[str, Any]]:
    return [_ui_part(part_of(each) or each) for each in (content if isinstance(content, list) else [content])]


def says_the_same(parts: list[dict[str, Any]], others: list[dict[str, Any]]) -> bool:
    """Whether two users' messages would reach the agent alike, with their files."""
    return _content_of(parts, is_strict=False) == _content_of(others, is_strict=False)


def _content_of(parts: list[dict[str, Any]], is_strict: bool) -> str | list[dict[str, Any]]:
    content = []
    for part in parts:
        if (converted := _convert(part)) is None and is_strict:
            raise invalid(
                f"A message cannot have this part of the type {part.get('type')!r:.80}. "
                "Send text, an image, or another file with its content in a data: URL."
            )
        content.append(converted or {"type": "text", "text": as_text(part)})
    if is_strict and not content:
        raise invalid("The last message has no parts.")
    return content[0]["text"] if len(content) == 1 and content[0]["type"] == "text" else content


def _convert(part: dict[str, Any]) -> dict[str, Any] | None:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "file", "mediaType": str(kind), "url": str(url)}:
            if kind.partition("/")[0] == "image":
                return {"type": "image_url", "image_url": {"url": url}}
            if not url.startswith("data:"):
                return None
            if kind in _AUDIO_FORMATS and (data := url.partition(";base64,")[2]):
                return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO_FORMATS[kind]}}
            name = {"filename": part["filename"]} if part.get("filename") else {}
            return {"type": "file", "file": {"file_data": url, **name}}
    return None


def _ui_part(part: Any) -> dict[str, Any]:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return _file(url, "image/*")
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            name = {"filename": file["filename"]} if file.get("filename") else {}
            return _file(url, "application/octet-stream") | name
        case {"type": "input_audio", "input_audio": {"data": data, "format": format}}:
            return _file(f"data:audio/{'mpeg' if format == 'mp3' else format};base64,{data}", "audio/*")
    return {"type": "text", "text": as_text(part)}


def _file(url: str, otherwise: str) -> dict[str, Any]:
    named = url[5:200].partition(",")[0].partition(";")[0] if url.startswith("data:") else ""
    return {"type": "file", "mediaType": named or otherwise, "url": url}


def _of_assistant(parts: list[dict[str, Any]]) -> list[Message]:
    """A call without a result is left out, since models refuse a history that has one."""
    messages: list[Message] = []
    for part in parts:
        match part:
            case {"type": "text", "text": str(text)}:
                messages.append({"role": "assistant", "content": text})
            case {"type": str(kind), "toolCallId": str(id), "state": "output-available" | "output-error"}:
                name = part.get("toolName") or kind.removeprefix("tool-")
                function = {"name": name, "arguments": json.dumps(part.get("input") or {})}
                call = {"id": id, "type": "function", "function": function}
                result = as_text(part.get("output", part.get("errorText")))
                messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": id, "name": name, "content": result})
    return messages or [{"role": "assistant", "content": ""}]

"""What a part of an answer, a message or a turn's usage is in a response."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from agentkit.chat.content import whole_part_of
from agentkit.chat.convention import Message
from agentkit.protocols.answers import values_in
from agentkit.protocols.fold import Call, Result, Text, Thought
from agentkit.protocols.fold.content import as_text, listed, text_in

Item = dict[str, Any]

SERVER_LABEL = "agent"
ORIGIN = "origin"
"""A message's field that repeats its id, which the OpenAI Agents SDK strips when it keeps it in a conversation."""


def item_of(part: Text | Thought | Call | Result) -> Item:
    if isinstance(part, Call):
        fields = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", **fields, "status": "completed"}
    if isinstance(part, Result):
        fields = {"call_id": part.call_id}
        return {"type": "function_call_output", **fields, "output": output_of(part.content), "status": "completed"}
    status = "completed" if part.state == "whole" else "incomplete"
    if isinstance(part, Text):
        return text_item(part.text, status, [each for each in map(_annotation, part.annotations) if each])
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": part.text}], "status": status}


def text_item(text: str, status: str = "completed", annotations: Sequence[Item] = ()) -> Item:
    part = {"type": "output_text", "text": text, "annotations": list(annotations), "logprobs": []}
    return {"type": "message", "role": "assistant", "status": status, "content": [part]}


def given_item(message: Message) -> Item:
    """A message as a list of input items has it."""
    content, role = message.get("content"), message["role"]
    if role == "assistant":
        return text_item(text_in(content))
    parts = [_output_part(whole_part_of(each) or each) for each in listed(content)] or [_output_part(content or "")]
    return {"type": "message", "role": role, "status": "completed", "content": parts}


def approvals_in(input: Any) -> dict[str, bool]:
    """Whether a turn's input says yes to each question that it answers, by that question's id."""
    return {
        id: bool(value["approve"] if isinstance(value, dict) and "approve" in value else value)
        for id, value in values_in(input).items()
    }


def approval_item(id: str, value: Any) -> Item:
    match value:
        case {"tool_calls": [{"name": str(name), "arguments": arguments}]}:
            pass
        case _:  # several calls that are approved together, or a question of the agent's own
            name, arguments = "interrupt", value if isinstance(value, dict) else {"value": value}
    fields = {"server_label": SERVER_LABEL, "name": name, "arguments": as_text(arguments)}
    return {"id": id, "type": "mcp_approval_request", **fields}


def usage_of(tokens: Counter[str]) -> dict[str, Any]:
    return {
        "input_tokens": tokens["input_tokens"],
        "input_tokens_details": {"cached_tokens": tokens["cached_tokens"], "cache_write_tokens": 0},
        "output_tokens": tokens["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": tokens["reasoning_tokens"]},
        "total_tokens": tokens["input_tokens"] + tokens["output_tokens"],
    }


def output_of(content: Any) -> str | list[Item]:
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

"""Turns a request's parameters into a chat turn."""

import json
import re
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from agentkit.chat.convention import Message
from agentkit.protocols.responses.errors import BadParameter
from agentkit.protocols.responses.names import split_approval_id
from agentkit.protocols.responses.parameters import Parameters

_ANSWER = "mcp_approval_response"
_QUESTION = "mcp_approval_request"
_ADAPTERS_ID = re.compile(r"[0-9a-f]{24}(-.+)?")  # as a `Conversation` makes them


@dataclass(frozen=True)
class Turn:
    input: dict[str, Any]
    asked_by: UUID | None = None
    """The invocation whose interrupt it answers."""
    reason: str = ""
    """Given with the answer, and not yet in `input`."""


def read_turn(parameters: Parameters) -> Turn:
    passed = {
        "actor": parameters.user or parameters.context.user_id,
        "model": parameters.model,
        "instructions": parameters.instructions,
        "custom_inputs": parameters.custom_inputs,
    }
    rest = {name: value for name, value in passed.items() if value is not None}
    items = [{"role": "user", "content": parameters.input}] if isinstance(parameters.input, str) else parameters.input
    if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
        raise BadParameter("input", "must be a string, or a list of one or more items.")
    # A client that keeps the history sends old approvals too. Those are followed by what the agent then said.
    start = max((index + 1 for index, item in enumerate(items) if _is_the_agents(item)), default=0)
    if all(item.get("type") != _ANSWER for item in items[start:]):
        return Turn({"messages": _messages(items), **rest})
    match items[start:]:
        case [{"approval_request_id": str(id), "approve": bool(approve)}] if found := split_approval_id(id):
            if not isinstance(reason := items[start].get("reason"), str | None):
                raise BadParameter(f"input[{start}].reason", "must be text.")
            resume = {"interrupt_id": found[1], "value": approve}
            return Turn({"resume": resume, **rest}, asked_by=found[0], reason=(reason or "").strip())
        case [_]:
            raise BadParameter(
                f"input[{start}]", f"needs approve, and the id of an {_QUESTION} as approval_request_id."
            )
    raise BadParameter("input", f"an {_ANSWER} must be a request's only new item. Send the rest in later requests.")


def input_with_reason(turn: Turn, asking_result: str | None) -> dict[str, Any]:
    """Only an adapter's approval gets the reason in its answer. Other code may ask `if value:`, and would then take a
    refusal with a reason for a yes."""
    resume = turn.input["resume"]
    if _is_adapters_approval(resume["interrupt_id"], json.loads(asking_result or "null")):
        return {**turn.input, "resume": {**resume, "value": {"approve": resume["value"], "reason": turn.reason}}}
    return {**turn.input, "custom_inputs": {**turn.input.get("custom_inputs", {}), "approval_reason": turn.reason}}


def _is_adapters_approval(id: str, result: Any) -> bool:
    interrupts = result.get("interrupts") if isinstance(result, dict) and _ADAPTERS_ID.fullmatch(id) else None
    for interrupt in interrupts if isinstance(interrupts, list) else ():
        match interrupt:
            case {"id": asked, "value": {"tool_calls": _}} if asked == id:
                return True
    return False


def _is_the_agents(item: dict[str, Any]) -> bool:
    return item.get("role") == "assistant" or item.get("type") in (_QUESTION, "function_call", "function_call_output")


def _messages(items: list[dict[str, Any]]) -> list[Message]:
    messages: list[Message] = []
    for index, item in enumerate(items):
        place = f"input[{index}]"
        match {"type": "message", **item}:
            case {"type": "message", "role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
                messages.append({"role": role, "content": _content(content, f"{place}.content")})
            case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str(arguments)}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                messages[-1].setdefault("tool_calls", []).append(call)
            case {"type": "function_call_output", "call_id": str(id), "output": output}:
                messages.append({"role": "tool", "tool_call_id": id, "content": _content(output, f"{place}.output")})
            case {"type": "reasoning" | "mcp_approval_request" | "mcp_approval_response"}:
                pass  # part of a history, with no counterpart among messages
            case _:
                raise BadParameter(place, "must be a whole message, function_call or function_call_output.")
    if not messages:
        raise BadParameter("input", "has no message.")
    return messages


def _content(content: Any, place: str) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise BadParameter(place, "must be a string, or a list of parts.")
    parts = [_part(part, f"{place}[{index}]") for index, part in enumerate(content)]
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts


def _part(part: Any, place: str) -> dict[str, Any]:
    match part:
        case {"type": "input_text" | "output_text" | "text", "text": str(text)} | {"refusal": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail") or "auto"}}
        case {"type": "input_file", "file_data": str(data)}:
            return {"type": "file", "file": {"file_data": data, "filename": part.get("filename") or "file"}}
    raise BadParameter(place, "must be text, an input_image with image_url, or an input_file with file_data.")

"""Reads a request's input items as the messages of a chat turn, or as answers to its questions."""

import json
import re
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from agentkit.chat.convention import Message
from agentkit.protocols.answers import resume_of
from agentkit.protocols.responses.errors import BadParameter
from agentkit.protocols.responses.items import Item
from agentkit.protocols.responses.names import invocation_of_item, split_approval_id

_ANSWER = "mcp_approval_response"
_QUESTION = "mcp_approval_request"
_REFERENCE = "item_reference"
_AGENTS_TYPES = (_QUESTION, _REFERENCE, "function_call", "function_call_output", "mcp_call")
_ADAPTERS_ID = re.compile(r"[0-9a-f]{24}(-.+)?")  # as a `Conversation` makes them


@dataclass(frozen=True)
class Answer:
    asked_by: UUID
    interrupt_id: str
    approve: bool
    reason: str


def read_items(input: Any) -> list[Item]:
    items = [{"role": "user", "content": input}] if isinstance(input, str) else input
    if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
        raise BadParameter("input", "must be a string, or a list of one or more items.")
    return _without_made_up_results(items)


def is_reference(item: Item) -> bool:
    """Its type may be left out."""
    return item.get("type") == _REFERENCE or (item.get("type") is None and item.keys() - {"type"} == {"id"})


def is_the_agents(item: Item) -> bool:
    return item.get("role") == "assistant" or item.get("type") in _AGENTS_TYPES or is_reference(item)


def answers_in(items: list[Item]) -> list[Answer]:
    """The new ones. A client that keeps the history sends old answers too, followed by what the agent then said."""
    new: list[int] = []
    for index in range(len(items)):
        if not is_the_agents(items[index]):
            new.append(index)
        elif not _is_between_answers(items, index):
            new.clear()
    given = [items[index] for index in new if items[index].get("type") == _ANSWER]
    # Databricks' chat UI sends a refusal only with the user's next message, which drops the question in any case.
    if not given or (items[-1].get("role") == "user" and all(each.get("approve") is False for each in given)):
        return []
    return [_answer(items[index], f"input[{index}]") for index in new]


def resume_with(answers: list[Answer], asking_result: str | None, custom_inputs: dict[str, Any]) -> dict[str, Any]:
    """The keys of a turn's input that carry these answers.

    Only an adapter's approval gets the reason in its value. Other code may ask `if value:`, and would then take a
    refusal with a reason for a yes.
    """
    result, resumes, reasons = json.loads(asking_result or "null"), [], {}
    for answer in answers:
        value: object = answer.approve
        if answer.reason and _is_adapters_approval(answer.interrupt_id, result):
            value = {"approve": answer.approve, "reason": answer.reason}
        elif answer.reason:
            reasons[answer.interrupt_id] = answer.reason
        resumes.append({"interrupt_id": answer.interrupt_id, "value": value})
    keys: dict[str, Any] = {"resume": resume_of(resumes)}
    if reasons:
        given = {"approval_reasons": reasons} if len(answers) > 1 else {"approval_reason": answers[0].reason}
        keys["custom_inputs"] = {**custom_inputs, **given}
    return keys


def sketch_of(items: list[Item]) -> list[Message]:
    """Messages for finding where a history ends. An empty one stands for each item that only the agent can make."""
    return messages_of([{"role": "assistant", "content": ""} if _only_marks_a_reply(each) else each for each in items])


def messages_of(items: list[Item], parameter: str = "input") -> list[Message]:
    messages: list[Message] = []
    for index, item in enumerate(items):
        place = f"{parameter}[{index}]"
        match {"type": "message", **item}:
            case {"type": "message", "role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
                messages.append({"role": role, "content": _content(content, f"{place}.content")})
            case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str(arguments)}:
                _add_call(messages, id, name, arguments)
            case {"type": "function_call_output", "call_id": str(id), "output": output}:
                messages.append({"role": "tool", "tool_call_id": id, "content": _content(output, f"{place}.output")})
            case {"type": "mcp_call", "name": str(name), "arguments": str(arguments)}:
                id = f"call_{index}"  # the item's own is longer than some providers take
                _add_call(messages, id, name, arguments)
                output = _content(item.get("output") or "", f"{place}.output")
                messages.append({"role": "tool", "tool_call_id": id, "content": output})
            case {"type": "reasoning" | "mcp_approval_request" | "mcp_approval_response"}:
                pass  # part of a history, with no counterpart among messages
            case _:
                raise BadParameter(place, "must be a whole message, function_call, function_call_output or mcp_call.")
    return messages


def _only_marks_a_reply(item: Item) -> bool:
    is_our_result = item.get("type") == "function_call_output" and invocation_of_item(item.get("id")) is not None
    return is_our_result or is_reference(item) or item.get("type") in (_QUESTION, "mcp_call")


def _without_made_up_results(items: list[Item]) -> list[Item]:
    """From its release 7, Vercel's client follows a refusal with a result, for a call to which it gave an id itself."""
    calls = {str(item.get("call_id")) for item in items if item.get("type") == "function_call"}
    return [
        item
        for before, item in zip([{}, *items], items, strict=False)
        if item.get("type") != "function_call_output"
        or (before.get("type"), before.get("approve")) != (_ANSWER, False)
        or str(item.get("call_id")) in calls
    ]


def _is_between_answers(items: list[Item], index: int) -> bool:
    """Vercel's client repeats each question just before its answer."""
    if not 0 < index < len(items) - 1 or items[index + 1].get("approval_request_id") != items[index].get("id"):
        return False
    before, after = (split_approval_id(str(items[index + step].get("approval_request_id"))) for step in (-1, 1))
    return bool(before and after and before[0] == after[0] and items[index - 1].get("type") == _ANSWER)


def _answer(item: Item, place: str) -> Answer:
    if item.get("type") != _ANSWER:
        raise BadParameter("input", f"an {_ANSWER} can go only with others. Send the rest in a later request.")
    match item:
        case {"approval_request_id": str(id), "approve": bool(approve)} if found := split_approval_id(id):
            if not isinstance(reason := item.get("reason"), str | None):
                raise BadParameter(f"{place}.reason", "must be text.")
            return Answer(*found, approve, (reason or "").strip())
    raise BadParameter(place, f"needs approve, and the id of an {_QUESTION} as approval_request_id.")


def _is_adapters_approval(id: str, result: Any) -> bool:
    interrupts = result.get("interrupts") if isinstance(result, dict) and _ADAPTERS_ID.fullmatch(id) else None
    for interrupt in interrupts if isinstance(interrupts, list) else ():
        match interrupt:
            case {"id": asked, "value": {"tool_calls": _}} if asked == id:
                return True
    return False


def _add_call(messages: list[Message], id: str, name: str, arguments: str) -> None:
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    messages[-1].setdefault("tool_calls", []).append(call)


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

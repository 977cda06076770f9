"""Between the chat convention's messages and LangChain's."""

import json
import uuid
from collections.abc import Container, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages

from agentkit.chat.adapting import well_encoded
from agentkit.chat.convention import Message, invalid_input


def stable_id(*parts: object) -> str:
    """An id that depends only on `parts`, and so is the same in every attempt."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(parts)))


def messages_in(state: Mapping[str, Any], known: Container[object] = ()) -> list[BaseMessage]:
    """The state's messages, each with an id, but for those whose ids are `known`."""
    listed = enumerate(state.get("messages") or [])
    messages = [_identified(index, each) for index, each in listed if getattr(each, "id", None) not in known]
    return [message for message in messages if message.id not in known]


def ids_in(state: Mapping[str, Any]) -> list[str]:
    listed = enumerate(state.get("messages") or [])
    return [getattr(each, "id", None) or str(_identified(index, each).id) for index, each in listed]


def replies_in(state: Mapping[str, Any], known: Container[object]) -> list[Message]:
    """The assistant's and the tools' messages, other than those whose ids are `known`."""
    return [to_chat(each) for each in messages_in(state, known) if isinstance(each, AIMessage | ToolMessage)]


def _identified(index: int, given: Any) -> BaseMessage:
    """Of the reducers, only `add_messages` gives a message an id."""
    [message] = convert_to_messages([given])
    return message if message.id else message.model_copy(update={"id": stable_id(index, message.content)})


def to_chat(message: AIMessage | ToolMessage) -> Message:
    head, text = {"id": message.id}, str(message.text)
    if isinstance(message, ToolMessage):
        return {**head, "role": "tool", "tool_call_id": message.tool_call_id, "name": message.name, "content": text}
    calls = calls_of(message)
    return {**head, "role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def from_chat(messages: Sequence[Message]) -> list[BaseMessage]:
    try:
        return convert_to_messages([{"content": None, **message} for message in well_encoded(messages)])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise invalid_input("a message's content, tool_calls or tool_call_id is malformed") from None


def calls_of(message: AIMessage) -> list[dict[str, Any]]:
    """Its tool calls, even those with malformed arguments: the model sees them again and expects their results."""
    valid = [(call, json.dumps(call["args"], ensure_ascii=False)) for call in message.tool_calls]
    invalid = [(call, call.get("args") or "") for call in message.invalid_tool_calls]
    return [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": arguments}}
        for call, arguments in [*valid, *invalid]
    ]


def unanswered_calls(state: Mapping[str, Any]) -> dict[str, str]:
    """The ids and names of the tool calls at the end of a history that have no result."""
    answered = set()
    for given in reversed(state.get("messages") or []):
        [message] = convert_to_messages([given])
        if not isinstance(message, ToolMessage):
            calls = calls_of(message) if isinstance(message, AIMessage) else []
            return {call["id"]: call["function"]["name"] for call in calls if call["id"] not in answered}
        answered.add(message.tool_call_id)
    return {}

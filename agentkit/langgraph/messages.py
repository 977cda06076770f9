"""Between the chat convention's messages and LangChain's."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages

from agentkit.chat import Message
from agentkit.errors import AgentError


def stable_id(*parts: object) -> str:
    """The same in every attempt."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(parts)))


def messages_in(state: Mapping[str, Any]) -> list[BaseMessage]:
    """Each with an id, which a reducer other than `add_messages` does not give."""
    return [
        message if message.id else message.model_copy(update={"id": stable_id(index, message.content)})
        for index, message in enumerate(convert_to_messages(state.get("messages") or []))
    ]


def replies_in(state: Mapping[str, Any], known: set[str]) -> list[Message]:
    """The assistant's and the tools' messages, other than those whose ids are `known`."""
    new = (message for message in messages_in(state) if message.id not in known)
    return [to_chat(message) for message in new if isinstance(message, AIMessage | ToolMessage)]


def to_chat(message: AIMessage | ToolMessage) -> Message:
    head, text = {"id": message.id}, str(message.text)
    if isinstance(message, ToolMessage):
        return {**head, "role": "tool", "tool_call_id": message.tool_call_id, "name": message.name, "content": text}
    calls = calls_of(message)
    return {**head, "role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def from_chat(messages: Sequence[Message]) -> list[BaseMessage]:
    # Half an emoji, as a client that cut its text short sends it, cannot be put in a request to the model.
    text = json.dumps(messages, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    try:
        return convert_to_messages([{"content": None, **message} for message in json.loads(text)])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _invalid("a message's content, tool_calls or tool_call_id is malformed") from None


def calls_of(message: AIMessage) -> list[dict[str, Any]]:
    """Those with malformed arguments too: the model is shown them again, and wants their results."""
    valid = [(call, json.dumps(call["args"], ensure_ascii=False)) for call in message.tool_calls]
    invalid = [(call, call.get("args") or "") for call in message.invalid_tool_calls]
    return [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": arguments}}
        for call, arguments in [*valid, *invalid]
    ]


def unanswered_calls(messages: Sequence[BaseMessage]) -> dict[str, str]:
    """The ids and names of the tool calls at the end of a history that have no result."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            calls = calls_of(message) if isinstance(message, AIMessage) else []
            return {call["id"]: call["function"]["name"] for call in calls if call["id"] not in answered}
        answered.add(message.tool_call_id)
    return {}


def require_paired(history: Sequence[BaseMessage], given: Sequence[BaseMessage]) -> None:
    """Models refuse a history with a stray call or result, so one in the input would fail every later turn."""
    messages = list(history)
    for index, message in enumerate(given):
        due = unanswered_calls(messages)
        if isinstance(message, ToolMessage) and message.tool_call_id not in due:
            raise _invalid(f"messages.{index} answers no tool call")
        if due and not isinstance(message, ToolMessage):
            raise _invalid(f"a tool call before messages.{index} has no result")
        messages.append(message)
    if unanswered_calls(messages):
        raise _invalid("the last tool call has no result")


def _invalid(problem: str) -> AgentError:
    return AgentError("INVALID_INPUT", f"The input is not a chat turn: {problem}.", 422)

"""Between the chat convention's messages and LangChain's."""

import json
import uuid
from collections.abc import Container, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, ToolMessage, convert_to_messages

from agentkit.chat.adapting import well_encoded
from agentkit.chat.content import answer_in, content_of, part_of
from agentkit.chat.convention import Message, invalid_input

_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")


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
    return [to_chat(each) for each in messages_in(state, known) if _is_reply(each)]


def _is_reply(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage | ToolMessage) or (
        isinstance(message, ChatMessage) and message.role == "assistant"
    )


def _identified(index: int, given: Any) -> BaseMessage:
    """Of the reducers, only `add_messages` gives a message an id."""
    [message] = convert_to_messages([given])
    return message if message.id else message.model_copy(update={"id": stable_id(index, message.content)})


def to_chat(message: BaseMessage) -> Message:
    if isinstance(message, ToolMessage):
        result = {"tool_call_id": message.tool_call_id, "name": message.name, "content": content_of(message.content)}
        return {"id": message.id, "role": "tool", **result}
    content = answer_in(message.content) or message.additional_kwargs.get("refusal") or ""
    calls = calls_of(message) if isinstance(message, AIMessage) else []
    return {"id": message.id, "role": "assistant", "content": content, **({"tool_calls": calls} if calls else {})}


def from_chat(messages: Sequence[Message]) -> list[BaseMessage]:
    try:
        return convert_to_messages([_with_known_parts(message) for message in well_encoded(messages)])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise invalid_input("a message's content, tool_calls or tool_call_id is malformed") from None


def _with_known_parts(message: Message) -> Message:
    """LangChain would pass bare text and the Responses API's parts on as they are, to a model that refuses them."""

    def known(part: Any) -> Any:
        return (part_of(part) or part) if isinstance(part, str) or part.get("type") in _RESPONSES_PARTS else part

    content = message.get("content")
    return {**message, "content": list(map(known, content)) if isinstance(content, list) else content}


def calls_of(message: AIMessage) -> list[dict[str, Any]]:
    """Its tool calls, even those with malformed arguments: the model sees them again and expects their results."""
    valid = [(call, json.dumps(call["args"], ensure_ascii=False)) for call in message.tool_calls]
    invalid = [(call, call.get("args") or "") for call in message.invalid_tool_calls]
    return [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": arguments}}
        for call, arguments in [*valid, *invalid]
    ]


def last_request(state: Mapping[str, Any]) -> AIMessage:
    """The message that made the `unanswered_calls`."""
    latest_first = (convert_to_messages([given])[0] for given in reversed(state["messages"]))
    return next(message for message in latest_first if isinstance(message, AIMessage))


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

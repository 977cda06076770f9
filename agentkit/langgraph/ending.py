"""What a turn's caller gets when the graph ends otherwise than with an assistant's words."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages

from agentkit.chat.content import Content, content_of, jsonable
from agentkit.chat.convention import Message
from agentkit.errors import AgentError

_MOST_MALFORMED_REPLIES = 3


def final_output_of(outputs: Mapping[str, Any]) -> Any:
    """`outputs` are the keys of the graph's output that the turn has set, but for its messages."""
    return jsonable(outputs.get("structured_response", outputs or None))


def closing_words(replies: Sequence[Message], final_output: Any) -> Content:
    """Empty if the turn's last message is its answer."""
    if replies and replies[-1]["role"] == "assistant" and replies[-1]["content"]:
        return ""
    if final_output is not None:
        return content_of(final_output)
    results = [each["content"] for each in takewhile(lambda each: each["role"] == "tool", reversed(replies))][::-1]
    parts = [part for each in results for part in ["\n", *(each if isinstance(each, list) else [each])]][1:]
    return content_of([{"type": "text", "text": part} if isinstance(part, str) else part for part in parts])


def ends_malformed(state: Mapping[str, Any]) -> bool:
    """Whether the model's last calls all have arguments that are not JSON. A graph takes that for no call at all."""
    return any(map(_is_malformed, convert_to_messages((state.get("messages") or [])[-1:])))


def require_another_try(state: Mapping[str, Any], can_return_to_model: bool) -> None:
    since_input = takewhile(
        lambda each: not isinstance(each, HumanMessage), convert_to_messages(state["messages"])[::-1]
    )
    if not can_return_to_model or sum(map(_is_malformed, since_input)) >= _MOST_MALFORMED_REPLIES:
        raise AgentError("MALFORMED_TOOL_CALL", "The model called a tool with arguments that are not JSON.", 502)


def _is_malformed(message: object) -> bool:
    return isinstance(message, AIMessage) and bool(message.invalid_tool_calls) and not message.tool_calls

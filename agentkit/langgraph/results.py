"""Mends a tool's result before the graph gets it."""

from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from agentkit.chat.adapting import TOO_LARGE, is_too_large, well_encoded


def mend_result(output: Any, call: str, note: str, max_bytes: int) -> None:
    """Makes it fit to be stored and sent to a model, and puts `note` ahead of it."""
    update = output.update if isinstance(output, Command) and isinstance(output.update, dict) else {}
    messages = update.get("messages")
    for message in messages if isinstance(messages, list | tuple) else [messages or output]:
        if isinstance(message, ToolMessage) and message.tool_call_id == call:
            said = TOO_LARGE if is_too_large(message.content, max_bytes) else message.content
            if isinstance(said, str):
                message.content = note + well_encoded(said)
            else:
                message.content = [*([{"type": "text", "text": note}] if note else []), *map(_well_encoded_part, said)]


def _well_encoded_part(part: Any) -> Any:
    return (
        {**part, "text": well_encoded(part["text"])}
        if isinstance(part, dict) and type(part.get("text")) is str
        else part
    )

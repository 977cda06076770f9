"""Rules that every framework's adapter follows in the same way."""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from agentkit.chat.convention import Message, Reply, invalid_input
from agentkit.context import InvocationContext
from agentkit.errors import AgentError

UNKNOWN_OUTCOME = "This tool call was cut short. Its outcome is unknown: it may or may not have taken effect."
REJECTED = "The user did not approve this tool call, so it was not run."


class Relay(Reply):
    """A reply that waits for no commit. An adapter waits only before a step that may have an effect outside."""

    _waits = False


@asynccontextmanager
async def sharing_commits(context: InvocationContext) -> AsyncIterator[None]:
    """Lets a turn's writes gather for a moment. If it succeeds, all of them are committed when this ends."""
    outbox = context._attempt.outbox
    with outbox.gathering():
        yield
    await outbox.flush()


async def messages_shown(context: InvocationContext) -> dict[str, Message]:
    """By id, the messages that the invocation has emitted so far."""
    shown: dict[str, Message] = {}
    async for event in context.events():
        match event.data:
            case {"type": "message", "message": {"id": str(id)}}:
                shown[id] = event.data["message"]
    return shown


def well_encoded(messages: Sequence[Message]) -> list[Message]:
    """Half an emoji, as a client that cut its text short sends it, cannot be put in a request to a model."""
    text = json.dumps(messages, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return list(json.loads(text))


def require_paired(messages: Sequence[Message], waiting: Iterable[str] = ()) -> None:
    """No model takes a stray tool call or result. `waiting` has the ids of the calls just before `messages`."""
    due: list[object] = list(waiting)
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in due:
                raise invalid_input(f"messages.{index} must follow the tool call that its tool_call_id names")
            due.remove(message.get("tool_call_id"))
        elif due:
            break
        else:
            due = [call.get("id") for call in calls_in(message)]
    if due:
        raise invalid_input("each tool call must be followed by its tool message")


def calls_in(message: Message) -> list[Any]:
    calls = message.get("tool_calls") or []
    return calls if isinstance(calls, list) else [calls]


def is_approval(value: Any) -> bool:
    """Reads the answer to a tool's approval."""
    if not isinstance(value, bool):
        raise bad_answer("for a tool's approval it must be true or false")
    return value


def bad_answer(problem: str) -> AgentError:
    return invalid_input(f"resume.value does not answer the interrupt: {problem}")

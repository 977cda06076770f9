"""Lets each question of a hand-written agent be answered once. An adapter keeps its own, in its `Conversation`.

`ChatInput.read` cannot wait for the database, and a handler may act on the answer in its next line. So the question is
used up before the handler starts, and `read` only passes on the verdict.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.memory.conversation import stale_interrupt
from agentkit.store import values
from agentkit.store.memory import Change

_LONGEST_ID = 512
_REFUSING_STATUSES = (400, 401, 403, 422)

_verdict: ContextVar[tuple[str, str] | None] = ContextVar("agentkit answer", default=None)
"""The id that the running invocation answers, and what `answer_by_hand()` has made of that."""


async def record(context: InvocationContext, id: object, value: Any) -> None:
    if context.session_id and _can_be_recorded(id):
        await _change(context, "ask", id, value=values.encode(value, "The question"))


async def answering_once(
    handler: Callable[[Any, InvocationContext], Awaitable[Any]], input: dict[str, Any], context: InvocationContext
) -> Any:
    """Runs the handler of an input that has `resume`. If the handler refuses the answer, the question stays open."""
    id = input["resume"].get("interrupt_id") if isinstance(input["resume"], dict) else None
    if not isinstance(id, str):
        return await handler(input, context)
    verdict = await _change(context, "answer", id, has_result=True) if _can_be_recorded(id) else "unknown"
    _verdict.set((id, verdict))
    try:
        return await handler(input, context)
    except AgentError as error:
        if verdict == "taken" and error.status in _REFUSING_STATUSES:
            await _change(context, "reopen", id)
        raise


def require_open(id: str, trusted: bool) -> None:
    """An agent may ask without `Reply`, so a trusted caller can answer in a session that has no question on record."""
    if _verdict.get() == (id, "stale") or (_verdict.get() == (id, "unknown") and not trusted):
        raise stale_interrupt()


def _can_be_recorded(id: object) -> bool:
    return isinstance(id, str) and len(id) <= _LONGEST_ID and values.is_storable_text(id)


async def _change(context: InvocationContext, op: str, id: object, **fields: Any) -> Any:
    claim = context._attempt.claim
    fields |= {"owner": claim.owner, "session_id": claim.session_id, "agent": claim.agent, "retry_of": claim.retry_of}
    return await context._attempt.change_memory(Change(op, id=id, turn=f"{claim.key}:{claim.id}", **fields))

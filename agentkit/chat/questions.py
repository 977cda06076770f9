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

MOST_ANSWERS = 1000

_LONGEST_ID = 512
_REFUSING_STATUSES = (400, 401, 403, 422)

_verdict: ContextVar[tuple[frozenset[str], str]] = ContextVar("agentkit answer", default=(frozenset(), ""))
"""The ids that the running invocation answers, and what `answer_by_hand()` has made of them."""


async def record(context: InvocationContext, id: object, value: Any) -> None:
    if context.session_id and _can_be_recorded(id):
        await _change(context, "ask", id=id, value=values.encode(value, "The question"))


async def answering_once(
    handler: Callable[[Any, InvocationContext], Awaitable[Any]], input: dict[str, Any], context: InvocationContext
) -> Any:
    """Runs the handler of an input that has `resume`. If the handler refuses it, all of its questions stay open."""
    answers = input["resume"] if isinstance(input["resume"], list) else [input["resume"]]
    ids: list[Any] = [each.get("interrupt_id") if isinstance(each, dict) else None for each in answers]
    if len(ids) > MOST_ANSWERS or not all(isinstance(id, str) for id in ids):
        return await handler(input, context)
    if len(answers) == 1:  # a handler may read its input without `ChatInput`
        input = {**input, "resume": answers[0]}
    if all(map(_can_be_recorded, ids)):
        verdict = await _change(context, "answer", ids=ids, has_result=True)
    else:
        verdict = "unknown" if len(ids) == 1 else "stale"
    _verdict.set((frozenset(ids), verdict))
    try:
        return await handler(input, context)
    except AgentError as error:
        if verdict == "taken" and error.status in _REFUSING_STATUSES:
            await _change(context, "reopen", ids=ids)
        raise


def require_open(id: str, trusted: bool) -> None:
    """An agent may ask without `Reply`, so a trusted caller can answer in a session that has no question on record."""
    ids, verdict = _verdict.get()
    if id in ids and verdict == "mixed":
        raise one_at_a_time("Some of these questions are the handler's own, and others its framework's")
    if id in ids and (verdict == "stale" or (verdict == "unknown" and not trusted)):
        raise stale_interrupt()


def one_at_a_time(reason: str) -> AgentError:
    return AgentError("INVALID_INPUT", f"{reason}. Send each answer in a request of its own.", 422)


def _can_be_recorded(id: object) -> bool:
    return isinstance(id, str) and len(id) <= _LONGEST_ID and values.is_storable_text(id)


async def _change(context: InvocationContext, op: str, **fields: Any) -> Any:
    claim = context._attempt.claim
    fields |= {"owner": claim.owner, "session_id": claim.session_id, "agent": claim.agent, "retry_of": claim.retry_of}
    return await context._attempt.change_memory(Change(op, turn=f"{claim.key}:{claim.id}", **fields))

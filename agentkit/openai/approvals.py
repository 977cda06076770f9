"""Stopping a run for its tools' approvals, and taking it up again in another invocation."""

import json
from typing import Any

from agents import Agent, RunResult, RunResultStreaming, RunState, ToolApprovalItem

from agentkit.chat.adapting import REJECTED, is_approval
from agentkit.chat.convention import Resume
from agentkit.memory.conversation import session_required, stale_interrupt
from agentkit.openai.journal import Journal


def pause(journal: Journal, run: RunResultStreaming) -> None:
    if journal.conversation is None:
        raise session_required()
    progress = journal.progress
    progress.run_state = state_of(run)
    progress.questions = {_name_of(call): _question(call) for call in run.interruptions}
    progress.answers, progress.started, progress.waited = {}, [], []


def state_of(run: RunResult | RunResultStreaming) -> Any:
    return _without_contexts(run.to_state().to_json(context_serializer=lambda _: {}))


async def ask(journal: Journal) -> None:
    if journal.conversation and (questions := journal.progress.questions):
        ids = journal.conversation.ask(questions)
        journal.conversation.save()
        for id, question in zip(ids, questions.values(), strict=True):
            await journal.narrator.reply.interrupt(id, question)


async def resume(journal: Journal, agent: Agent[Any], answer: Resume, run_context: Any) -> RunState[Any]:
    """The stopped run, with this answer and any that an unfinished attempt gave before."""
    progress = journal.progress
    approved = is_approval(answer.value)
    if journal.conversation is None or progress.run_state is None:
        raise stale_interrupt()
    state = await RunState.from_json(agent, progress.run_state, context_override=run_context)
    answered = journal.conversation.answer(answer.interrupt_id)
    if answered not in progress.questions:
        raise stale_interrupt()
    for call in state.get_interruptions():
        if _name_of(call) != answered or answered in progress.answers:
            _settle_if_begun(journal, state, call)
        elif approved:
            state.approve(call)
        else:
            state.reject(call, rejection_message=REJECTED)
    progress.answers[answered] = approved
    await journal.commit()
    return state


async def reenter(journal: Journal, agent: Agent[Any], run_context: Any) -> RunState[Any]:
    """The stopped run, for the calls that were waiting to go on."""
    state = await RunState.from_json(agent, journal.progress.run_state, context_override=run_context)
    for call in state.get_interruptions():
        _settle_if_begun(journal, state, call)
    await journal.save()
    return state


def _settle_if_begun(journal: Journal, state: RunState[Any], call: ToolApprovalItem) -> None:
    """Any other call is left to the SDK, which runs it unless it needs approval."""
    name, progress = _name_of(call), journal.progress
    if name in progress.waited and not journal.output_of(name):
        state.approve(call)
    elif name in progress.answers or name in progress.started:
        # It may have run already. A rejection is how the SDK takes a call's output without running it.
        state.reject(call, rejection_message=journal.outcome_of(name))


def _name_of(call: ToolApprovalItem) -> str:
    return call.call_id or ""


def _question(call: ToolApprovalItem) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments or "{}", parse_constant=str)
    except ValueError:
        arguments = call.arguments
    shown = arguments if isinstance(arguments, dict) else {"input": arguments}
    return {"tool_calls": [{"id": call.call_id, "name": call.name, "arguments": shown}]}


def _without_contexts(state: Any) -> Any:
    """A run's context may hold credentials. The SDK keeps one that is a mapping, in nested runs' states too."""
    if isinstance(state, list):
        return [_without_contexts(each) for each in state]
    if not isinstance(state, dict):
        return state
    kept = {**state, "context": {}} if "context_meta" in state else state
    return {key: _without_contexts(value) for key, value in kept.items()}

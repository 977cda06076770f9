"""Stopping a run for its tools' approvals, and taking it up again in another invocation."""

import json
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, RunResult, RunResultStreaming, RunState, ToolApprovalItem

from agentkit.chat.adapting import bad_answer
from agentkit.chat.approvals import Approval, require_fitting
from agentkit.chat.convention import Resume
from agentkit.chat.items import CALL
from agentkit.memory.conversation import Approver, session_required, stale_interrupt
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


async def ask(journal: Journal, approver: Approver) -> None:
    if journal.conversation and (questions := journal.progress.questions):
        ids = journal.conversation.ask(questions, approver)
        journal.conversation.save()
        for id, question in zip(ids, questions.values(), strict=True):
            await journal.narrator.reply.interrupt(id, question)


async def resume(
    journal: Journal, agent: Agent[Any], answer: Resume, run_context: Any, approver: Approver
) -> RunState[Any]:
    """The stopped run, with this answer and any that an unfinished attempt gave before."""
    progress = journal.progress
    if journal.conversation is None or progress.run_state is None:
        raise stale_interrupt()
    # This is stored only by the commit below, so a refusal on the way there leaves the question open.
    answered = journal.conversation.answer(answer.interrupt_id, approver)
    if answered not in progress.questions:
        raise stale_interrupt()
    approval = Approval.read(answer.value)
    state = await RunState.from_json(agent, progress.run_state, context_override=run_context)
    if approval.arguments is not None:
        call = next(each for each in state.get_interruptions() if _name_of(each) == answered)
        await _require_fitting(approval.arguments, call, run_context)
        progress.run_state = _with_arguments(progress.run_state, answered, json.dumps(approval.arguments))
        state = await RunState.from_json(agent, progress.run_state, context_override=run_context)
    if note := approval.note if approval.approve else approval.rejection:
        progress.notes[answered] = note
    for call in state.get_interruptions():
        if _name_of(call) != answered or (answered in progress.answers and not _is_sure_not_begun(journal, answered)):
            _settle_if_begun(journal, state, call)
        elif approval.approve:
            state.approve(call)
        else:
            state.reject(call, rejection_message=approval.rejection)
    progress.answers[answered] = approval.approve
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


def _is_sure_not_begun(journal: Journal, name: str) -> bool:
    """The hooks see a function tool start, unless it belongs to an agent that is used as a tool."""
    return name not in journal.progress.started and journal.is_open(name)


async def _require_fitting(arguments: dict[str, Any], call: ToolApprovalItem, run_context: Any) -> None:
    tools = await call.agent.get_all_tools(RunContextWrapper(run_context))
    tool = next((each for each in tools if isinstance(each, FunctionTool) and each.name == call.name), None)
    if tool is None:
        raise bad_answer("arguments: only those of a function tool can be replaced")
    require_fitting(arguments, tool.params_json_schema)


def _with_arguments(state: Any, call_id: str, arguments: str) -> Any:
    """A run's state has a call in several places. Its digest is dropped, and the SDK makes that anew."""
    if isinstance(state, list):
        return [_with_arguments(each, call_id, arguments) for each in state]
    if not isinstance(state, dict):
        return state
    if (state.get("type"), state.get("call_id")) == (CALL, call_id):
        return {**state, "arguments": arguments}
    return {key: _with_arguments(value, call_id, arguments) for key, value in state.items() if key != call_id}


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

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
    journal: Journal, agent: Agent[Any], answers: list[Resume], run_context: Any, approver: Approver
) -> RunState[Any]:
    """The stopped run, with these answers and any that an unfinished attempt gave before."""
    progress = journal.progress
    if journal.conversation is None or progress.run_state is None:
        raise stale_interrupt()
    # This is stored only by the commit below, so a refusal on the way there leaves every question open.
    names = journal.conversation.answer_all({each.interrupt_id: approver for each in answers})
    if not all(name in progress.questions for name in names):
        raise stale_interrupt()
    given = {name: Approval.read(answer.value) for name, answer in zip(names, answers, strict=True)}
    state = await _state_with_arguments(journal, agent, given, run_context)
    for name, answer in given.items():
        if note := answer.note if answer.approve else answer.rejection:
            progress.notes[name] = note
    for call in state.get_interruptions():
        approval = given.get(name := _name_of(call))
        if approval is None or (name in progress.answers and not _is_sure_not_begun(journal, name)):
            _settle_if_begun(journal, state, call)
        elif approval.approve:
            state.approve(call)
        else:
            state.reject(call, rejection_message=approval.rejection)
    progress.answers |= {name: answer.approve for name, answer in given.items()}
    await journal.commit()
    return state


async def reenter(journal: Journal, agent: Agent[Any], run_context: Any) -> RunState[Any]:
    """The stopped run, for the calls that were waiting to go on."""
    state = await RunState.from_json(agent, journal.progress.run_state, context_override=run_context)
    for call in state.get_interruptions():
        _settle_if_begun(journal, state, call)
    await journal.save()
    return state


async def _state_with_arguments(
    journal: Journal, agent: Agent[Any], given: dict[str, Approval], run_context: Any
) -> RunState[Any]:
    """The stopped run, whose calls have the arguments that their approvals give."""
    progress = journal.progress
    state = await RunState.from_json(agent, progress.run_state, context_override=run_context)
    calls = {_name_of(call): call for call in state.get_interruptions()}
    replaced = {name: each.arguments for name, each in given.items() if each.arguments is not None}
    for name, arguments in replaced.items():
        await _require_fitting(arguments, calls[name], run_context)
        progress.run_state = _with_arguments(progress.run_state, name, json.dumps(arguments))
    return await RunState.from_json(agent, progress.run_state, context_override=run_context) if replaced else state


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
    if tool is not None:
        require_fitting(arguments, tool.params_json_schema)
    elif getattr(call.raw_item, "type", None) != CALL:  # a function that has gone is not run, whatever it is given
        raise bad_answer("arguments: only those of a function tool can be replaced")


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

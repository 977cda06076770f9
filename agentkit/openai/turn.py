"""One turn of a chat, run by the SDK."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from agents import Agent, Handoff, RunConfig, RunHooks, Runner, RunResultStreaming, RunState, StreamEvent

from agentkit.chat.adapting import messages_shown, sharing_commits
from agentkit.chat.convention import ChatInput
from agentkit.chat.items import Item, items_of, items_of_input, items_of_transcript
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Conversation, turn_of
from agentkit.openai import approvals
from agentkit.openai.hooks import Hooks
from agentkit.openai.journal import Journal, TurnState
from agentkit.openai.narrator import Narrator


async def run_turn(
    agent: Agent[Any],
    input: Any,
    context: InvocationContext,
    *,
    run_context: Any = None,
    hooks: RunHooks[Any] | None = None,
    run_config: RunConfig | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Runs a turn in the request's session, or goes on with the one that an earlier attempt began.

    `run_context` is the SDK's `context`, and is never stored. The rest goes to `Runner.run_streamed` as it is.
    """
    chat = ChatInput.read(input)
    given = items_of_input(chat.messages)
    journal = await _open_journal(context, given)
    async with sharing_commits(context):
        if not journal.progress.finished:
            start = await _starting_point(journal, agent, chat, given, run_context)
            if not isinstance(start, RunState) and not (run_config and run_config.handoff_input_filter):
                agent = _handed_to(agent, journal.progress.agent)
            options |= {"context": run_context, "hooks": Hooks(journal, hooks), "run_config": run_config}
            run = Runner.run_streamed(agent, start, session=journal, **options)
            await _follow(run, journal.narrator)
            if run.interruptions:
                approvals.pause(journal, run)
            journal.progress.finished = True
        await journal.save()
        await approvals.ask(journal)
    return journal.narrator.reply.result()


async def _open_journal(context: InvocationContext, given: list[Item]) -> Journal:
    if context.session_id is not None:
        conversation = await Conversation.open(context, context.session_id, "items")
        items = items_of_transcript(conversation.earlier_items())
        return Journal(context, conversation, items, TurnState(**conversation.state_of("openai")))
    # With no session, all that an earlier attempt has left is what it told the client.
    shown = await messages_shown(context) if context.is_replay else {}
    # The handler may emit messages of its own.
    told = [message for id, message in shown.items() if id.startswith(context.invocation_id)]
    if not told:
        return Journal(context, None, [], TurnState())
    finished = told[-1]["role"] == "assistant" and "tool_calls" not in told[-1]
    items = [*given, *(item for message in told for item in items_of(message))]
    return Journal(context, None, items, TurnState(turn_of(context), finished, messages=told))


async def _starting_point(
    journal: Journal, agent: Agent[Any], chat: ChatInput, given: list[Item], run_context: Any
) -> list[Item] | RunState[Any]:
    is_paused = journal.progress.run_state is not None
    if chat.resume and (is_paused or not journal.has_begun):
        return await approvals.resume(journal, agent, chat.resume, run_context)
    if is_paused and journal.conversation:
        journal.conversation.ask([])
        journal.conversation.save()
    journal.close_calls()
    if not journal.has_begun:
        return given
    await journal.save()
    return []


def _handed_to(first: Agent[Any], name: str) -> Agent[Any]:
    """The agent that an earlier attempt had reached, unless its handoff filters the history that it may see."""
    reachable = [first]
    for agent in reachable:
        if agent.name == name:
            return agent
        for handoff in agent.handoffs:
            target: object = handoff
            if isinstance(handoff, Handoff) and handoff._agent_ref and not handoff.input_filter:
                target = handoff._agent_ref()
            if isinstance(target, Agent) and not any(target is seen for seen in reachable):
                reachable.append(target)
    return first


async def _follow(run: RunResultStreaming, narrator: Narrator) -> None:
    async with aclosing(cast("AsyncGenerator[StreamEvent]", run.stream_events())) as events:
        try:
            async for event in events:
                await narrator.hear(event)
        except BaseException:
            # The run has a task of its own. Its tools must have stopped before the session's next turn starts.
            run.cancel()
            if run.run_loop_task:
                await asyncio.wait([run.run_loop_task])
            raise
    await narrator.finish()

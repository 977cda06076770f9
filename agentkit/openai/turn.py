"""One turn of a chat, run by the SDK."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, cast

from agents import Agent, Handoff, RunConfig, RunHooks, Runner, RunResultStreaming, RunState, StreamEvent

from agentkit.chat.adapting import naming_tool_calls, sharing_commits
from agentkit.chat.approvals import checked_approver
from agentkit.chat.convention import ChatInput
from agentkit.chat.items import Item, items_of_input, with_unique_ids
from agentkit.chat.steering import Steering
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Approver
from agentkit.openai import approvals
from agentkit.openai.hooks import Hooks
from agentkit.openai.journal import Journal
from agentkit.openai.narrator import Narrator
from agentkit.openai.opening import open_journal
from agentkit.openai.waiting import Calls, stopped_at_calls
from agentkit.openai.watching import watching

_Start = list[Item] | RunState[Any]
_SECONDS_BETWEEN_LOOKS = 0.05


async def run_turn(
    agent: Agent[Any],
    input: Any,
    context: InvocationContext,
    *,
    run_context: Any = None,
    hooks: RunHooks[Any] | None = None,
    run_config: RunConfig | None = None,
    steering: bool = True,
    trusted: bool = True,
    approver: Approver = None,
    **options: Any,
) -> dict[str, Any]:
    """Runs a turn in the request's session, or goes on with the one that an earlier attempt began.

    `run_context` is the SDK's `context`, and is never stored. With `steering=False`, every message is left to run as a
    turn of its own. `trusted` is as for `ChatInput.read`. With `approver="operator"`, nobody else can answer an
    approval. The rest goes to `Runner.run_streamed` as it is.
    """
    approver, chat = checked_approver(approver), ChatInput.read(input, trusted=trusted)
    given = with_unique_ids(items_of_input(chat.messages))
    journal = await open_journal(context, agent, given)
    reply, progress = journal.narrator.reply, journal.progress
    async with sharing_commits(context), reply.leaving_no_drafts():
        if not progress.finished:
            # A guardrail could refuse a message once it has been taken, so each is left to a turn of its own.
            is_on = steering and not _input_guardrails(agent, run_config)
            offers = Steering(context, chat, items_of_input, is_on=is_on, trusted=trusted)
            async with watching(journal, agent, run_config) as config:
                options |= {"context": run_context, "run_config": config}
                turn = _Turn(context, journal, agent, offers, Calls(context, journal), approver, options)
                await turn.run(chat, given, hooks)
            progress.finished = True
        elif not progress.questions and progress.messages and progress.messages[-1]["role"] == "tool":
            journal.conclude(progress.messages[-1]["content"])  # an earlier attempt ended just short of this
        await journal.save()
        await approvals.ask(journal, approver)
    return reply.result() | ({} if progress.final_output is None else {"final_output": progress.final_output})


@dataclass(frozen=True)
class _Turn:
    context: InvocationContext
    journal: Journal
    first: Agent[Any]
    steering: Steering
    calls: Calls
    approver: Approver
    options: dict[str, Any]

    async def run(self, chat: ChatInput, given: list[Item], theirs: RunHooks[Any] | None) -> None:
        journal = self.journal
        hooks = Hooks(self.context, journal, self.calls, theirs, lambda name: self._recovered(name).name == name)
        await self.steering.recall()
        start = await self._starting_point(chat, given)
        while True:
            agent = self.first if isinstance(start, RunState) else self._recovered(journal.progress.agent)
            with naming_tool_calls(self.calls.name_other):
                run = Runner.run_streamed(agent, start, session=journal, hooks=hooks, **self.options)
            guardrails = 0 if isinstance(start, RunState) else _input_guardrails(agent, self.options["run_config"])
            was_stopped = await self._follow(run, guardrails)
            if run.interruptions:
                return approvals.pause(journal, run)
            if journal.progress.finished or not was_stopped:
                return journal.conclude(run.final_output)
            start = run.to_state()
            if items := await self._input_with_steering([]):
                start.add_input(items)

    async def _starting_point(self, chat: ChatInput, given: list[Item]) -> _Start:
        journal, progress, run_context = self.journal, self.journal.progress, self.options["context"]
        if chat.answers and (progress.questions or not journal.has_begun):
            return await approvals.resume(journal, self.first, chat.answers, run_context, self.approver)
        if not all(map(journal.output_of, progress.waited)):
            if progress.run_state is None:
                stopped = await stopped_at_calls(journal, self._recovered(progress.agent), self.options)
                progress.run_state = approvals.state_of(stopped)
            return await approvals.reenter(journal, self.first, run_context)
        if progress.questions and journal.conversation:
            journal.conversation.ask({})
            journal.conversation.save()
        journal.close_calls()
        if not journal.has_begun:
            progress.notes = {}
            return await self._input_with_steering(given)
        await journal.save()
        return await self._input_with_steering([])

    async def _input_with_steering(self, given: list[Item]) -> list[Item]:
        if not self._recovered(self.journal.progress.agent).input_guardrails:
            await self.steering.take()
        taken = self.steering.taken
        items = [*given, *items_of_input(taken[self.journal.progress.steered :])]
        return self.journal.expect_input(items, len(taken)) if items else []

    def _recovered(self, name: str) -> Agent[Any]:
        config = self.options["run_config"]
        return self.first if config and config.handoff_input_filter else _handed_to(self.first, name)

    async def _follow(self, run: RunResultStreaming, guardrails: int) -> bool:
        """Returns whether it has asked the run to stop before a call to the model, for steering."""
        was_stopped = False

        async def look() -> None:
            nonlocal was_stopped
            if not self.steering.is_on or (run.max_turns is not None and run.current_turn >= run.max_turns):
                return
            await attempt.outbox.flush_changes()  # the commit of the tools' results says whether there are offers
            has_taken = len(self.steering.taken) > self.journal.progress.steered
            if has_taken or (not run.current_agent.input_guardrails and await self.steering.usable_offers()):
                was_stopped = True
                run.cancel("after_turn")

        attempt, task = self.context._attempt, asyncio.current_task()
        assert task and run.run_loop_task
        self.journal.after_round = look
        checked = asyncio.create_task(_run_after_guardrails(run, guardrails)) if guardrails else None
        attempt.stand_ins[task] = checked or run.run_loop_task
        try:
            await _narrate(run, self.journal.narrator)
        finally:
            del attempt.stand_ins[task]
            self.calls.unsuspendable.set(False)
            if checked:
                checked.cancel()
        return was_stopped


def _input_guardrails(agent: Agent[Any], config: RunConfig | None) -> int:
    return len(agent.input_guardrails) + len((config and config.input_guardrails) or ())


async def _run_after_guardrails(run: RunResultStreaming, count: int) -> None:
    """They run beside the tools, and a wake would not repeat them. So the run is not idle until they have ended."""
    while len(run.input_guardrail_results) < count:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    assert run.run_loop_task
    await asyncio.wait([run.run_loop_task])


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


async def _narrate(run: RunResultStreaming, narrator: Narrator) -> None:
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

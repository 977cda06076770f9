"""One turn of a graph, the same in its first attempt and in any later one."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphDrained, is_invalid_resume
from langgraph.types import StateSnapshot
from pydantic import ValidationError

from agentkit.chat.adapting import require_paired
from agentkit.chat.approvals import checked_approver, first_problem, require_latest_try
from agentkit.chat.convention import ChatInput, Message, Resume
from agentkit.chat.steering import Steering
from agentkit.context import InvocationContext
from agentkit.langgraph.answering import Answering
from agentkit.langgraph.ending import closing_words, ends_malformed, final_output_of, require_another_try
from agentkit.langgraph.following import Follower
from agentkit.langgraph.guard import Guard
from agentkit.langgraph.keeping import TurnKeeper, keeping
from agentkit.langgraph.messages import from_chat, ids_in, stable_id
from agentkit.langgraph.saver import Saver
from agentkit.langgraph.steering import identified
from agentkit.langgraph.thread import Graph, Thread, is_before_input, is_paused, leg_of
from agentkit.langgraph.transcript import Transcript
from agentkit.memory.conversation import (
    Approver,
    Conversation,
    session_required,
    stale_interrupt,
    stale_retry,
    turn_of,
)


async def run_turn(
    graph: Graph,
    input: Any,
    context: InvocationContext,
    *,
    config: RunnableConfig | None = None,
    run_context: Any = None,
    steering: bool = True,
    trusted: bool = True,
    approver: Approver = None,
) -> dict[str, Any]:
    """Runs a chat turn, or continues it after a crash, and returns its result. Call it from both handlers.

    `graph` is compiled, and its state has `messages`. `config` and `run_context` reach it as LangGraph's `config`
    and `context`, and are not stored. With `steering=False`, every message is left to run as a turn of its own.
    `trusted` is as for `ChatInput.read`. With `approver="operator"`, nobody else can answer an approval.
    """
    approver, chat, name = checked_approver(approver), ChatInput.read(input, trusted=trusted), turn_of(context)
    # The messages get ids of ours, because a client's own could match earlier messages and replace them.
    given = [{**message, "id": stable_id(name, index)} for index, message in enumerate(chat.messages)]
    # Tracers file a run under the `thread_id` of its metadata, which would be one of our making.
    config = merge_configs(config, {"metadata": {"thread_id": context.session_id or ""}})
    async with keeping(context) as keeper:
        transcript = Transcript(context, keeper, given)
        guard = Guard(transcript.calls, transcript.note_calls, context._attempt.settings.max_payload_bytes)
        saver = Saver(keeper, name, transcript.thread_id, graph.trigger_to_nodes)
        saver.before_commit = guard.arm
        thread = Thread(graph, saver, config, run_context)
        offers = Steering(context, chat, from_chat, is_on=steering, trusted=trusted)
        thread.stop_for(lambda: offers.may_have_offers, offers.take)
        follower = Follower(context, keeper, thread, transcript, guard)
        turn = _Turn(context, thread, transcript, keeper, keeper.conversation, offers, guard, follower, approver)
        if context._attempt.claim.has_history or transcript.has_begun:  # a handler may call this again
            await turn.require_steps_of_waiting_calls()
            await transcript.recall()
            await offers.recall()
        async with transcript.reply.leaving_no_drafts():
            if not transcript.is_finished:
                await (turn.resume(chat.answers) if chat.answers else turn.start(given))
            state = await turn.correct_malformed_calls()
        return await turn.finish(state)


@dataclass(frozen=True)
class _Turn:
    context: InvocationContext
    thread: Thread
    transcript: Transcript
    keeper: TurnKeeper
    conversation: Conversation | None
    steering: Steering
    guard: Guard
    follower: Follower
    approver: Approver

    async def require_steps_of_waiting_calls(self) -> None:
        waited = self.guard.ledger.waited
        if waited and any(call["id"] in waited for call in await self.thread.open_calls()):
            require_latest_try(self.context, self.transcript.invocation)

    async def start(self, given: list[Message]) -> None:
        state = await self.thread.read()
        if self.thread.has_input(state):
            state = await self._make_room_for_steering(state)
        if self.thread.has_input(state):
            return await self._carry_on(state)
        messages = from_chat(given)
        state, interrupted = await self._settle_earlier_turn(state)
        if not self.transcript.has_begun:
            await self._begin(state, given, interrupted)
        if self.conversation and state.tasks:
            self.conversation.ask({})
        if self.steering.may_have_offers and self.thread.entry:
            await self.steering.take()
        steered = self._steered(after=0)
        await self.thread.drop_unfinished(state)
        return await self._run({"messages": [*from_chat(self.transcript.repairs), *messages, *steered]})

    async def resume(self, answers: list[Resume]) -> None:
        if self.conversation is None:
            raise stale_interrupt()
        state, answering = await self.thread.read(), self._answering(self.conversation)
        command = await answering.take(answers, state)
        self.guard.arm()
        await self.keeper.commit()  # an answer is used up before it can have any effect
        if command is None:
            return await self._carry_on(
                await self._make_room_for_steering(state) if self.thread.has_input(state) else state
            )
        try:
            return await self._run(command)
        except ValidationError as error:
            if not is_invalid_resume(error):
                raise
            raise await answering.take_back(answers, first_problem(error)) from None

    async def correct_malformed_calls(self) -> StateSnapshot:
        """Returns the state that the turn ends in."""
        while not (state := await self.thread.read()).tasks and not self.transcript.is_finished:
            if not ends_malformed(state.values):
                break
            require_another_try(state.values, bool(self.thread.entry))
            await self._run({"messages": from_chat(await self.thread.missing_results(state))})
        return state

    async def finish(self, state: StateSnapshot) -> dict[str, Any]:
        await self.transcript.show(state.values)
        if state.interrupts:
            if self.conversation is None:
                raise session_required()
            questions = await self._answering(self.conversation).ask(state)
            self.keeper.save()
            for id, question in questions.items():
                await self.transcript.reply.interrupt(id, question)
            return self.transcript.finish(is_paused=True)
        output = final_output_of(await self.thread.outputs_since(self.transcript.versions))
        if words := closing_words(self.transcript.replies, output):
            id = stable_id(turn_of(self.context), "closing")
            await self.transcript.say([{"id": id, "role": "assistant", "content": words}])
        if not state.tasks:
            self.keeper.forget_undo()
        return self.transcript.finish(is_paused=False) | ({} if output is None else {"final_output": output})

    def _answering(self, conversation: Conversation) -> Answering:
        return Answering(conversation, self.thread, self.transcript, self.guard, self.approver)

    async def _settle_earlier_turn(self, state: StateSnapshot) -> tuple[StateSnapshot, list[Message]]:
        """Undoes input that nothing has replied to, which may be something that the model always refuses.

        If this turn has interrupted that one, it also returns that input and the words so far, to be said again.
        """
        if not (state.tasks or is_before_input(state)):
            return state, []
        words, unanswered = await self.transcript.last_words(set(ids_in(state.values))), []
        if leg := await self.thread.unanswered_leg(state):
            unanswered = await self.transcript.withdraw(leg.turn)
            state = await self.thread.undo(leg)
        return state, [] if words is None else [*unanswered, *words]

    async def _begin(self, state: StateSnapshot, given: list[Message], interrupted: list[Message]) -> None:
        if self.context._attempt.claim.origin and await self._is_in_history(state, given):
            raise stale_retry()
        # A graph may end with calls for its client to run, whose results come with the next turn.
        supplied = [message.get("tool_call_id") for message in given if message["role"] == "tool"]
        spent = self.guard.ledger.spent
        missing = {each["tool_call_id"]: each for each in await self.thread.missing_results(state, spent)}
        require_paired(given, due := [id for id in missing if id in supplied])
        repairs = [each for id, each in missing.items() if id not in supplied]
        if not due:  # or they would come between a call and its result
            repairs += [each for each in interrupted if each.get("tool_call_id") not in missing]
        self.guard.forget()
        await self.transcript.begin(state.values, repairs, self.thread.output_versions())

    async def _is_in_history(self, state: StateSnapshot, given: list[Message]) -> bool:
        recorded = await self.conversation.read_items(self.conversation.turn) if self.conversation else []
        return given[-1]["id"] in {*ids_in(state.values), *(item.get("id") for item in recorded)}

    async def _make_room_for_steering(self, state: StateSnapshot) -> StateSnapshot:
        """Input that awaits its first reply is undone, to be given again with the messages that have come since."""
        if self.steering.may_have_offers and self.thread.is_before_model(state):
            await self.steering.take()
        if len(self.steering.taken) > leg_of(state).steered and (leg := await self.thread.unanswered_leg(state)):
            return await self.thread.undo(leg)
        return state

    async def _carry_on(self, state: StateSnapshot) -> None:
        if is_paused(state):  # a paused node would run again from its start, only to ask the same
            return
        had = leg_of(state).steered if self.thread.has_input(state) else 0
        if len(self.steering.taken) > had:
            await self.transcript.show(state.values)
        steered = self._steered(after=had)
        await self._run({"messages": steered} if steered else None)

    def _steered(self, after: int) -> list[BaseMessage]:
        """Begins a leg with all that has been taken, and returns the messages that the graph does not have yet."""
        if not self.steering.taken:
            return []
        taken = identified(turn_of(self.context), self.steering.taken)
        self.transcript.add_steering(taken)
        self.thread.begin_leg(len(taken))
        return from_chat(taken[after:])

    async def _run(self, input: Any) -> None:
        while True:
            had = len(self.steering.taken)
            try:
                return await self.follower.run(input)
            except GraphDrained:
                if len(self.steering.taken) == had:
                    raise
            input = {"messages": self._steered(after=had)}

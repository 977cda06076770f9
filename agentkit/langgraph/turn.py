"""One turn of a graph, the same in its first attempt and in a recovery."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import is_invalid_resume
from langgraph.types import Command, StateSnapshot
from pydantic import ValidationError

from agentkit.chat.adapting import bad_answer, require_paired
from agentkit.chat.convention import ChatInput, Message, Resume
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.langgraph.approvals import answer_to, question_of
from agentkit.langgraph.keeping import TurnKeeper, keeping
from agentkit.langgraph.messages import from_chat, messages_in, stable_id
from agentkit.langgraph.saver import Saver
from agentkit.langgraph.thread import Graph, Thread, is_paused
from agentkit.langgraph.transcript import Transcript
from agentkit.memory.conversation import Conversation, session_required, stale_interrupt, turn_of

# LangChain's marks on the calls to a model that a tool or a middleware makes for itself.
_NOT_FOR_THE_USER = ("lc_tool_call_id", "lc_internal_call")


async def run_turn(
    graph: Graph,
    input: Any,
    context: InvocationContext,
    *,
    config: RunnableConfig | None = None,
    run_context: Any = None,
) -> dict[str, Any]:
    """Runs a chat turn, or continues it after a crash, and returns its result. Call it from both handlers.

    `graph` is compiled, and its state has `messages`. `config` and `run_context` reach it as LangGraph's `config`
    and `context`, and are not stored.
    """
    chat, name = ChatInput.read(input), turn_of(context)
    # The messages get ids of ours, because a client's own could match earlier messages and replace them.
    given = [{**message, "id": stable_id(name, index)} for index, message in enumerate(chat.messages)]
    # Tracers file a run under the `thread_id` of its metadata, which would be one of our making.
    config = merge_configs(config, {"metadata": {"thread_id": context.session_id or ""}})
    async with keeping(context) as keeper:
        transcript = Transcript(context, keeper, given)
        thread = Thread(graph, Saver(keeper, name, transcript.thread_id, graph.trigger_to_nodes), config, run_context)
        turn = _Turn(thread, transcript, keeper, keeper.conversation)
        if context.is_replay:
            await transcript.recall()
        if not transcript.is_finished:
            await (turn.resume(chat.resume) if chat.resume else turn.start(given))
        return await turn.finish()


@dataclass(frozen=True)
class _Turn:
    thread: Thread
    transcript: Transcript
    keeper: TurnKeeper
    conversation: Conversation | None

    async def start(self, given: list[Message]) -> None:
        state = await self.thread.read()
        if self.thread.has_input(state):
            return await self._carry_on(state)
        messages = from_chat(given)
        if turn := await self.thread.unanswered_turn(state):
            # Its input may be something that the model always refuses, which would fail every later turn too.
            self.transcript.withdraw(turn)
            state = await self.thread.undo(turn)
        if not self.transcript.has_begun:
            # A graph may end with calls for its client to run, whose results come with the next turn.
            supplied = [message.get("tool_call_id") for message in given if message["role"] == "tool"]
            missing = {each["tool_call_id"]: each for each in await self.thread.missing_results(state)}
            require_paired(given, [id for id in missing if id in supplied])
            await self.transcript.begin(state.values, [each for id, each in missing.items() if id not in supplied])
        if self.conversation and state.tasks:
            self.conversation.ask([])
        await self.thread.drop_unfinished(state)
        return await self._run({"messages": [*from_chat(self.transcript.repairs), *messages]})

    async def resume(self, resume: Resume) -> None:
        if self.conversation is None:
            raise stale_interrupt()
        name = self.conversation.answer(resume.interrupt_id)
        state = await self.thread.read()
        interrupt = next((each for each in state.interrupts if each.id == name), None)
        if interrupt is None:
            if not self.transcript.has_begun:
                raise stale_interrupt()
            return await self._carry_on(state)
        try:
            answer = answer_to(interrupt.value, resume.value)
        except AgentError:
            self.conversation.reopen()
            raise
        if not self.transcript.has_begun:
            await self.transcript.begin(state.values, [])
        await self.thread.note_answer(state, name)
        await self.keeper.commit()  # the answer is used up before it can have any effect
        try:
            return await self._run(Command(resume={name: answer}))
        except ValidationError as error:
            if not is_invalid_resume(error):
                raise
            self.conversation.reopen()
            first = error.errors()[0]
            raise bad_answer(": ".join([*map(str, first["loc"]), first["msg"]])[:300]) from None

    async def finish(self) -> dict[str, Any]:
        state = await self.thread.read()
        await self.transcript.show(state.values)
        if state.interrupts:
            if self.conversation is None:
                raise session_required()
            ids = self.conversation.ask([interrupt.id for interrupt in state.interrupts])
            self.keeper.save()
            for id, interrupt in zip(ids, state.interrupts, strict=True):
                await self.transcript.reply.interrupt(id, question_of(interrupt.value, messages_in(state.values)))
        elif not state.tasks:
            self.keeper.forget_undo()
        return self.transcript.finish()

    async def _carry_on(self, state: StateSnapshot) -> None:
        if not is_paused(state):  # a paused node would run again from its start, only to ask the same
            await self._run(None)

    async def _run(self, input: Any) -> None:
        async with aclosing(self.thread.run(input)) as stream:
            async for namespace, mode, data in stream:
                if mode == "messages":
                    await self._relay(*data)
                elif not namespace:
                    await self.transcript.show(data)

    async def _relay(self, chunk: object, metadata: dict[str, Any]) -> None:
        if isinstance(chunk, AIMessageChunk) and metadata.keys().isdisjoint(_NOT_FOR_THE_USER) and (text := chunk.text):
            await self.transcript.reply.delta(str(text), chunk.id)

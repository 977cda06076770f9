"""One turn of a graph, the same in its first attempt and in a recovery."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langgraph.errors import is_invalid_resume
from langgraph.types import Command, StateSnapshot
from pydantic import ValidationError

from agentkit.chat import ChatInput, Message, Resume
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.langgraph.approvals import answer_to, bad_answer, question_of
from agentkit.langgraph.messages import from_chat, messages_in, require_paired, stable_id
from agentkit.langgraph.saver import Saver
from agentkit.langgraph.thread import Graph, Thread, is_paused
from agentkit.langgraph.transcript import Transcript
from agentkit.memory.conversation import Conversation, stale_interrupt, turn_of
from agentkit.store.transactions import Cursor

# LangChain's marks on the calls to a model that a tool or a middleware makes for itself.
_NOT_FOR_THE_USER = ("lc_tool_call_id", "lc_internal_call")


async def run_turn(
    graph: Graph,
    input: Any,
    context: InvocationContext,
    *,
    config: RunnableConfig | None = None,
    runtime_context: Any = None,
) -> dict[str, Any]:
    """Runs a chat turn, or continues it after a crash, and returns its result. Call it from both handlers.

    `graph` is compiled, and its state has `messages`. `config` and `runtime_context` reach it as LangGraph's `config`
    and `context`, and are not stored.
    """
    chat, name = ChatInput.read(input), turn_of(context)
    conversation = await Conversation.open(context, context.session_id) if context.session_id else None
    saver = Saver(context._attempt, name, conversation.key if conversation else None)
    # A client's own ids could replace earlier messages.
    given = [{**message, "id": stable_id(name, index)} for index, message in enumerate(chat.messages)]
    transcript = Transcript(context, conversation, given)
    turn = _Turn(Thread(graph, saver, config, runtime_context), transcript, conversation)
    if context.is_recovery:
        await transcript.recall()
    if conversation is None:
        await saver.sweep()
    await (turn.resume(chat.resume) if chat.resume else turn.start(given))
    return await turn.finish()


@dataclass(frozen=True)
class _Turn:
    thread: Thread
    transcript: Transcript
    conversation: Conversation | None

    async def start(self, given: list[Message]) -> None:
        state = await self.thread.read()
        if self.thread.has_input(state):
            return await self._carry_on(state)
        messages = from_chat(given)
        if not self.transcript.has_begun:
            # A graph may end with calls for its client to run, whose results come with the next turn.
            supplied = {message.get("tool_call_id") for message in given if message["role"] == "tool"}
            repairs = [
                each for each in await self.thread.missing_results(state) if each["tool_call_id"] not in supplied
            ]
            require_paired([*messages_in(state.values), *from_chat(repairs)], messages)
            await self.transcript.begin(state.values, repairs)
        if self.conversation and state.tasks:
            await self.conversation.ask([])
        await self.thread.drop_unfinished(state)
        return await self._run({"messages": [*from_chat(self.transcript.repairs), *messages]})

    async def resume(self, resume: Resume) -> None:
        if self.conversation is None:
            raise stale_interrupt()
        name = await self.conversation.answer(resume.interrupt_id)
        state = await self.thread.read()
        interrupt = next((each for each in state.interrupts if each.id == name), None)
        if interrupt is None:
            if not self.transcript.has_begun:
                raise stale_interrupt()
            return await self._carry_on(state)
        try:
            answer = answer_to(interrupt.value, resume.value)
        except AgentError:
            await _reopen(self.conversation)
            raise
        if not self.transcript.has_begun:
            await self.transcript.begin(state.values, [])
        await self.thread.note_answer(state, name)
        try:
            return await self._run(Command(resume={name: answer}))
        except ValidationError as error:
            if not is_invalid_resume(error):
                raise
            await _reopen(self.conversation)
            first = error.errors()[0]
            raise bad_answer(": ".join([*map(str, first["loc"]), first["msg"]])[:300]) from None

    async def finish(self) -> dict[str, Any]:
        state = await self.thread.read()
        await self.transcript.show(state.values)
        if state.interrupts:
            if self.conversation is None:
                raise AgentError(
                    "SESSION_REQUIRED", "The agent has a question, which takes a session. Send a session_id."
                )
            ids = await self.conversation.ask([interrupt.id for interrupt in state.interrupts])
            for id, interrupt in zip(ids, state.interrupts, strict=True):
                await self.transcript.reply.interrupt(id, question_of(interrupt.value, messages_in(state.values)))
        return self.transcript.result()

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
        if isinstance(chunk, AIMessageChunk) and chunk.text and metadata.keys().isdisjoint(_NOT_FOR_THE_USER):
            await self.transcript.reply.delta(str(chunk.text), chunk.id)


async def _reopen(conversation: Conversation) -> None:
    """Takes back this turn's answer. Only the graph can tell that it is of no use."""

    async def work(db: Cursor) -> None:
        await db.execute(
            "update _interrupts set answered_by = null where session = %s and answered_by = %s",
            [conversation.key, conversation.turn],
        )

    await conversation.attempt.use_memory(work, writes=True)

"""Runs a graph until it stops, and turns its stream into events."""

import logging
from contextlib import aclosing
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage

from agentkit.chat.adapting import naming_tool_calls
from agentkit.chat.content import jsonable
from agentkit.context import InvocationContext
from agentkit.langgraph.guard import Guard
from agentkit.langgraph.keeping import TurnKeeper
from agentkit.langgraph.missing import MissingTools
from agentkit.langgraph.responses import Responses
from agentkit.langgraph.thread import Thread
from agentkit.langgraph.transcript import Transcript
from agentkit.langgraph.waiting import Tasks

log = logging.getLogger("agentkit")


class Follower:
    def __init__(
        self, context: InvocationContext, keeper: TurnKeeper, thread: Thread, transcript: Transcript, guard: Guard
    ) -> None:
        self._context = context
        self._keeper = keeper
        self._thread = thread
        self._transcript = transcript
        self._guard = guard
        self._tasks = Tasks(context, keeper, thread, guard)
        self._responses = Responses(transcript.reply, keeper, guard.ledger.approved)
        self._step: int | None = None
        self._spoken: set[str | None] = set()

    async def run(self, input: Any) -> None:
        try:
            with naming_tool_calls(self._tasks.name_current):
                await self._follow(input)
        except Exception:
            self._guard.disarm()
            raise
        else:
            self._guard.disarm()
        finally:
            self._tasks.end_step()

    async def _follow(self, input: Any) -> None:
        order: list[BaseCallbackHandler] = [self._guard.order] if self._guard.order.askers else []
        missing = [MissingTools(cut)] if (cut := await self._cut_calls(is_carrying_on=input is None)) else []
        async with aclosing(self._thread.run(input, [self._responses, *order, *missing, self._guard])) as stream:
            async for namespace, mode, data in stream:
                if mode == "messages":
                    if not namespace:
                        await self._note_speaker(*data)
                    await self._responses.relay(*data)
                elif mode == "custom":
                    await self._emit_custom(data)
                elif not namespace:
                    self._tasks.end_step()
                    await self._transcript.show(data)
                    await self._transcript.reply.retract_drafts()  # the step has ended without keeping them

    async def _cut_calls(self, is_carrying_on: bool) -> set[str]:
        """Those without a result that an earlier attempt may have begun. Only approved calls are on record."""
        barred = self._guard.barred
        if not (barred or is_carrying_on):
            return set()
        calls = {str(call["id"]) for call in await self._thread.open_calls()}
        return calls & barred | (calls - {*self._guard.ledger.approved} if is_carrying_on else set())

    async def _note_speaker(self, message: BaseMessage, metadata: dict[str, Any]) -> None:
        """A step that changes nothing ends without "values", so only the next one's words show that it has."""
        if metadata.get("langgraph_step") != self._step:
            for id in self._spoken:
                await self._transcript.reply.retract(id)
            self._step, self._spoken = metadata.get("langgraph_step"), set()
        self._spoken.add(message.id)

    async def _emit_custom(self, data: Any) -> None:
        """It is wrapped, so that what a tool writes cannot pass for a message or a question."""
        try:
            await self._context.emit({"type": "custom", "data": jsonable(data)}, wait=False)
        except ValueError as error:
            log.warning("What the graph wrote to its stream was left out: %s", error)

"""Tells a client what a run is doing, in order."""

import asyncio
from collections import deque
from collections.abc import Iterable

from agents import StreamEvent
from openai.types.responses import ResponseReasoningSummaryTextDeltaEvent, ResponseReasoningTextDeltaEvent

from agentkit.chat.adapting import Relay
from agentkit.chat.convention import Message
from agentkit.context import InvocationContext

_REASONING = ResponseReasoningSummaryTextDeltaEvent, ResponseReasoningTextDeltaEvent


class Narrator:
    """Tokens come through the SDK's queue, and whole messages from its run, which may be ahead of that queue.

    A message therefore waits here for its last token. The run never waits for the queue, whose reader may be gone.
    """

    def __init__(self, context: InvocationContext, reply: Relay) -> None:
        self.reply = reply
        self._prefix = f"{context.invocation_id}-{context.attempt}"
        self._responses_made = 0
        self._responses_streamed = 0
        self._waiting: deque[tuple[int, Message]] = deque()
        self._opening: object = None
        self._abandoned: list[object] = []
        self._speaking = asyncio.Lock()

    def name_response(self) -> str:
        """The message id of the response that the model has just finished."""
        self._responses_made += 1
        return f"{self._prefix}-{self._responses_made}"

    async def hear(self, event: StreamEvent) -> None:
        if event.type != "raw_response_event":
            return
        data, id = event.data, self._draft_id
        if data.type == "response.created":  # a model that retries, or falls back on another, begins again
            self._opening = data
            await self.reply.retract(id)
        elif data.type == "response.completed":
            self._opening = None
            self._responses_streamed += 1
            await self.tell([])
        elif any(self._opening is each for each in self._abandoned):
            return
        elif data.type == "response.output_text.delta" and data.delta:
            await self.reply.delta(data.delta, id)
        elif isinstance(data, _REASONING) and data.delta:
            await self.reply.reasoning(data.delta, id)

    async def abandon(self, opening: object) -> None:
        """The stream that began with this event has failed. Its tokens may still be in the queue."""
        self._abandoned.append(opening)
        if self._opening is opening:
            await self.reply.retract(self._draft_id)

    @property
    def _draft_id(self) -> str:
        return f"{self._prefix}-{self._responses_streamed + 1}"

    async def tell(self, messages: Iterable[Message]) -> None:
        self._waiting.extend((self._responses_made, message) for message in messages)
        async with self._speaking:
            while self._waiting and self._waiting[0][0] <= self._responses_streamed:
                await self.reply.message(self._waiting.popleft()[1])

    async def finish(self) -> None:
        """No more tokens will come."""
        self._responses_streamed = self._responses_made
        await self.tell([])

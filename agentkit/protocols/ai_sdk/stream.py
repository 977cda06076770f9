"""Sends the chunks that bring a client's copy of a message up to date, as a turn's events come."""

import json
from typing import Any

from litestar.types import Message, Receive, Scope, Send

from agentkit.api.sse import EventStream
from agentkit.protocols.ai_sdk.answer import Answer, Step
from agentkit.protocols.ai_sdk.pieces import Chunk, Data, Piece
from agentkit.protocols.fold import Fold
from agentkit.service.invocations import Invocations, Subscription
from agentkit.store.records import Event

_HEADER = (b"x-vercel-ai-ui-message-stream", b"v1")
_DONE = b"data: [DONE]\n\n"
_CUT_SHORT = "The connection ended before the answer did. Resume the stream to get the rest."
_TAKEN_BACK = "The agent has taken back some of its answer. Resume the stream to get it as it now reads."

_encode = json.JSONEncoder(separators=(",", ":")).encode  # in ASCII, so that no text can break a line


class Chunks:
    """Remembers what one client has been told. `version` is the major one of its package `ai`."""

    def __init__(self, answer: Answer, version: int) -> None:
        self.answer = answer
        self.is_over = False
        self._version = version
        self._step = 0
        """The first step that the client may lack some of."""
        self._shown: list[Piece] = []
        """What it has of that step."""
        self._has_begun_step = False

    def news(self) -> list[Chunk]:
        steps, chunks = self.answer.steps, []
        while self._step < len(steps) - 1:
            chunks += self._of_step(steps[self._step]) + self._end_step()
        chunks += self._of_step(steps[-1])
        if changed := self.answer.changed:
            shown = set(self.answer.pieces()) if len(changed) > 1 or self._shown[-1:] != list(changed) else changed
            chunks += [chunk for piece in changed if piece in shown for chunk in piece.news(self._version)]
            changed.clear()
        return chunks

    def ending(self) -> list[Chunk]:
        """A client stops reading at an error, so the metadata comes before it."""
        metadata = self.answer.metadata
        chunks = [*self._end_step(), {"type": "message-metadata", "messageMetadata": metadata}]
        if metadata["status"] == "cancelled":
            return [*chunks, {"type": "abort", "reason": "The turn was cancelled."}]
        if metadata["status"] == "failed":
            return [*chunks, _error(metadata["error"]["message"]), {"type": "finish", "finishReason": "error"}]
        is_asking = any(tool.state == "approval-requested" for tool in self.answer.tools())
        return [*chunks, {"type": "finish", "finishReason": "tool-calls" if is_asking else "stop"}]

    def _of_step(self, step: Step) -> list[Chunk]:
        """Adds the pieces that the client lacks. If it has any that no longer hold, it is given the step anew."""
        chunks: list[Chunk] = []
        if step.is_revised and self._is_outdated(step):
            self.is_over = self._version < 7
            chunks.append(_error(_TAKEN_BACK) if self.is_over else {"type": "reset-step"})
            for piece in self._shown:
                piece.forget()
            self._shown = []
        step.is_revised = False
        for piece in [] if self.is_over else step.pieces[len(self._shown) :]:
            if not self._has_begun_step:
                self._has_begun_step = True
                chunks.append({"type": "start-step"})
            chunks += piece.news(self._version)
            self._shown.append(piece)
        return chunks

    def _is_outdated(self, step: Step) -> bool:
        is_misspoken = any(not isinstance(piece, Data) and piece.was_misspoken() for piece in self._shown)
        return is_misspoken or step.pieces[: len(self._shown)] != self._shown

    def _end_step(self) -> list[Chunk]:
        had_begun, self._has_begun_step = self._has_begun_step, False
        self._step, self._shown = self._step + 1, []
        return [{"type": "finish-step"}] if had_begun else []


class MessageStream(EventStream):
    """Follows the last turn of an answer. With `continues`, the client keeps the message that it has."""

    def __init__(
        self, invocations: Invocations, subscription: Subscription, fold: Fold, chunks: Chunks, continues: bool = False
    ) -> None:
        start: Chunk = {"type": "start", "messageMetadata": chunks.answer.metadata}
        if not continues:
            start["messageId"] = chunks.answer.id
        super().__init__(invocations, subscription, self._frames, _framed([start]))
        self._fold = fold
        self._chunks = chunks
        self._stored = subscription.head
        """Events up to this one are folded first, so that a replay has nothing to take back."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_header(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], _HEADER]
            await send(message)

        if not self._stored:
            self._opening += _framed(self._chunks.news())
        await super().__call__(scope, receive, send_with_header)

    async def _read(self) -> tuple[bytes, bool]:
        body, is_last = await super()._read()
        if is_last and not body:
            body = _framed([_error(_CUT_SHORT)])
        return (body + _DONE, True) if is_last or self._chunks.is_over else (body, False)

    def _frames(self, events: list[Event]) -> bytes:
        self._fold.hear(events)
        if not events or events[-1].id < self._stored:
            return b""
        chunks = self._chunks.news()
        if events[-1].is_final and not self._chunks.is_over:
            chunks += self._chunks.ending()
        return _framed(chunks)


def _error(text: Any) -> Chunk:
    return {"type": "error", "errorText": str(text)}


def _framed(chunks: list[Chunk]) -> bytes:
    return "".join([f"data: {_encode(chunk)}\n\n" for chunk in chunks]).encode()

"""Sends a subscription as server-sent events."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

from litestar.types import Receive, Scope, Send

from agentkit.api.sending import send_body
from agentkit.api.watch import DisconnectWatch
from agentkit.service.conversations import Conversations, SessionSubscription
from agentkit.service.invocations import Invocations, Subscription
from agentkit.store.records import Event

KEEP_ALIVE_SECONDS = 15

_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)
_COMMENT = b": keep-alive\n\n"


def frames(events: list[Event]) -> bytes:
    return _encoded([f"id: {event.id}\nevent: {event.type}\ndata: {event.data}\n\n" for event in events])


def _encoded(frames: list[str]) -> bytes:
    """Neither a type nor its JSON can hold a line break, so no event can forge a frame."""
    text = "".join(frames)
    if not text.isascii():
        # JSON allows these three in a string, but readers built on str.splitlines, as httpx's is, end a line at them.
        text = text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
    return text.encode()


class _Stream(ABC):
    """An ASGI response that takes over a subscription, and gives it up however the response ends."""

    _subscription: Subscription | SessionSubscription
    _opening = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._schedule_keep_alive()
        try:
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            if self._opening:
                await send({"type": "http.response.body", "body": self._opening, "more_body": True})
            with DisconnectWatch(receive, self._subscription):
                last = await self._send_all_but_last(scope, send)
            if last is not None:
                await send_body(scope, send, last, more=False)
        finally:
            self._timer.cancel()
            self._unsubscribe()

    @abstractmethod
    async def _read(self) -> tuple[bytes, bool]:
        """The next frames, which are none after a nudge, and whether they are the last."""

    @abstractmethod
    def _unsubscribe(self) -> None: ...

    async def _send_all_but_last(self, scope: Scope, send: Send) -> bytes | None:
        """Returns None if the client is to be hung up on."""
        while True:
            body, is_last = await self._read()
            if is_last:
                return body
            if not await send_body(scope, send, body or _COMMENT, more=True):
                return None
            del body  # so that nothing large is kept while the stream is quiet

    def _schedule_keep_alive(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._keep_alive)

    def _keep_alive(self) -> None:
        self._subscription.nudge()
        self._schedule_keep_alive()


class EventStream(_Stream):
    """One invocation's events, until the final one."""

    _subscription: Subscription

    def __init__(
        self,
        invocations: Invocations,
        subscription: Subscription,
        render: Callable[[list[Event]], bytes] = frames,
        opening: bytes = b"",
    ) -> None:
        self._opening = opening
        self._invocations = invocations
        self._subscription = subscription
        self._render = render

    async def _read(self) -> tuple[bytes, bool]:
        while (events := await self._subscription.read()) is not None:
            body, is_last = self._render(events), bool(events and events[-1].is_final)
            if body or is_last or not events:  # another protocol may have nothing to say of these
                return body, is_last
        return b"", True

    def _unsubscribe(self) -> None:
        self._invocations.unsubscribe(self._subscription)


class SessionStream(_Stream):
    """The events of all of a session's turns, until the client or the server leaves."""

    _subscription: SessionSubscription
    _opening = _COMMENT  # a proxy may hold the headers back until some of the body has come

    def __init__(self, conversations: Conversations, subscription: SessionSubscription) -> None:
        self._conversations = conversations
        self._subscription = subscription

    async def _read(self) -> tuple[bytes, bool]:
        if (turn := await self._subscription.read()) is None:
            return b"", True
        frames = [
            f"id: {turn.position}:{event.id}\nevent: {event.type}\ndata: {_with_id(event, turn.invocation_id)}\n\n"
            for event in turn.events
        ]
        return _encoded(frames), False

    def _unsubscribe(self) -> None:
        self._conversations.unsubscribe(self._subscription)


def _with_id(event: Event, invocation_id: str) -> str:
    """It comes last, where it wins over a field of that name which the handler has emitted."""
    return f'''{event.data[:-1]}{"" if event.data == "{}" else ", "}"invocation_id": "{invocation_id}"}}'''

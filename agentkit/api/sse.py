"""Sends a subscription as server-sent events."""

import asyncio
from collections.abc import Callable

from litestar.types import Receive, Scope, Send

from agentkit.api.sending import send_body
from agentkit.api.watch import DisconnectWatch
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
    """Neither a type nor its JSON can hold a line break, so no event can forge a frame."""
    text = "".join([f"id: {event.id}\nevent: {event.type}\ndata: {event.data}\n\n" for event in events])
    if not text.isascii():
        # JSON allows these three in a string, but readers built on str.splitlines, as httpx's is, end a line at them.
        text = text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
    return text.encode()


class EventStream:
    """An ASGI response that takes over a subscription, and gives it up however the response ends."""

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
            self._invocations.unsubscribe(self._subscription)

    async def _send_all_but_last(self, scope: Scope, send: Send) -> bytes | None:
        """Returns None if the client is to be hung up on."""
        while (events := await self._subscription.read()) is not None:
            body, is_last = self._render(events), bool(events and events[-1].is_final)
            del events  # so that nothing large is kept twice, or while the stream is quiet
            if is_last:
                return body
            if not await send_body(scope, send, body or _COMMENT, more=True):
                return None
            del body
        return b""

    def _schedule_keep_alive(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._keep_alive)

    def _keep_alive(self) -> None:
        self._subscription.nudge()
        self._schedule_keep_alive()

"""Sends a subscription as server-sent events."""

import asyncio
from collections.abc import Callable

from litestar.types import Receive, Scope, Send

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

    async def __call__(self, _: Scope, receive: Receive, send: Send) -> None:
        self._schedule_keep_alive()
        try:
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            if self._opening:
                await send({"type": "http.response.body", "body": self._opening, "more_body": True})
            with DisconnectWatch(receive, self._subscription):
                last = await self._send_all_but_last(send)
            await send({"type": "http.response.body", "body": last, "more_body": False})
        finally:
            self._timer.cancel()
            self._invocations.unsubscribe(self._subscription)

    async def _send_all_but_last(self, send: Send) -> bytes:
        while (events := await self._subscription.read()) is not None:
            if events and events[-1].is_final:
                return self._render(events)
            body = self._render(events) or _COMMENT
            await send({"type": "http.response.body", "body": body, "more_body": True})
        return b""

    def _schedule_keep_alive(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._keep_alive)

    def _keep_alive(self) -> None:
        self._subscription.nudge()
        self._schedule_keep_alive()

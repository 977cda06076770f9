"""Notices when a waiting client goes away."""

import asyncio

from litestar.types import Receive

from agentkit.service.conversations import SessionSubscription
from agentkit.service.invocations import Subscription

# Most calls are over sooner, and never pay for the task.
_GRACE_SECONDS = 0.5


class DisconnectWatch:
    """While entered, closes the subscription if the client disconnects."""

    __slots__ = ("_pending", "_receive", "_subscription")

    def __init__(self, receive: Receive, subscription: Subscription | SessionSubscription) -> None:
        self._receive = receive
        self._subscription = subscription

    def __enter__(self) -> None:
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._start)

    def __exit__(self, *_: object) -> None:
        self._pending.cancel()
        del self._pending  # a cancelled task refers back to this, which would keep a large result until a collection

    def _start(self) -> None:
        self._pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._subscription.close()

"""An attempt's events on their way to the database."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from agentkit.errors import AttemptEnded
from agentkit.store.batching import Item
from agentkit.store.records import Event, Fence

MAX_EVENTS = 1024
MAX_BYTES = 1024 * 1024


class Outbox:
    """Numbers events and bounds how many are uncommitted. An event that has its id is never withdrawn."""

    def __init__(self, fence: Fence, owner: str, last_id: int, put: "Callable[[PendingEvent], None]") -> None:
        self.fence = fence
        self.failure: Exception | None = None
        """Why no more events will be committed, if that is so."""
        self._owner = owner
        self._put = put
        self._last_id = self._committed_id = last_id
        self._uncommitted_bytes = 0
        self._closed = False
        self._on_empty: Callable[[], None] | None = None
        self._waiters: list[asyncio.Future[None]] = []

    async def add(self, type: str, data: str, wait: bool) -> int:
        while self._last_id - self._committed_id >= MAX_EVENTS or self._uncommitted_bytes >= MAX_BYTES:
            await self._progress()
        self.require_open()
        # No await from here to put(), so a cancellation cannot leave a gap in the ids.
        id = self._last_id = self._last_id + 1
        self._uncommitted_bytes += len(data)
        self._put(PendingEvent(self.fence.key, self._owner, len(data), self, Event(id, self.fence.attempt, type, data)))
        while wait and self._committed_id < id:
            await self._progress()
        return id

    async def flush(self) -> int:
        """Waits until every event so far is committed, and returns the id of the last."""
        id = self._last_id
        while self._committed_id < id:
            await self._progress()
        return id

    def require_open(self) -> None:
        if self._closed or self.failure:
            raise self._ended()

    def close(self, on_empty: Callable[[], None]) -> None:
        """Takes no more events, and calls back once those it has are committed, or never will be."""
        self._closed = True
        self._on_empty = on_empty
        self._notify()

    def mark_committed(self, events: list[Event]) -> None:
        self._committed_id = events[-1].id
        self._uncommitted_bytes -= sum(len(event.data) for event in events)
        self._notify()

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self._notify()

    async def _progress(self) -> None:
        if self.failure:
            raise self._ended()
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        await waiter

    def _notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()
        if self._on_empty and (self.failure or self._committed_id == self._last_id):
            on_empty, self._on_empty = self._on_empty, None
            on_empty()

    def _ended(self) -> AttemptEnded:
        return AttemptEnded(f"this attempt can store nothing more: {self.failure or 'its handler has returned'}")


@dataclass(slots=True)
class PendingEvent(Item):
    outbox: Outbox
    event: Event

    def fail(self, error: Exception) -> None:
        self.outbox.fail(error)

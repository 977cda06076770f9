"""An attempt's events and changes to memory, on their way to the database."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from agentkit.errors import AttemptEnded
from agentkit.store.batching import Item
from agentkit.store.memory import Change
from agentkit.store.records import Event, Fence

MAX_WRITES = 1024
MAX_BYTES = 1024 * 1024
_GATHERING_SECONDS = 0.01


class Outbox:
    """Commits writes in the order they were added, and bounds how many are uncommitted. None is ever withdrawn."""

    def __init__(self, fence: Fence, owner: str, last_id: int, put: "Callable[[Write], None]") -> None:
        self.fence = fence
        self.failure: Exception | None = None
        """Why nothing more will be committed, if that is so."""
        self.has_offers = False
        """Whether steering was on offer at the last commit of a change."""
        self._owner = owner
        self._put = put
        self._last_id = last_id
        self._added = self._settled = self._last_change = 0
        self._uncommitted_bytes = 0
        self._closed = False
        self._on_empty: Callable[[], None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._gatherers = 0
        self._gathered: list[Write] = []
        self._timer: asyncio.TimerHandle | None = None

    async def add_event(self, type: str, data: str, wait: bool) -> int:
        await self._wait_for_room()
        # No await from here to _add(), so a cancellation cannot leave a gap in the ids.
        id = self._last_id = self._last_id + 1
        self._add(PendingEvent(self.fence.key, self._owner, len(data), self, Event(id, self.fence.attempt, type, data)))
        if wait:
            await self._wait_until(self._added)
        return id

    def add_change(self, change: Change) -> None:
        """Later writes build on such a change, so if it fails, the attempt can store nothing more."""
        self._add_change(change, may_fail=False)

    async def try_change(self, change: Change) -> Any:
        """Waits for the commit and returns the result. If Postgres refuses the change, only this call fails."""
        await self._wait_for_room()
        pending = self._add_change(change, may_fail=True)
        await self._wait_until(self._added)
        if pending.error:
            raise pending.error
        return pending.result

    async def flush(self) -> int:
        """Waits until every write so far is committed, and returns the id of the last event."""
        id = self._last_id
        await self._wait_until(self._added)
        return id

    @property
    def has_changes(self) -> bool:
        return self._last_change > 0

    async def flush_changes(self) -> None:
        await self._wait_until(self._last_change)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Holds back what nobody waits for by a few milliseconds, so that it can share the next commit."""
        self._gatherers += 1
        try:
            yield
        finally:
            self._gatherers -= 1
            self._send_gathered()

    def require_open(self) -> None:
        if self._closed or self.failure:
            raise self._ended()

    def close(self, on_empty: Callable[[], None]) -> None:
        """Takes no more writes, and calls back once those it has are committed, or never will be."""
        self._closed = True
        self._on_empty = on_empty
        self._notify()

    def settle(self, writes: "list[Write]") -> None:
        self._settled += len(writes)
        self._uncommitted_bytes -= sum(write.size for write in writes)
        self._notify()

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self._notify()

    def _add_change(self, change: Change, may_fail: bool) -> "PendingChange":
        self.require_open()
        self._last_change = self._added + 1
        size, number = len(change.encoded), self._last_change
        pending = PendingChange(self.fence.key, self._owner, size, self, change, number, may_fail)
        pending.is_costly = change.is_costly
        self._add(pending)
        return pending

    def _add(self, write: "Write") -> None:
        self._added += 1
        self._uncommitted_bytes += write.size
        if not self._gatherers:
            self._put(write)
            return
        self._gathered.append(write)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._send_gathered)

    def _send_gathered(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            for write in self._gathered:
                self._put(write)
            self._gathered.clear()

    async def _wait_for_room(self) -> None:
        while self._added - self._settled >= MAX_WRITES or self._uncommitted_bytes >= MAX_BYTES:
            await self._wait_until(self._settled + 1)
        self.require_open()

    async def _wait_until(self, settled: int) -> None:
        while self._settled < settled:
            if self.failure:
                raise self._ended()
            self._send_gathered()
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter

    def _notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()
        if self._on_empty and (self.failure or self._settled == self._added):
            on_empty, self._on_empty = self._on_empty, None
            on_empty()

    def _ended(self) -> AttemptEnded:
        return AttemptEnded(f"this attempt can store nothing more: {self.failure or 'its handler has returned'}")


@dataclass(slots=True)
class Write(Item):
    outbox: Outbox

    def fail(self, error: Exception) -> None:
        self.outbox.fail(error)


@dataclass(slots=True)
class PendingEvent(Write):
    event: Event


@dataclass(slots=True)
class PendingChange(Write):
    change: Change
    number: int
    may_fail: bool
    result: Any = None
    error: Exception | None = None

    def fail(self, error: Exception) -> None:
        if self.may_fail:
            self.error = error
            self.outbox.settle([self])
        else:
            self.outbox.fail(error)

"""One client's place in one invocation."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agentkit.store.budgets import SMALL_BYTES, Hold
from agentkit.store.errors import Contended, Failed, Unavailable
from agentkit.store.records import Event, Invocation

log = logging.getLogger("agentkit")

MAX_INBOX_BYTES = 256 * 1024
_TRIES = 20
_BYTES_PER_EVENT = 128


class Subscription:
    """Follows the events after a cursor or, with none, waits for the end.

    Events committed by this process are handed over in memory. Whatever else there is, or does not fit, is read
    from the database, so a reader that falls behind costs no more memory than one that keeps up.
    """

    __slots__ = (
        "_inbox",
        "_inbox_bytes",
        "_nudged",
        "_read_page",
        "_waiter",
        "closed",
        "cursor",
        "ended",
        "head",
        "hold",
        "invocation",
        "key",
    )

    def __init__(
        self, cursor: int | None, hold: Hold, read_page: Callable[[int, int, Hold], Awaitable[list[Event]]]
    ) -> None:
        self.hold = hold
        """Room for a large event or result, from before it is read until the client has it."""
        self.key = 0
        self.cursor = cursor
        self.head = 0
        """The id of the last event known to be committed."""
        self.ended = False
        self.closed = False
        self.invocation: Invocation | None = None
        """The finished invocation, if it finished in this process."""
        self._read_page = read_page
        self._inbox: list[Event] = []
        self._inbox_bytes = 0
        self._nudged = False
        self._waiter: asyncio.Future[None] | None = None

    async def wait_for_end(self) -> bool:
        """Returns false if the subscription was closed first."""
        while not (self.ended or self.closed):
            await self._wait()
        return self.ended

    async def read(self) -> list[Event] | None:
        """The next events; an empty list after a nudge; `None` once there will be no more."""
        assert self.cursor is not None
        self.hold.release()
        failures = 0
        while True:
            if self._inbox:
                return self._hand_over(self._inbox)
            if self.closed or (self.ended and self.cursor >= self.head):
                return None
            if self._nudged:
                self._nudged = False
                return []
            if self.cursor >= self.head:
                await self._wait()
                continue
            try:
                page = await self._read_page(self.key, self.cursor, self.hold)
            except (Unavailable, Contended):
                await asyncio.sleep(0.25)
            except Failed as error:
                failures += 1
                if failures == _TRIES:
                    log.warning("A stream is closed, because its events cannot be read: %s", error)
                    return None
                await asyncio.sleep(0.25)
            else:
                return self._hand_over(page) if page else None  # an empty page means that it was purged

    def offer(self, events: list[Event]) -> None:
        if self.cursor is not None:
            expected = (self._inbox[-1].id if self._inbox else self.cursor) + 1
            if events[0].id == expected and self._inbox_bytes < MAX_INBOX_BYTES:
                sizes = [len(event.data) for event in events]
                if max(sizes) <= SMALL_BYTES:
                    self._inbox += events
                    self._inbox_bytes += sum(sizes) + _BYTES_PER_EVENT * len(events)
        self.advance(events[-1].id, ended=False)

    def advance(self, head: int, ended: bool) -> None:
        self.head = max(self.head, head)
        self.ended |= ended
        if ended or self.cursor is not None:
            self._wake()

    def nudge(self) -> None:
        self._nudged = True
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def _hand_over(self, events: list[Event]) -> list[Event]:
        self._inbox, self._inbox_bytes, self._nudged = [], 0, False
        self.cursor = events[-1].id
        self.head = max(self.head, self.cursor)
        self.ended |= events[-1].is_final
        return events

    async def _wait(self) -> None:
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

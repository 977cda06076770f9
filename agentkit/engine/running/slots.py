"""Counts this worker's free slots, and remembers which it has offered to calls that can claim."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentkit.store.errors import Unavailable
from agentkit.store.records import Offer


class Slots:
    def __init__(self, worker: str, concurrency: int, on_free: Callable[[], None]) -> None:
        self.closed = False
        self.on_record = False
        """Whether the database has had a heartbeat, and so knows which agents this worker runs."""
        self.only_for_claims = False
        """Whether work that could start at once must queue, because capped agents' work may be waiting for a slot."""
        self.offers: dict[int, Offer] = {}
        """By token, until their attempts have started here."""
        self.in_doubt: list[Offer] = []
        """Offers whose replies were lost. They hold their slots until the database has said what they claimed.

        No slot is offered meanwhile, so an outage leaves no more of them than there were calls under way.
        """
        self._worker = worker
        self._free = self._idle = concurrency
        self._on_free = on_free
        self._returning: deque[tuple[Slot, asyncio.Future[None]]] = deque()

    @property
    def free(self) -> int:
        return 0 if self.closed else max(self._free, 0)

    @property
    def idle(self) -> int:
        """Those in which no attempt runs, whether or not they are on offer."""
        return 0 if self.closed else max(self._idle, 0)

    def occupy(self) -> None:
        self._free -= 1
        self._idle -= 1

    def vacate(self) -> None:
        self._free += 1
        self._idle += 1
        self._share_out()

    async def give_to(self, slot: "Slot") -> None:
        """An attempt that has lent its slot gets the next free one, ahead of new work."""
        given = asyncio.get_running_loop().create_future()
        self._returning.append((slot, given))
        self._share_out()
        await given

    @contextmanager
    def offer(self, count: int, *, to_claim: bool = False) -> Iterator[Offer]:
        """Sets `count` slots aside for one call. The block starts whatever the call claims."""
        if self.closed or self.in_doubt or not self.on_record or (self.only_for_claims and not to_claim):
            count = 0
        # The token doubles as an advisory lock, so it has to be unique among workers too.
        offer = Offer(self._worker, secrets.randbits(63), count)
        self._free -= offer.slots
        self.offers[offer.token] = offer
        try:
            yield offer
        except Unavailable:
            if offer.slots:
                self.in_doubt.append(offer)
                self._on_free()
            raise
        finally:
            if offer not in self.in_doubt:
                self.settle(offer)

    def settle(self, offer: Offer) -> None:
        del self.offers[offer.token]
        self._free += offer.slots
        self._share_out()

    def _share_out(self) -> None:
        while self._returning and self._free > 0:
            slot, given = self._returning.popleft()
            if not given.done():
                self.occupy()
                slot.is_lent = False
                given.set_result(None)
        self._on_free()


class Slot:
    """One attempt's. It can be lent while the attempt waits in memory."""

    __slots__ = ("_slots", "is_lent")

    def __init__(self, slots: Slots) -> None:
        self.is_lent = False
        self._slots = slots
        slots.occupy()

    def lend(self) -> None:
        if not self.is_lent:
            self.is_lent = True
            self._slots.vacate()

    async def take_back(self) -> None:
        await self._slots.give_to(self)

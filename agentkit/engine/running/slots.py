"""Counts this worker's free slots, and remembers which it has offered to calls that can claim."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentkit.store.errors import Unavailable
from agentkit.store.records import Offer


class Slots:
    def __init__(self, worker: str, concurrency: int, on_free: Callable[[], None]) -> None:
        self.closed = False
        self.offers: dict[int, Offer] = {}
        """By token, until their attempts have started here."""
        self.in_doubt: list[Offer] = []
        """Offers whose replies were lost. They hold their slots until the database has said what they claimed.

        No slot is offered meanwhile, so an outage leaves no more of them than there were calls under way.
        """
        self._worker = worker
        self._free = self._idle = concurrency
        self._on_free = on_free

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
        self._on_free()

    @contextmanager
    def offer(self, count: int) -> Iterator[Offer]:
        """Sets `count` slots aside for one call. The block starts whatever the call claims."""
        # The token doubles as an advisory lock, so it has to be unique among workers too.
        offer = Offer(self._worker, secrets.randbits(63), 0 if self.closed or self.in_doubt else count)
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
        self._on_free()

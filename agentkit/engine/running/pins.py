"""Keeps callers' credentials, from the request until an attempt takes them or none ever will."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice

from msgspec.structs import asdict

from agentkit.databricks.request_auth import UserCredential
from agentkit.engine.loops import Loop
from agentkit.store.functions import Functions
from agentkit.store.records import PinnedRequest, Request

_CHECKED_AT_ONCE = 2048


class Pins:
    """Each credential has a number, its pin, which is stored with the invocation if the request creates one.

    Only the database knows whether that happened, since a reply can be lost, and whether the invocation has since
    been ended elsewhere. So one that no attempt has taken is forgotten when the database calls its pin spent.
    """

    def __init__(self, worker: str, reads: Functions, interval: Callable[[], float]) -> None:
        self.loop = Loop(self._forget_spent, interval)
        self._worker = worker
        self._reads = reads
        self._last_pin = 0
        self._credentials: dict[int, UserCredential] = {}
        self._watched: OrderedDict[int, None] = OrderedDict()
        """The pins whose requests have been dealt with, in the order in which they will be checked."""

    def __len__(self) -> int:
        return len(self._credentials)

    @property
    def ever_used(self) -> bool:
        return self._last_pin > 0

    def pin(self, request: Request, credential: UserCredential) -> PinnedRequest:
        pin = self._last_pin = self._last_pin + 1
        self._credentials[pin] = credential
        return PinnedRequest(**asdict(request), holder=self._worker, pin=pin)

    def watch(self, pin: int, *, in_doubt: bool) -> None:
        """Starts checking a pin. Call it after accept has answered: before that, no row has the pin yet."""
        if pin in self._credentials:
            self._watched[pin] = None
            if in_doubt:
                self._watched.move_to_end(pin, last=False)
                self.loop.wake()

    def take(self, pin: int) -> UserCredential | None:
        self._watched.pop(pin, None)
        return self._credentials.pop(pin, None)

    def restore(self, pin: int, credential: UserCredential) -> None:
        """For an invocation that will be tried again."""
        self._credentials[pin] = credential
        self._watched[pin] = None

    def clear(self) -> None:
        self._watched.clear()
        self._credentials.clear()

    async def _forget_spent(self) -> None:
        if not (pins := list(islice(self._watched, _CHECKED_AT_ONCE))):
            return
        for pin in pins:
            self._watched.move_to_end(pin)
        spent = await self._reads.spent_pins(self._worker, pins)
        for pin in spent:
            self.take(pin)
        if len(spent) == _CHECKED_AT_ONCE:
            self.loop.wake()

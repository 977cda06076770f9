"""Shares something scarce, such as memory or connections, so that one owner cannot keep the others waiting."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

SMALL_BYTES = 256 * 1024
"""A payload of up to this size needs no budget, and shares commits with others."""

_STALL_SECONDS = 10

current_owner: ContextVar[str] = ContextVar("current_owner", default="")
"""On whose behalf this task uses the database."""


class Stalled(Exception):
    """A client has stopped sending or reading, while others wait for what it holds."""


class Budget:
    """No owner holds more than `share` of it, and owners who wait take turns."""

    def __init__(self, capacity: int, share: int | None = None) -> None:
        self.share = share or capacity
        self._capacity = self._free = capacity
        self._held: dict[str, int] = {}
        self._waiting: dict[str, deque[tuple[Hold, int, asyncio.Future[None]]]] = {}

    @property
    def used(self) -> int:
        return self._capacity - self._free

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiting)

    def try_grant(self, hold: "Hold", amount: int) -> bool:
        # Nobody goes ahead of an owner who is waiting only for others to make room.
        if self._waiting and any(
            owner == hold.owner or self._within_share(owner, line[0][1]) for owner, line in self._waiting.items()
        ):
            return False
        if amount > self._free or not self._within_share(hold.owner, amount):
            return False
        self._book(hold, amount)
        return True

    async def grant(self, hold: "Hold", amount: int) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(hold.owner, deque()).append((hold, amount, granted))
        try:
            await granted
        except asyncio.CancelledError:
            self.take_back(hold)
            raise

    def take_back(self, hold: "Hold") -> None:
        self._book(hold, -hold.amount)
        while self._waiting and self._serve_next():
            pass

    def _serve_next(self) -> bool:
        for owner, line in self._waiting.items():
            hold, amount, granted = line[0]
            if not granted.cancelled():
                if not self._within_share(owner, amount):
                    continue
                if amount > self._free:
                    return False
                self._book(hold, amount)
                granted.set_result(None)
            line.popleft()
            del self._waiting[owner]
            if line:
                self._waiting[owner] = line  # at the back
            return True
        return False

    def _within_share(self, owner: str, amount: int) -> bool:
        return self._held.get(owner, 0) + amount <= self.share

    def _book(self, hold: "Hold", amount: int) -> None:
        hold.amount += amount
        self._free -= amount
        if held := self._held.pop(hold.owner, 0) + amount:
            self._held[hold.owner] = held


class Hold:
    """What one request or attempt has of a budget. Taking gives up what it had, so two can never wait for each other.

    An amount above an owner's share counts as the whole share, so that it still gets its turn.
    """

    __slots__ = ("_budget", "amount", "owner")

    def __init__(self, budget: Budget, owner: str) -> None:
        self.owner = owner
        self.amount = 0
        self._budget = budget

    def try_take(self, amount: int) -> bool:
        amount = min(amount, self._budget.share)
        if amount <= self.amount:
            return True
        self.release()
        return self._budget.try_grant(self, amount)

    async def take(self, amount: int) -> None:
        if not self.try_take(amount):
            await self._budget.grant(self, min(amount, self._budget.share))

    def release(self) -> None:
        if self.amount:
            self._budget.take_back(self)

    async def unless_stalled(self, transfer: Awaitable[T]) -> T:
        """Waits for a client, but raises `Stalled` rather than let it keep the budget from others."""
        if not self.amount:
            return await transfer
        task = asyncio.ensure_future(transfer)
        try:
            while not (await asyncio.wait([task], timeout=_STALL_SECONDS))[0]:
                if self._budget.is_wanted:
                    raise Stalled
            return task.result()
        finally:
            task.cancel()


class Turn(Hold):
    """One unit of a budget for the current owner, for the length of an `async with`."""

    __slots__ = ()

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget, current_owner.get())

    async def __aenter__(self) -> None:
        await self.take(1)

    async def __aexit__(self, *_: object) -> None:
        self.release()


class MemoryBudgets:
    """`max_buffered_bytes`, divided by purpose so that no stage of a call waits for an earlier one to let go."""

    def __init__(self, total: int) -> None:
        self.bodies = _halved(total // 4)
        """Large requests, until they are stored."""
        self.inputs = _halved(total // 2)
        """Large inputs, while their attempts run."""
        self.replies = _halved(total // 4)
        """Large results and events, until their clients have them."""

    @property
    def used(self) -> int:
        return self.bodies.used + self.inputs.used + self.replies.used


def _halved(capacity: int) -> Budget:
    return Budget(capacity, share=capacity // 2)

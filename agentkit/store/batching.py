"""Group commit without a timer: send what is waiting, and gather the next batch meanwhile."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Generic, TypeVar

from agentkit.store.budgets import SMALL_BYTES, current_owner
from agentkit.store.calling import C
from agentkit.store.errors import Contended, DiskFault, Failed, Rejected, Strained, Unavailable
from agentkit.telemetry.metrics import CommitMetrics

log = logging.getLogger("agentkit")

MAX_ROWS = 256
MAX_BYTES = 1024 * 1024
_TRIES = 3
_LOSSES = 5
_SECONDS_UNTIL_WARNING = 15


@dataclass(slots=True)
class Item:
    """Something to write. Items of one lane are written in the order they were put."""

    lane: Hashable
    owner: str
    size: int
    is_costly: bool = field(default=False, kw_only=True)
    """Whether it must be written alone, so that no other item waits for it."""

    def fail(self, error: Exception) -> None:
        """Called instead of a successful send, once the batcher has given up on this item."""
        raise NotImplementedError


T = TypeVar("T", bound=Item)


class Batcher(Generic[C, T]):
    """Hands batches to `send`, which must be safe to repeat and take an empty batch too.

    An item that meets a lock or an error costs the others one retry: its lane is then set aside and tried on the
    `spare` connection. A costly item goes there at once. A `patient` batcher waits out an outage; any other fails
    what it holds.
    """

    def __init__(
        self,
        send: Callable[[C, list[T]], Awaitable[None]],
        main: C,
        spare: C,
        metrics: CommitMetrics | None,
        *,
        patient: bool,
    ) -> None:
        self._send = send
        self._main = main
        self._spare = spare
        self._metrics = metrics
        self._patient = patient
        self._waiting: deque[T] = deque()
        self._wake = asyncio.Event()
        self._aside: dict[Hashable, deque[T]] = {}
        self._retries: set[asyncio.Task[None]] = set()

    def put(self, item: T) -> None:
        item.is_costly |= item.size > SMALL_BYTES
        self._waiting.append(item)
        self._wake.set()

    async def run(self) -> None:
        batch: list[T] = []
        try:
            while True:
                await self._wake.wait()
                while batch := self._take():
                    await self._deliver(batch)
                self._wake.clear()
        finally:
            for retry in self._retries:
                retry.cancel()
            _fail(chain(batch, self._waiting, *self._aside.values()), Unavailable("the server is shutting down"))

    def _take(self) -> list[T]:
        batch: list[T] = []
        size = 0
        while self._waiting and len(batch) < MAX_ROWS and size < MAX_BYTES:
            item = self._waiting.popleft()
            if item.lane in self._aside:
                self._aside[item.lane].append(item)
            elif not item.is_costly:
                batch.append(item)
                size += item.size
            elif all(earlier.lane != item.lane for earlier in batch):
                self._set_aside([item])
            else:
                self._waiting.appendleft(item)  # it must not overtake its lane
                break
        return batch

    async def _deliver(self, batch: list[T]) -> None:
        try:
            await self._send_through_outage(self._main, batch)
        except (Contended, Failed):
            lanes: dict[Hashable, list[T]] = {}
            for item in batch:
                lanes.setdefault(item.lane, []).append(item)
            if len(lanes) == 1:
                self._set_aside(batch)
            else:
                for items in lanes.values():
                    await self._deliver(items)
        except Unavailable as error:
            _fail(chain(batch, self._waiting), error)
            self._waiting.clear()
        except Exception as error:
            log.exception("A batch could not be written.")
            _fail(batch, error)

    def _set_aside(self, items: list[T]) -> None:
        self._aside[items[0].lane] = deque(items)
        retry = asyncio.create_task(self._retry_first(items[0]))
        self._retries.add(retry)
        retry.add_done_callback(self._retries.discard)

    async def _retry_first(self, item: T) -> None:
        """Settles a lane's first item alone, then puts the rest of the lane back at the front."""
        current_owner.set(item.owner)
        try:
            await self._send_alone(item)
        except Exception as error:
            item.fail(error)
        rest = self._aside.pop(item.lane)
        rest.popleft()
        self._waiting.extendleft(reversed(rest))
        self._wake.set()

    async def _send_alone(self, item: T) -> None:
        failures, warn_at = 0, time.monotonic() + _SECONDS_UNTIL_WARNING
        for pause in chain((0.02, 0.1, 0.25), repeat(0.5)):
            try:
                await self._send_through_outage(self._spare, [item])
                return
            except Contended as error:
                if time.monotonic() >= warn_at:
                    warn_at = math.inf
                    log.warning("A write keeps meeting a lock, and is still being tried: %s", error)
            except Failed as error:
                # A small item runs into a limit only when the database is busy, which passes.
                failures += not (isinstance(error, Strained) and self._patient and not item.is_costly)
                if failures == _TRIES or isinstance(error, Rejected):
                    raise
            await asyncio.sleep(pause)

    async def _send_through_outage(self, functions: C, batch: list[T]) -> None:
        losses = 0
        # The first retry is immediate, since most often only the connection has died.
        for pause in chain((0, 0.1, 0.25), repeat(0.5) if self._patient else [None]):
            sent_at = time.monotonic()
            try:
                await self._send_once(functions, batch)
            except Unavailable as error:
                if pause is None:
                    raise
                await asyncio.sleep(pause)
                # A large item may itself be why the connection is lost, so only tries between outages count.
                if self._patient and batch and batch[0].is_costly and not isinstance(error, DiskFault):
                    await self._send_through_outage(functions, [])
                    if (losses := losses + 1) == _LOSSES:
                        raise Rejected(f"the connection was lost at each of {_LOSSES} tries: {error}") from None
            else:
                if batch and self._metrics:
                    self._metrics.seconds.observe(time.monotonic() - sent_at)
                    self._metrics.size.observe(len(batch))
                return

    async def _send_once(self, functions: C, batch: list[T]) -> None:
        """An error that an empty batch meets too, such as a missing privilege, is no item's fault but an outage."""
        try:
            await self._send(functions, batch)
        except Failed:
            try:
                await self._send(functions, [])
            except Failed as error:
                raise Unavailable(str(error)) from None
            raise


def _fail(items: Iterable[Item], error: Exception) -> None:
    for item in list(items):
        item.fail(error)


@dataclass(slots=True)
class Awaited(Item):
    """An item that somebody waits for. It is written even if they stop waiting."""

    done: asyncio.Future[None]

    def succeed(self) -> None:
        if not self.done.done():
            self.done.set_result(None)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)

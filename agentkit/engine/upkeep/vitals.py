"""The measurements that no other part makes in passing."""

import asyncio
import time
from contextlib import suppress

from agentkit.store.errors import StoreError
from agentkit.store.records import Backlog
from agentkit.store.store import Store

_TICK_SECONDS = 0.1
_PATIENCE_SECONDS = 2.0


class Vitals:
    def __init__(self, store: Store, concurrency: int) -> None:
        self._metrics = store.metrics
        self._reads = store.reads
        self._budgets = store.budgets
        self._concurrency = concurrency
        self._reading: asyncio.Task[Backlog | None] | None = None

    async def run(self) -> None:
        self._metrics.processes.set(1)
        self._metrics.slots.set(self._concurrency)
        try:
            while True:
                due = time.monotonic() + _TICK_SECONDS
                await asyncio.sleep(_TICK_SECONDS)
                self._metrics.loop_lag.observe(max(time.monotonic() - due, 0))
                self._metrics.buffered.set(self._budgets.used)
        finally:
            for gauge in (self._metrics.processes, self._metrics.slots, self._metrics.active, self._metrics.buffered):
                gauge.set(0)
            if self._reading:
                self._reading.cancel()

    async def read_backlog(self) -> Backlog | None:
        """None if the database does not answer soon. Scrapes that overlap share a query, which none can cancel."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        reading = self._reading
        await asyncio.wait([reading], timeout=_PATIENCE_SECONDS)
        return reading.result() if reading.done() and not reading.cancelled() else None

    async def _read(self) -> Backlog | None:
        with suppress(StoreError):
            return await self._reads.read_backlog()
        return None

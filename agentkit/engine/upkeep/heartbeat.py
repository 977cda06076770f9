"""Tells the database which attempts this process really runs."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from agentkit.engine.failures import FailureLog
from agentkit.engine.running.runner import Runner
from agentkit.engine.running.slots import Slots
from agentkit.settings import Settings
from agentkit.store.connections.database import Database
from agentkit.store.connections.link import Link
from agentkit.store.errors import StoreError, Unavailable
from agentkit.store.functions import Functions
from agentkit.store.migrations.schema import FORMAT
from agentkit.store.records import Fence, WorkerState

log = logging.getLogger("agentkit")


class Heartbeat:
    """Beats from a thread with its own connection, so that a handler which blocks the loop is not taken for dead."""

    def __init__(self, worker: str, settings: Settings, database: Database, slots: Slots, runner: Runner) -> None:
        self.on_record = False
        self._worker = worker
        self._settings = settings
        self._database = database
        self._slots = slots
        self._runner = runner
        self._loop = asyncio.get_running_loop()
        self._loop_seen_at = time.monotonic()
        self._stalled = False
        self._stopping = threading.Event()
        self._tried = asyncio.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="agentkit heartbeat", daemon=True)

    async def start(self) -> None:
        """Returns after the first beat, so that a worker is on record before it claims anything."""
        self._thread.start()
        await self._tried.wait()

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.to_thread(self._thread.join, 0.5)

    async def _run(self) -> None:
        link = Link(self._database, "heartbeat", deadline=self._settings.stale_after / 2)
        functions = Functions(link, self._settings.schema_name)
        failures = FailureLog("The heartbeat")
        while not self._stopping.is_set():
            due = time.monotonic() + self._settings.heartbeat_interval
            try:
                if self._loop_responds():
                    await self._beat_or_reconnect(functions)
                    failures.note_success()
            except StoreError as error:
                failures.note_failure(error)
            except Exception:
                log.exception("A heartbeat failed.")
            self._tell_loop(self._mark_loop_seen)
            self._stopping.wait(due - time.monotonic())  # this thread's loop has nothing else to do
        link.close()

    async def _beat_or_reconnect(self, functions: Functions) -> None:
        try:
            await self._beat(functions)
        except Unavailable:
            await self._beat(functions)

    async def _beat(self, functions: Functions) -> None:
        # The loop's thread lists an attempt before it drops its offer. Reading the offers first thus misses neither.
        tokens = [offer.token for offer in self._slots.offers.copy().values() if offer.slots]
        running = list(self._runner.attempts.copy())
        settings = self._settings
        state = WorkerState(
            self._worker,
            settings.heartbeat_interval,
            settings.stale_after,
            settings.concurrency,
            self._slots.closed,
            FORMAT,
        )
        if lost := await functions.record_heartbeat(state, running, tokens):
            self._tell_loop(lambda: self._abandon(lost))
        self.on_record = True

    def _loop_responds(self) -> bool:
        silence = time.monotonic() - self._loop_seen_at - self._settings.heartbeat_interval
        was_stalled, self._stalled = self._stalled, silence > self._settings.stall_limit
        if self._stalled and not was_stalled:
            log.error("The event loop has been blocked for %.0f s, past stall_limit. Heartbeats stop.", silence)
        return not self._stalled

    def _tell_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback)

    def _mark_loop_seen(self) -> None:
        self._loop_seen_at = time.monotonic()
        self._tried.set()

    def _abandon(self, lost: set[Fence]) -> None:
        for fence in lost:
            self._runner.abandon(fence)

"""Tells the database that this process lives, and with it all of its attempts."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from agentkit.engine.roster import Roster
from agentkit.engine.running.runner import Runner
from agentkit.engine.running.slots import Slots
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.database import Database
from agentkit.store.connections.link import Link
from agentkit.store.errors import StoreError, Unavailable
from agentkit.store.functions import Functions
from agentkit.store.migrations.schema import FORMAT
from agentkit.store.threads import in_own_thread
from agentkit.store.workers import WorkerState

log = logging.getLogger("agentkit")


class Heartbeat:
    """Beats from a thread with its own connection, so that a handler which blocks the loop is not taken for dead."""

    def __init__(
        self,
        worker: str,
        application: str,
        settings: Settings,
        database: Database,
        slots: Slots,
        runner: Runner,
        roster: Roster,
    ) -> None:
        self.failure: Exception | None = None
        self._application = application
        self._strangers: set[str] = set()
        self._worker = worker
        self._settings = settings
        self._database = database
        self._slots = slots
        self._runner = runner
        self._roster = roster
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
        await in_own_thread(self._thread.join, 0.5)

    async def _run(self) -> None:
        link = Link(self._database, "heartbeat", deadline=self._settings.stale_after / 2, upkeep=True)
        functions = Functions(link, self._settings.schema_name)
        while not self._stopping.is_set():
            due = time.monotonic() + self._settings.heartbeat_interval
            try:
                if self._loop_responds():
                    await self._beat_or_reconnect(functions)
            except StoreError as error:
                self.failure = error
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
        settings = self._settings
        state = WorkerState(
            id=self._worker,
            heartbeat_interval=settings.heartbeat_interval,
            stale_after=settings.stale_after,
            concurrency=settings.concurrency,
            active=len(self._runner.attempts),
            draining=self._slots.closed,
            format=FORMAT,
            application=self._application,
            max_crashes=settings.max_crashes,
            version=settings.version,
            duties=list(self._roster.duties.values()),
            schedules={name: own.digest or "" for name, own in self._roster.schedules.items()},
        )
        renewal = await functions.renew_worker(state)
        self._slots.on_record = True
        self._roster.live = {live.agent: live for live in renewal.agents}
        self.failure = SetupError("a newer AgentKit has migrated the schema. Upgrade it.") if renewal.outgrown else None
        for stranger in set(renewal.strangers) - self._strangers:
            self._strangers.add(stranger)
            log.warning(
                "The application %r shares its schema with %r, and each runs the other's invocations. "
                "Give each a schema of its own with AGENTKIT_SCHEMA.",
                self._application,
                stranger,
            )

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

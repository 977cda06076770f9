"""One process's engine: its parts, how hints reach them, and how they start and stop."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from agentkit.engine.intake import Intake
from agentkit.engine.recent_turns import RecentTurns
from agentkit.engine.roster import Roster
from agentkit.engine.running.claimer import Claimer
from agentkit.engine.running.pins import Pins
from agentkit.engine.running.runner import Handler, Runner
from agentkit.engine.running.slots import Slots
from agentkit.engine.streams.feed import Feed
from agentkit.engine.streams.sessions import SessionFeed
from agentkit.engine.upkeep.chores import Chores
from agentkit.engine.upkeep.health import Health, Part
from agentkit.engine.upkeep.heartbeat import Heartbeat
from agentkit.engine.upkeep.roll_call import RollCall
from agentkit.engine.upkeep.scheduler import Scheduler
from agentkit.engine.upkeep.tidying import Tidying
from agentkit.engine.upkeep.vitals import Vitals
from agentkit.settings import Settings
from agentkit.store.batching import MAX_ROWS
from agentkit.store.connections.listener import Hint, Listener
from agentkit.store.errors import StoreError
from agentkit.store.migrations.schema import FORMAT, register_agent
from agentkit.store.store import Store
from agentkit.store.threads import in_own_thread
from agentkit.telemetry.metrics import Metrics

log = logging.getLogger("agentkit")

_POLL_SECONDS = 0.5
_POLL_SECONDS_WITHOUT_HINTS = 0.1
_LAST_WORDS_SECONDS = 1.0


class Worker:
    def __init__(
        self, settings: Settings, application: str, handler: Handler, roster: Roster, metrics: Metrics
    ) -> None:
        # The id goes into hints, where a space separates fields.
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}".replace(" ", "-")
        self.settings = settings
        self.roster = roster
        self.metrics = metrics
        self.store = store = Store(settings, metrics)
        self.vitals = Vitals(store, settings.concurrency)
        self.feed = Feed(store.reads, lambda: 2 * self._poll_seconds())
        self.session_feed = SessionFeed(self.feed, store.reads, self._poll_seconds)
        self.slots = Slots(self.id, settings.concurrency, lambda: self._claimer.slots_changed())
        self.pins = Pins(self.id, store.reads, lambda: _POLL_SECONDS)
        self.runner = Runner(
            self.id,
            settings,
            store,
            self.feed,
            self.slots,
            self.pins,
            handler,
            roster,
            lambda: self._chores.loop.wake(),
            self._poll_seconds,
        )
        self.recent_turns = RecentTurns(store)
        self.intake = Intake(store, self.feed, self.session_feed, self.slots, self.runner, self.pins, settings)
        self.listener = Listener(
            store.database,
            settings.schema_name,
            self.id,
            store.control,
            self._on_hint,
            metrics.listeners,
            settings.stale_after,
        )
        self._claimer: Claimer = Claimer(
            store.control, self.slots, self.runner, bool(roster.capped), self._poll_seconds
        )
        self._tidying = Tidying(settings, store)
        self._chores: Chores = Chores(self.id, store, self.intake, roster, self._tidying, lambda: _POLL_SECONDS)
        self.scheduler = Scheduler(self.id, store, roster)
        self._heartbeat = Heartbeat(self.id, application, settings, store.database, self.slots, self.runner, roster)
        self._roll_call: RollCall = RollCall(
            self.id, store.control, self.slots, self.runner, self.listener, settings.heartbeat_interval
        )
        parts: dict[str, Part] = {
            "keep its place among the workers": self._heartbeat,
            "start attempts": self._claimer,
            "finish an attempt": self.runner,
            "wake waiting invocations": self.runner.post,
            "fire schedules": self.scheduler,
            "do its chores": self._chores,
        }
        self.health = Health(self.id, store, parts)
        self._tasks: list[asyncio.Task[None]] = []
        self._drain: asyncio.Task[None] | None = None
        self._hurried = False

    async def start(self) -> None:
        await in_own_thread(register_agent, self.settings)
        await self._heartbeat.start()
        await self.health.check()
        await self._tidying.begin()
        services = (
            self.listener,
            self.vitals,
            self.intake.requests,
            self.intake.cancellations,
            self.intake.signals,
            self.recent_turns.reads,
            self.runner.post.updates,
            self.runner.post.loop,
            self.runner.post.poll,
            self.runner.writer.writes,
            self.runner.writer.steps,
            self.runner.endings,
            self.feed.poll,
            self.feed.checks,
            self.session_feed.poll,
            self._claimer.loop,
            self._chores.loop,
            self.scheduler.loop,
            self.pins.loop,
            self._roll_call.loop,
            self.health.loop,
        )
        self._tasks = [asyncio.create_task(service.run()) for service in services]

    @property
    def draining(self) -> bool:
        return self._drain is not None

    @property
    def can_pin(self) -> bool:
        """Whether it may take a user's credential. What is pinned to a draining or unknown worker is failed."""
        return self.slots.on_record and not self.draining

    async def reaches_database(self) -> bool:
        with suppress(StoreError):
            return await self.store.reads.supports_format(FORMAT)
        return False

    def drain(self) -> asyncio.Task[None]:
        """Claims no more, gives running attempts `drain_timeout` to finish, and hands the rest to other workers."""
        if self._drain is None:
            self.slots.closed = True
            self._drain = asyncio.create_task(self._wind_down())
        return self._drain

    def hurry(self) -> None:
        """Ends the drain's wait for running attempts."""
        self._hurried = True

    async def stop(self) -> None:
        await self.drain()
        self.store.sever()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=_LAST_WORDS_SECONDS)
        await self.store.close()
        self.runner.step_threads.close()
        self.metrics.unready.set(0)

    async def _wind_down(self) -> None:
        attempts = self.runner.attempts
        if attempts:
            log.info("Draining: waiting up to %g s for %d attempts.", self.settings.drain_timeout, len(attempts))
        await _wait_until(lambda: self._hurried or not (attempts or self._claiming()), self.settings.drain_timeout)

        self.intake.closed = True
        flushes = [asyncio.create_task(attempt.outbox.flush()) for attempt in attempts.values()]
        flushed = asyncio.gather(*flushes, return_exceptions=True)
        await _wait_until(lambda: flushed.done() and self._nothing_in_flight(), _LAST_WORDS_SECONDS)
        await self._heartbeat.stop()
        retirement = asyncio.create_task(self._retire())
        self._tasks.append(retirement)
        await asyncio.wait([retirement], timeout=_LAST_WORDS_SECONDS)

        for attempt in list(attempts.values()):
            attempt.abandon()
        self.pins.clear()
        self.session_feed.close()
        self.feed.close()
        await _wait_until(lambda: not attempts, _LAST_WORDS_SECONDS / 2)  # lets handlers run their `finally`

    def _claiming(self) -> bool:
        return any(offer.slots for offer in self.slots.offers.values())

    def _nothing_in_flight(self) -> bool:
        return not self._claiming() and all(attempt.handler_is_running for attempt in self.runner.attempts.values())

    async def _retire(self) -> None:
        """If this never gets through, the attempts are recovered as after a crash."""
        while True:
            with suppress(StoreError):
                if released := await self.store.control.retire_worker(self.id):
                    log.info("Released %d attempts to other workers.", released)
                await self._fail_own_pinned()
                return
            await asyncio.sleep(0.05)

    async def _fail_own_pinned(self) -> None:
        """Fails what is pinned here now: there may be no other worker, and waiting clients should hear of it."""
        if self.pins.ever_used:
            while failed := await self.store.control.fail_stranded(self.id, MAX_ROWS):
                self.metrics.count_finished("failed", failed)
            await self.feed.catch_up()

    def _poll_seconds(self) -> float:
        return _POLL_SECONDS if self.listener.hears else _POLL_SECONDS_WITHOUT_HINTS

    def _on_hint(self, hint: Hint) -> None:
        for news in hint.progress:
            self.feed.advance(news)
            if news.ended:
                self.runner.abandon_invocation(news.key)
        if hint.topic in ("ready", "listening"):
            self._claimer.loop.wake()
        if hint.topic in ("letters", "listening"):
            self.runner.post.announce(hint.keys)
            self.runner.post.loop.wake()
        if hint.topic == "turns":
            self.session_feed.hear(hint.keys)
        if hint.topic in ("chores", "listening"):
            self._chores.loop.wake()
        if hint.topic in ("released", "listening") or (hint.topic, hint.sender) == ("ended", "-"):
            self._roll_call.bring_forward()
        if hint.topic == "listening":
            self.feed.poll.wake()
            self.session_feed.poll.wake()


async def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while not condition() and loop.time() < deadline:
        await asyncio.sleep(0.02)

"""Stores what clients ask for: new invocations, signals and cancellations."""

import asyncio
import time
from dataclasses import dataclass

from agentkit.databricks.request_auth import UserCredential
from agentkit.engine.running.pins import Pins
from agentkit.engine.running.runner import Runner
from agentkit.engine.running.slots import Slots
from agentkit.engine.streams.feed import Feed
from agentkit.engine.streams.sessions import SessionFeed
from agentkit.engine.streams.subscription import Subscription
from agentkit.settings import Settings
from agentkit.store.batching import Awaited, Batcher
from agentkit.store.budgets import SMALL_BYTES, Budget, Hold
from agentkit.store.errors import Unavailable
from agentkit.store.functions import Functions
from agentkit.store.journals import Signal
from agentkit.store.records import Claim, Request
from agentkit.store.store import Store

_WAITING_BYTES_PER_OWNER = 32 * 1024 * 1024
_BYTES_PER_REQUEST = 2048
_ROWS_COUNTED_PER_SECOND = 10_000  # a long queue is counted less often, unless requests are being refused


class Overloaded(Exception):
    """Too many requests are waiting to be stored. This one was not."""


@dataclass(slots=True)
class PendingRequest(Awaited):
    """A request and, once it is done, what became of it."""

    request: Request
    subscription: Subscription | None
    verdict: str = "full"
    key: int = 0
    started: bool = False


@dataclass(kw_only=True)
class PendingPinnedRequest(PendingRequest):
    """Reports to `pins` itself, because a request is written even if its caller has stopped waiting."""

    pins: Pins
    pin: int

    def succeed(self) -> None:
        self.pins.watch(self.pin, in_doubt=self.verdict != "created")
        super().succeed()

    def fail(self, error: Exception) -> None:
        self.pins.watch(self.pin, in_doubt=True)
        super().fail(error)


@dataclass(slots=True)
class PendingCancellation(Awaited):
    key: int


@dataclass(slots=True)
class PendingSignal(Awaited):
    signal: Signal
    verdict: str = ""


class Intake:
    def __init__(
        self,
        store: Store,
        feed: Feed,
        session_feed: SessionFeed,
        slots: Slots,
        runner: Runner,
        pins: Pins,
        settings: Settings,
    ) -> None:
        commits = store.metrics.commits
        self.requests = Batcher(self._accept, store.accepts, store.spare, commits["accept"], patient=False)
        self.cancellations = Batcher(self._cancel, store.control, store.spare, commits["cancel"], patient=False)
        self.signals = Batcher(self._signal, store.accepts, store.spare, commits["signal"], patient=False)
        self.closed = False
        self._metrics = store.metrics
        self._places = Budget(2 * _WAITING_BYTES_PER_OWNER, share=_WAITING_BYTES_PER_OWNER)
        self._feed = feed
        self._session_feed = session_feed
        self._slots = slots
        self._runner = runner
        self._pins = pins
        self._max_queued = max(settings.max_queued, 1)
        self._owner_limit = settings.max_queued_per_owner
        self._queued = 0
        """The last count, plus what was queued here since. It misses what other workers have queued meanwhile."""
        self._counted = False
        self._count_due = 0.0

    async def accept(
        self, request: Request, subscription: Subscription | None, credential: UserCredential | None
    ) -> PendingRequest:
        """Stores a request. If its invocation then exists, `subscription` follows it from the start.

        With a `credential`, an invocation that this request creates is pinned to this worker.
        """
        lane = (request.owner, request.session_id or request.id)
        size, done = len(request.input), self._future()
        place = self._take_place(request.owner, size)
        if credential is None:
            accepted = PendingRequest(lane, request.owner, size, done, request, subscription)
        else:
            pinned = self._pins.pin(request, credential)
            accepted = PendingPinnedRequest(
                lane, request.owner, size, done, pinned, subscription, pins=self._pins, pin=pinned.pin
            )
        self.requests.put(accepted)
        try:
            await accepted.done
        finally:
            place.release()
        request.input = accepted.request.input = ""  # the caller may go on waiting for days
        return accepted

    async def signal(self, signal: Signal) -> str:
        """Returns the verdict."""
        lane, size = (signal.owner, signal.invocation_id), len(signal.value)
        pending = PendingSignal(lane, signal.owner, size, self._future(), signal)
        place = self._take_place(signal.owner, size)
        self.signals.put(pending)
        try:
            await pending.done
        finally:
            place.release()
        return pending.verdict

    async def cancel(self, owner: str, key: int) -> None:
        cancellation = PendingCancellation(key, owner, 0, self._future(), key)
        self.cancellations.put(cancellation)
        await cancellation.done

    async def recount_if_due(self, functions: Functions) -> None:
        if time.monotonic() >= self._count_due:
            await self._recount(functions)

    async def _recount(self, functions: Functions) -> None:
        self._queued = await functions.count_queued(self._max_queued)
        self._counted = True
        self._count_due = time.monotonic() + self._queued / _ROWS_COUNTED_PER_SECOND

    def _take_place(self, owner: str, size: int) -> Hold:
        """The rest of a large request has a budget of its own."""
        place = Hold(self._places, owner)
        if not place.try_take(_BYTES_PER_REQUEST + min(size, SMALL_BYTES)):
            raise Overloaded
        return place

    def _future(self) -> asyncio.Future[None]:
        if self.closed:
            raise Unavailable("the server is shutting down")
        return asyncio.get_running_loop().create_future()

    async def _is_full(self, functions: Functions) -> bool:
        if self._queued >= self._max_queued and not self._counted:
            await self._recount(functions)  # the number may be too high, and a refusal needs a true count
        return self._queued >= self._max_queued

    async def _accept(self, functions: Functions, batch: list[PendingRequest]) -> None:
        full = await self._is_full(functions)
        with self._slots.offer(min(len(batch), self._slots.free)) as offer:
            requests, thorough = [item.request for item in batch], any(item.is_costly for item in batch)
            reply = await functions.accept_invocations(
                requests, offer, full, self._slots.idle, thorough, self._owner_limit
            )
            started = reply.started
            claims: dict[int, Claim] = {}
            for item, judgement in zip(batch, reply.receipts, strict=True):
                if judgement.verdict == "costly":  # a repeat, which has changed nothing yet
                    item.is_costly = True
                    self.requests.put(item)
                    continue
                item.verdict, item.key = judgement.verdict, judgement.key or 0
                if item.verdict in ("created", "existing"):
                    if started and item.key in started.keys and item.key not in claims:  # of copies, the first counts
                        claims[item.key] = started.claim(item.key, item.request)
                    item.started = item.key in claims
                    self._follow(item)
                elif item.verdict == "full":
                    self._count_due = 0
                item.succeed()
            self._runner.start(claims.values())
        self._metrics.count_finished("cancelled", reply.cancelled)

    def _follow(self, item: PendingRequest) -> None:
        if item.verdict == "created" and not item.started:
            self._queued += 1
            self._counted = False
        if item.request.session_id:
            self._session_feed.announce(item.owner, item.request.session_id)
        if item.subscription:
            self._feed.attach(item.subscription, item.key)
            if item.verdict == "existing":
                self._feed.check(item.key)

    async def _signal(self, functions: Functions, batch: list[PendingSignal]) -> None:
        verdicts = await functions.accept_signals([item.signal for item in batch])
        self._metrics.signals.add(verdicts.count("created"))
        for item, verdict in zip(batch, verdicts, strict=True):
            item.verdict = verdict
            item.succeed()

    async def _cancel(self, functions: Functions, batch: list[PendingCancellation]) -> None:
        self._metrics.count_finished("cancelled", await functions.cancel_invocations([item.key for item in batch]))
        for item in batch:
            self._runner.abandon_invocation(item.key)
            self._feed.check(item.key)
            item.succeed()

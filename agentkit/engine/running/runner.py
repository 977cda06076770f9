"""Starts the attempts that this worker claims, and stores how they end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from agentkit.engine.roster import Roster
from agentkit.engine.running import outcomes
from agentkit.engine.running.attempt import Attempt, Services
from agentkit.engine.running.pins import Pins
from agentkit.engine.running.slots import Slot, Slots
from agentkit.engine.running.step_threads import StepThreads
from agentkit.engine.running.stuck import StuckHandlers
from agentkit.engine.running.writer import Writer
from agentkit.engine.streams.feed import Feed
from agentkit.engine.waiting.post import Post
from agentkit.settings import Settings
from agentkit.store.batching import Batcher, Item
from agentkit.store.errors import Unavailable
from agentkit.store.functions import Functions
from agentkit.store.records import Claim, Ending, Event, Fence, Invocation, Outcome, StoredResult, Suspension
from agentkit.store.store import Store

Handler = Callable[[Any, Attempt], Awaitable[Any]]

_SECONDS_BETWEEN_ROUNDS = 1.0


@dataclass(slots=True)
class PendingEnding(Item):
    attempt: Attempt
    outcome: Outcome | Suspension | None
    on_failure: "Callable[[PendingEnding, Exception], None]"
    instead_of: "PendingEnding | None" = None
    """If this is the failure that says why another ending could not be stored, that other."""

    def fail(self, error: Exception) -> None:
        self.on_failure(self, error)


class Runner:
    def __init__(
        self,
        worker: str,
        settings: Settings,
        store: Store,
        feed: Feed,
        slots: Slots,
        pins: Pins,
        handler: Handler,
        roster: Roster,
        on_deadline: Callable[[], None],
        poll_seconds: Callable[[], float],
    ) -> None:
        self.attempts: dict[Fence, Attempt] = {}
        """Every attempt, from its start until its end is stored."""
        self.writer = Writer(store, feed, worker, self.abandon)
        self.post = Post(store, slots, self.start, self.abandon, poll_seconds)
        self.endings = Batcher(self._finish, store.finishes, store.spare, store.metrics.commits["finish"], patient=True)
        stuck = StuckHandlers(store.metrics.stuck)
        self.step_threads = StepThreads(settings.step_threads, stuck)
        self._services = Services(
            settings=settings,
            handler=handler,
            roster=roster,
            writer=self.writer,
            post=self.post,
            reads=store.reads,
            spare=store.spare,
            memory=store.memory,
            pins=pins,
            inputs=store.budgets.inputs,
            step_threads=self.step_threads,
            stuck=stuck,
            neighbours=lambda: len(self.attempts) - 1,
            on_end=self._end,
        )
        self._unstorable: dict[Fence, Exception] = {}
        self._metrics = store.metrics
        self._feed = feed
        self._slots = slots
        self._capped = roster.capped
        self._on_deadline = on_deadline
        self._latest: dict[int, Attempt] = {}
        self._timers: dict[Fence, asyncio.TimerHandle] = {}

    @property
    def failure(self) -> Exception | None:
        """Why some attempt's end cannot be stored, not even as a failure."""
        return next(iter(self._unstorable.values()), None)

    def start(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            if other := self._latest.get(claim.key):
                if other.claim.attempt >= claim.attempt:
                    continue
                other.abandon()
            attempt = Attempt(claim, Slot(self._slots), self._services)
            self.attempts[attempt.fence] = self._latest[claim.key] = attempt
            if claim.seconds_left is not None:
                # The timer fires a little late, so that the deadline has passed by the database's clock too.
                timer = asyncio.get_running_loop().call_later(claim.seconds_left + 0.005, self._on_deadline)
                self._timers[attempt.fence] = timer
            if claim.recovery_reason in self._metrics.takeovers and claim.last_suspended < claim.attempt - 1:
                self._metrics.takeovers[claim.recovery_reason].add()
            elif claim.attempt == 1:
                due_at = max(claim.created_at, claim.run_at or claim.created_at)
                self._metrics.waits.observe((claim.started_at - due_at).total_seconds())
            self._feed.publish(claim.key, [Event(claim.event_id, claim.attempt, "run.started", claim.started_event)])
        self._metrics.active.set(len(self.attempts))

    def abandon(self, fence: Fence) -> None:
        if attempt := self.attempts.get(fence):
            attempt.abandon()

    def abandon_invocation(self, key: int) -> None:
        if attempt := self._latest.get(key):
            attempt.abandon()

    def _end(
        self, attempt: Attempt, outcome: Outcome | Suspension | None, instead_of: PendingEnding | None = None
    ) -> None:
        claim, size = attempt.claim, len(outcome.result) if isinstance(outcome, Outcome) else 0
        self.endings.put(PendingEnding(claim.key, claim.owner, size, attempt, outcome, self._end_otherwise, instead_of))

    def _end_otherwise(self, pending: PendingEnding, error: Exception) -> None:
        """Stores the cause as a failure. If that fails too, the result was not at fault, and both are tried again."""
        attempt = pending.attempt
        if isinstance(error, Unavailable):  # the server is shutting down, and another will recover the invocation
            self._forget(attempt)
        elif pending.outcome and not pending.instead_of:
            message = f"The result was not stored: {error}"
            if attempt.fence not in self._unstorable:
                outcomes.log_refusal(attempt.claim, message)
            self._end(attempt, outcomes.of_refusal(message), instead_of=pending)
        else:
            self._unstorable[attempt.fence] = error
            asyncio.get_running_loop().call_later(
                _SECONDS_BETWEEN_ROUNDS, self.endings.put, pending.instead_of or pending
            )

    async def _finish(self, functions: Functions, batch: list[PendingEnding]) -> None:
        endings = [Ending(item.attempt.fence.key, item.attempt.fence.attempt, item.outcome) for item in batch]
        capped = sum(item.attempt.claim.agent in self._capped for item in batch)
        with self._slots.offer(sum(self._hands_on_its_slot(item.attempt) for item in batch)) as offer:
            reply = await functions.finish_attempts(endings, offer, capped)
            self.start(reply.claims)
        for stored in reply.finished:
            self._metrics.count_finished(stored.status)
        results = {(result.key, result.attempt): result for result in reply.finished}
        for item in batch:
            claim = item.attempt.claim
            self._forget(item.attempt)
            result = results.get((claim.key, claim.attempt))
            if isinstance(item.outcome, Suspension) and not result:
                self._note_suspension(item.outcome)
            elif result and isinstance(item.outcome, Outcome) and result.status == item.outcome.status:
                self._feed.publish_end(_as_finished(claim, item.outcome, result), result.event_opening)
            else:
                self._feed.check(claim.key)

    def _hands_on_its_slot(self, attempt: Attempt) -> bool:
        """To the next invocation of its session, or to the one that takes its place under a cap."""
        return (
            attempt.claim.session_id is not None or attempt.claim.agent in self._capped
        ) and not attempt.slot.is_lent

    def _note_suspension(self, suspension: Suspension) -> None:
        if suspension.retry_after is None:
            self._metrics.suspensions.add()
        else:
            self._metrics.retries.add()
            self.post.loop.wake()  # it may be due before the next poll

    def _forget(self, attempt: Attempt) -> None:
        if self.attempts.pop(attempt.fence, None):
            if self._latest.get(attempt.fence.key) is attempt:
                del self._latest[attempt.fence.key]
            if self._timers and (timer := self._timers.pop(attempt.fence, None)):
                timer.cancel()
            self._metrics.active.set(len(self.attempts))
            self._unstorable.pop(attempt.fence, None)
            attempt.hold.release()
            self._metrics.durations.observe(time.monotonic() - attempt.started_at)
            attempt.slot.lend()  # for good


def _as_finished(claim: Claim, outcome: Outcome, result: StoredResult) -> Invocation:
    """The invocation as the database now has it, which saves reading it back."""
    return Invocation(
        key=claim.key,
        id=claim.id,
        status=result.status,
        session_id=claim.session_id,
        attempt=claim.attempt,
        metadata=claim.metadata,
        created_at=claim.created_at,
        started_at=claim.started_at,
        finished_at=result.finished_at,
        last_event_id=result.event_id,
        http_status=outcome.http_status,
        parent_id=claim.parent_id,
        retry_of=claim.retry_of,
        agent=claim.agent or None,
        result=outcome.result,
    )

"""Commits what running attempts write: events and step results, in batches shared by all of them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from agentkit.engine.running.outbox import Outbox, PendingEvent
from agentkit.engine.streams.feed import Feed
from agentkit.errors import AttemptEnded
from agentkit.store.batching import Awaited, Batcher
from agentkit.store.functions import Functions
from agentkit.store.records import Append, Event, Fence, Step
from agentkit.store.store import Store


@dataclass(slots=True)
class PendingStep(Awaited):
    step: Step


class Writer:
    def __init__(self, store: Store, feed: Feed, worker: str, on_refused: Callable[[Fence], None]) -> None:
        commits = store.metrics.commits
        self.events = Batcher(self._append, store.appends, store.spare, commits["append"], patient=True)
        self.steps = Batcher(self._save, store.appends, store.spare, commits["step"], patient=True)
        self._feed = feed
        self._worker = worker
        self._on_refused = on_refused

    async def save_step(self, owner: str, step: Step) -> None:
        pending = PendingStep(step.key, owner, len(step.result), asyncio.get_running_loop().create_future(), step)
        self.steps.put(pending)
        await pending.done

    async def _append(self, functions: Functions, batch: list[PendingEvent]) -> None:
        runs: dict[Outbox, list[Event]] = {}
        for pending in batch:
            if not pending.outbox.failure:
                runs.setdefault(pending.outbox, []).append(pending.event)
        appends = [Append(outbox.fence.key, outbox.fence.attempt, events) for outbox, events in runs.items()]
        stored = await functions.append_events(appends, self._worker)
        for outbox, events in runs.items():
            if outbox.fence in stored:
                outbox.mark_committed(events)
                self._feed.publish(outbox.fence.key, events)
            else:
                self._on_refused(outbox.fence)

    async def _save(self, functions: Functions, batch: list[PendingStep]) -> None:
        stored = await functions.save_steps([pending.step for pending in batch])
        for pending in batch:
            fence = Fence(pending.step.key, pending.step.attempt)
            if fence in stored:
                pending.succeed()
            else:
                self._on_refused(fence)
                pending.fail(AttemptEnded(f"step {pending.step.name!r} was not stored: its attempt has ended"))

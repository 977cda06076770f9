"""Commits what running attempts write: events, changes to memory and step results, in batches shared by all of them."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass

from agentkit.engine.running.outbox import Outbox, PendingChange, PendingEvent, Write
from agentkit.engine.streams.feed import Feed
from agentkit.errors import AttemptEnded
from agentkit.store.batching import Awaited, Batcher
from agentkit.store.functions import Functions
from agentkit.store.records import Append, Event, Fence, NumberedChange, Step
from agentkit.store.store import Store


@dataclass(slots=True)
class PendingStep(Awaited):
    step: Step


class Writer:
    def __init__(self, store: Store, feed: Feed, worker: str, on_refused: Callable[[Fence], None]) -> None:
        commits = store.metrics.commits
        self.writes = Batcher(self._append, store.appends, store.spare, commits["append"], patient=True)
        self.steps = Batcher(self._save, store.appends, store.spare, commits["step"], patient=True)
        self._tokens = store.metrics.tokens
        self._feed = feed
        self._worker = worker
        self._on_refused = on_refused

    async def save_step(self, owner: str, step: Step) -> None:
        pending = PendingStep(step.key, owner, len(step.result), asyncio.get_running_loop().create_future(), step)
        self.steps.put(pending)
        await pending.done

    async def _append(self, functions: Functions, batch: list[Write]) -> None:
        runs: dict[Outbox, list[Write]] = {}
        for write in batch:
            if not write.outbox.failure:
                runs.setdefault(write.outbox, []).append(write)
        events = {
            outbox: [each.event for each in run if isinstance(each, PendingEvent)] for outbox, run in runs.items()
        }
        appends = [Append(outbox.fence.key, outbox.fence.attempt, run) for outbox, run in events.items() if run]
        changes = [each for run in runs.values() for each in run if isinstance(each, PendingChange)]
        if changes:
            stored = await self._append_with_changes(functions, appends, changes)
        else:
            stored = await functions.append_events(appends, self._worker)
        for outbox, run in runs.items():
            if outbox.fence not in stored:
                self._on_refused(outbox.fence)
                continue
            outbox.settle(run)
            if events[outbox]:
                self._feed.publish(outbox.fence.key, events[outbox])
                self._count_tokens(events[outbox])

    def _count_tokens(self, events: list[Event]) -> None:
        for event in events:
            if event.type == "usage":
                call = json.loads(event.data)
                for kind, counter in self._tokens.items():
                    # A handler may emit events of this type for purposes of its own.
                    if type(tokens := call.get(f"{kind}_tokens")) is int and 0 < tokens < 2**53:
                        counter.add(tokens)

    async def _append_with_changes(
        self, functions: Functions, appends: list[Append], changes: list[PendingChange]
    ) -> set[Fence]:
        numbered = [
            NumberedChange(
                each.outbox.fence.key, each.outbox.fence.attempt, each.number, each.change.receipt, each.change.encoded
            )
            for each in changes
        ]
        reply = await functions.store_writes(appends, numbered, self._worker)
        applied = (each for each in changes if each.outbox.fence in reply.changed)
        for pending, result in zip(applied, reply.results, strict=True):
            pending.result = result
            pending.outbox.has_offers = pending.outbox.fence.key in reply.offered
        return reply.appended | reply.changed

    async def _save(self, functions: Functions, batch: list[PendingStep]) -> None:
        stored = await functions.save_steps([pending.step for pending in batch])
        for pending in batch:
            fence = Fence(pending.step.key, pending.step.attempt)
            if fence in stored:
                pending.succeed()
            else:
                self._on_refused(fence)
                pending.fail(AttemptEnded(f"step {pending.step.name!r} was not stored: its attempt has ended"))

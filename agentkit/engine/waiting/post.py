"""The worker's part in waiting: it stores its attempts' journals, and wakes whatever is due, for all workers."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agentkit.engine.loops import Loop
from agentkit.engine.running.slots import Slots
from agentkit.engine.waiting.waits import Waits
from agentkit.errors import AttemptEnded
from agentkit.store.batching import MAX_ROWS, Awaited, Batcher
from agentkit.store.errors import Failed
from agentkit.store.functions import Functions
from agentkit.store.journals import LetterProgress, Update, UpdateReply
from agentkit.store.records import Claim, Fence
from agentkit.store.store import Store

_SHORTEST_PAUSE_SECONDS = 0.005
_BYTES_PER_ENTRY = 64


@dataclass(slots=True)
class PendingUpdate(Awaited):
    update: Update
    reply: UpdateReply | None = None


class Post:
    def __init__(
        self,
        store: Store,
        slots: Slots,
        start: Callable[[list[Claim]], None],
        on_refused: Callable[[Fence], None],
        interval: Callable[[], float],
    ) -> None:
        self.updates = Batcher(self._update, store.accepts, store.spare, store.metrics.commits["journal"], patient=True)
        self.loop = Loop(self._wake_due, lambda: max(min(interval(), self._seconds_left), _SHORTEST_PAUSE_SECONDS))
        self.poll = Loop(self._look_for_letters, interval)
        self.failure: Failed | None = None
        self.in_memory: dict[int, Waits] = {}
        self._store = store
        self._slots = slots
        self._start = start
        self._on_refused = on_refused
        self._seconds_left = float("inf")

    async def send(self, owner: str, update: Update) -> UpdateReply:
        size = sum(len(spawn.request.input) for spawn in update.spawns) + _BYTES_PER_ENTRY * len(update.entries)
        pending = PendingUpdate(update.key, owner, size, asyncio.get_running_loop().create_future(), update)
        self.updates.put(pending)
        await pending.done
        if pending.reply is None:
            self._on_refused(Fence(update.key, update.attempt))
            raise AttemptEnded("it was cancelled, timed out or was handed to another worker")
        return pending.reply

    def announce(self, keys: Iterable[int]) -> None:
        """These invocations have letters."""
        for key in keys:
            if waits := self.in_memory.get(key):
                waits.refresh()

    async def _update(self, functions: Functions, batch: list[PendingUpdate]) -> None:
        with self._slots.offer(min(sum(len(item.update.spawns) for item in batch), self._slots.free)) as offer:
            answer = await functions.update_journals([item.update for item in batch], offer)
            self._start(answer.claims)
        metrics = self._store.metrics
        for item, reply in zip(batch, answer.replies, strict=True):
            if reply:
                metrics.children.add(len(item.update.spawns) - len(reply.refusals))
                metrics.steered.add(reply.steered)
                metrics.count_finished("completed", reply.steered)
                metrics.count_finished("cancelled", reply.cancelled)
            item.reply = reply
            item.succeed()

    async def _wake_due(self) -> None:
        self._seconds_left = float("inf")
        try:
            seconds = await self._store.control.wake_waiting(MAX_ROWS)
        except Failed as error:
            self.failure = error
        else:
            self._seconds_left, self.failure = float("inf") if seconds is None else seconds, None

    async def _look_for_letters(self) -> None:
        """Backs up the hints, for waits that are in memory."""
        known = [LetterProgress(key, len(w.journal.letters)) for key, w in self.in_memory.items() if w.is_listening]
        if known:
            self.announce(await self._store.reads.read_letter_progress(known))

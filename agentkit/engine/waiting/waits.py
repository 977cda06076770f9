"""One attempt's waits: ends them in an order that a replay repeats, and suspends the attempt if they last."""

import asyncio
import math
import time
from typing import TYPE_CHECKING

from agentkit.engine.waiting.journal import Journal, settle
from agentkit.engine.waiting.judging import Judge, Wait
from agentkit.engine.waiting.parking import is_parked
from agentkit.errors import AttemptEnded
from agentkit.store.journals import Letter, Spawn, Taking
from agentkit.store.records import Json, Suspension

if TYPE_CHECKING:
    from agentkit.engine.running.attempt import Attempt

SECONDS_IN_MEMORY = 0.5
"""How long nothing must happen before an attempt is suspended."""
_NEARLY_DUE_SECONDS = 1.0
_SECONDS_IN_A_TEST = 0.01
_SECONDS_AHEAD_OF_CHILDREN = 1.0
_SECONDS_TO_CATCH_UP = 5.0
_SECONDS_BETWEEN_ASKING = 0.1
# Enough turns of the event loop for the end of a wait to pass through tasks and groups, up to whoever acts on it.
_TURNS_TO_REACT = 12


class Waits:
    """One task does all of it, so the journal has one writer, and a suspension meets nothing half done."""

    def __init__(self, attempt: "Attempt", journal: Journal) -> None:
        self.journal = journal
        self._attempt = attempt
        self._seconds_in_memory = _SECONDS_IN_A_TEST if attempt.suspends_at_once else SECONDS_IN_MEMORY
        self._nearly_due_seconds = _SECONDS_IN_A_TEST if attempt.suspends_at_once else _NEARLY_DUE_SECONDS
        self._judge = Judge(journal, attempt.claim.attempt)
        self._pending: dict[asyncio.Future[None], Wait] = {}
        self._changed = asyncio.Event()
        self._is_capped = attempt.claim.agent in attempt.roster.capped
        self._is_unwinding = False
        self._has_place = asyncio.Event()
        self._has_place.set()
        self._active_at = self._updated_at = time.monotonic()
        self._kept_slot_since = self._active_at
        """When it last spawned a child, heard of one's end, or got its slot back."""
        self._failure: Exception | None = None
        self._task: asyncio.Task[None] | None = asyncio.create_task(self._run())

    async def until_ended(self, wait: Wait) -> Letter | None:
        """Returns the letter that ended it, whose text is now the wait's `value`, or None if time did."""
        self._note_activity()
        self._pending[wait.done] = wait
        self._judge.add(wait)
        try:
            await wait.done
        except asyncio.CancelledError:
            if not self._failure:
                self._judge.withdraw(wait)
                self._forget(wait)
                if not (self._pending or self._has_place.is_set()):
                    self._is_unwinding = True  # the handler may catch this and go on, as after `asyncio.wait_for`
                    await self._has_place.wait()
            raise
        finally:
            self._forget(wait)
        return self.journal.letters[wait.entry.letter - 1] if wait.entry.letter else None

    async def spawn(self, spawn: Spawn) -> None:
        self._note_activity()
        self._kept_slot_since = self._active_at
        await self.journal.spawn(spawn)

    async def take(self, taking: Taking) -> list[Letter]:
        """Takes steering, or finds what an earlier attempt took under this id."""
        self._note_activity()
        if not (taking.entry.id in self.journal.entries and self.journal.has_all_letters):
            await self.journal.take(taking)
        return self.journal.by_topic.get(taking.entry.id, [])

    async def value_of(self, letter: Letter) -> Json:
        """The text is not kept once it has been read."""
        value, letter.value = letter.value, None
        key = self._attempt.claim.key
        return value or await self._attempt.read(lambda reads: reads.read_letter(key, letter.number)) or "null"

    def refresh(self) -> None:
        """There may be a new letter."""
        self.journal.may_be_stale = True
        self._changed.set()

    @property
    def is_listening(self) -> bool:
        return any(wait.topic for wait in self._pending.values())

    @property
    def is_resting(self) -> bool:
        """Whether the wait lasts in memory, and the handler has nothing to do until a letter comes or time passes."""
        is_undecided = not any(wait.entry.round for wait in self._pending.values())
        return self._attempt.slot.is_lent and is_undecided and self._is_parked()

    def bring_forward(self, seconds: float) -> None:
        """Follows a test that has made the stored waits due that much sooner."""
        for entry in self.journal.entries.values():
            if entry.until is not None and not entry.round:
                entry.until -= seconds
        if self.journal.shown:
            self.journal.shown = [wait.describe() for wait in self._pending.values()]
        self.refresh()

    def close(self) -> None:
        """The handler has been told to stop, or has returned. Tasks that it has left behind stop waiting."""
        self._failure = self._failure or AttemptEnded("this attempt has ended, and can wait no more")
        if self._task:
            self._task.cancel()
            self._task = None  # its traceback will refer back to this object
        self._has_place.set()
        self.journal.fail(self._failure)
        for done in list(self._pending):
            done.cancel()

    def _forget(self, wait: Wait) -> None:
        self._pending.pop(wait.done, None)
        self._changed.set()

    def _note_activity(self) -> None:
        self._attempt.keep_unwinding()
        if self._failure:
            raise AttemptEnded(str(self._failure))
        self._active_at = time.monotonic()
        self._changed.set()

    async def _run(self) -> None:
        try:
            # Waits that were called side by side have queued for the journal, and are judged only once all are here.
            async with self._attempt.opening_waits:
                pass
            while True:
                self._changed.clear()
                await self._act()
        except Exception as error:
            self._attempt.outbox.fail(error)
            self._failure = AttemptEnded(f"this attempt can wait no more: {error}")
            self._has_place.set()
            self.journal.fail(self._failure)
            for done in self._pending:
                settle(done, self._failure)

    async def _act(self) -> None:
        is_held_back = False
        if self.journal.has_all_letters:
            ended = self._judge.next_ended()
            endings = [] if ended else self._judge.find_endings()
            if ended or endings:
                is_news = not ended or ended.attempt > self._attempt.claim.last_suspended
                if self._has_caught_up(ended.round or 0 if ended else math.inf, is_news):
                    return await self._end_round(endings)
                is_held_back = True
        if self.journal.needs_update or (not is_held_back and self._seconds_until_due() <= 0):
            return await self._update()
        if (not self._pending or self._is_unwinding) and self._attempt.slot.is_lent:
            return await self._go_on()
        quiet = time.monotonic() - self._active_at
        if is_held_back:
            return await self._pause(min(max(quiet, 0.001), 0.05))
        if self._pending and quiet >= self._seconds_in_memory:
            await self._stand_aside()
        if self._may_hold_up_children():
            self._lend_slot()
        pause = self._seconds_in_memory - quiet if quiet < self._seconds_in_memory else min(quiet, 5)
        return await self._pause(min(pause, self._seconds_until_due()) if self._pending else None)

    def _has_caught_up(self, round: float, is_news: bool) -> bool:
        """A replay must get to where earlier attempts were, before it hears of what happened after that."""
        echoes = self._attempt.echoes
        if self._judge.expects_before(round) or (is_news and echoes):
            if not (self._is_parked() or time.monotonic() > self._active_at + _SECONDS_TO_CATCH_UP):
                return False
            self._judge.stop_expecting_before(round)
        if is_news:
            self._attempt.echoes = None
        return True

    async def _end_round(self, endings: list[tuple[Wait, Letter | None]]) -> None:
        if endings:
            self._judge.end(endings)
            wait, letter = endings[0]
            # A lone wait would end the same way again, unless it has timed out. Then its entry can follow later.
            if len(self._pending) > 1 or wait.entry.is_nested or (wait.kind == "signal" and not letter):
                await self._update()
        await self._go_on()
        ended = self._judge.pop_round() if self._judge.next_ended() else []
        await self._read_values(ended)
        self._active_at = time.monotonic()
        for wait in ended:
            self._pending.pop(wait.done, None)
            settle(wait.done)
            if wait.kind == "child":
                self._kept_slot_since = self._active_at
        for _ in range(_TURNS_TO_REACT):
            await asyncio.sleep(0)
            if len(self._pending) == len(ended) == 1 and next(iter(self._pending.values())).task is ended[0].task:
                break  # it has reacted, and gone on to its next wait

    async def _read_values(self, ended: list[Wait]) -> None:
        """A wait that read its own large value after it had ended could be overtaken, or cancelled and lose it."""
        for wait in ended:
            if wait.entry.letter:
                wait.value = await self.value_of(self.journal.letters[wait.entry.letter - 1])

    async def _update(self) -> None:
        letters = len(self.journal.letters)
        await self.journal.update()
        self._updated_at = time.monotonic()
        if len(self.journal.letters) > letters:  # more may be on their way
            self._active_at = self._updated_at

    async def _stand_aside(self) -> None:
        """Suspends the attempt if that cuts no work short. Otherwise it may still do without its slot."""
        attempt, is_idle = self._attempt, self._is_parked()
        if is_idle:  # a task that has just ended may not have woken those that wait for it
            for _ in range(_TURNS_TO_REACT):
                await asyncio.sleep(0)
            is_idle = self._is_parked()
        if self._changed.is_set() or (is_idle and self._seconds_until_due() < self._nearly_due_seconds):
            return
        waits = list(self._pending.values())
        if is_idle and attempt.can_suspend:
            topics = list({wait.topic for wait in waits if wait.topic})
            attempt.suspend(Suspension([wait.describe() for wait in waits], topics, len(self.journal.letters)))
        elif is_idle or self._awaits_a_child():
            self._lend_slot()

    def _may_hold_up_children(self) -> bool:
        """A parent that ticks or polls beside its children is never quiet, and they may need its slot."""
        return time.monotonic() > self._kept_slot_since + _SECONDS_AHEAD_OF_CHILDREN and self._awaits_a_child()

    def _awaits_a_child(self) -> bool:
        return any(wait.kind == "child" for wait in self._pending.values())

    def _lend_slot(self) -> None:
        if not (self._attempt.slot.is_lent or self._failure):
            self._attempt.slot.lend()
            if self._is_capped:
                self._has_place.clear()
            self.journal.shown = [wait.describe() for wait in self._pending.values()]
            self.refresh()

    async def _go_on(self) -> None:
        if self._attempt.slot.is_lent:
            if self._is_capped:
                await self._take_place_back()  # first, or it would keep a slot from other agents meanwhile
            await self._attempt.slot.take_back()
            self._has_place.set()
            self._is_unwinding = False
            self.journal.shown = None
            self._kept_slot_since = time.monotonic()
            self.refresh()

    async def _take_place_back(self) -> None:
        self.journal.shown = None
        await self._update()
        while not self.journal.has_place:
            await asyncio.sleep(_SECONDS_BETWEEN_ASKING)
            await self._update()

    def _is_parked(self) -> bool:
        return is_parked(self._attempt.task, self._pending, self._attempt.stand_ins)

    def _seconds_until_due(self) -> float:
        return self._judge.earliest_due() - self.journal.now - (time.monotonic() - self._updated_at)

    async def _pause(self, seconds: float | None) -> None:
        if seconds is None:
            await self._changed.wait()
            return
        timer = asyncio.get_running_loop().call_later(max(seconds, 0.001), self._changed.set)
        try:
            await self._changed.wait()
        finally:
            timer.cancel()

"""Decides which of a handler's waits end next: as the journal has it, or else by its letters and its clock."""

import asyncio
import heapq
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import count
from typing import Literal

from agentkit.engine.waiting.journal import Journal
from agentkit.store.journals import Entry, Letter
from agentkit.store.records import Json, WaitingFor

_Line = tuple[str | None, bool]
"""Waits that would take the same letters stand in one line, and are served in order."""


@dataclass(slots=True, eq=False)
class Wait:
    kind: Literal["sleep", "signal", "child"]
    name: str
    entry: Entry
    topic: str | None  # of the letter that would end it
    needs_operator: bool = False  # as that letter's sender
    done: asyncio.Future[None] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    task: object = field(default_factory=asyncio.current_task)
    value: Json = "null"  # of the letter that ended it

    def describe(self) -> WaitingFor:
        until = None if self.entry.until is None else datetime.fromtimestamp(self.entry.until, timezone.utc)
        shown = WaitingFor(self.kind, self.name, until)
        if self.needs_operator:
            shown.sender = "operator"
        return shown

    @property
    def line(self) -> _Line:
        return self.topic, self.needs_operator


class Judge:
    """Waits end in numbered rounds. Each sleep and signal has a round to itself, so that a race has one winner."""

    def __init__(self, journal: Journal, attempt: int) -> None:
        self._journal = journal
        self._attempt = attempt
        self._open: dict[Wait, None] = {}
        self._ended: list[tuple[int, tuple[int, int], Wait]] = []  # a heap of those that the handler is yet to hear of
        self._order = count()
        ended = sorted((each for each in journal.entries.values() if each.round), key=lambda each: each.round or 0)
        self._rounds = count((ended[-1].round or 0) + 1 if ended else 1)
        self._taken = {each.letter for each in ended}
        self._expected = deque(each for each in ended if not each.is_nested)
        self._asked: set[str] = set()
        self._first_untaken: dict[_Line, int] = {}

    def add(self, wait: Wait) -> None:
        self._asked.add(wait.entry.id)
        if wait.entry.round:
            place = (wait.entry.letter or 0, next(self._order))  # a replay may call a round's waits in another order
            heapq.heappush(self._ended, (wait.entry.round, place, wait))
        else:
            self._open[wait] = None

    def withdraw(self, wait: Wait) -> None:
        """It was cancelled. If it had got a signal, that is left for the next."""
        self._open.pop(wait, None)
        if wait.kind == "signal" and wait.entry.letter:
            self._taken.discard(wait.entry.letter)
            self._first_untaken.clear()
            wait.entry.round = wait.entry.letter = None
            self._journal.write(wait.entry)

    def next_ended(self) -> Entry | None:
        """Of the earliest round that has been decided, and that the handler waits for."""
        while self._ended and self._ended[0][2].done.done():
            heapq.heappop(self._ended)
        return self._ended[0][2].entry if self._ended else None

    def pop_round(self) -> list[Wait]:
        round, waits = self._ended[0][0], []
        while self._ended and self._ended[0][0] == round:
            waits.append(heapq.heappop(self._ended)[2])
        return waits

    def expects_before(self, round: float) -> bool:
        """Whether a wait of an earlier round has yet to be called again."""
        while self._expected and self._expected[0].id in self._asked:
            self._expected.popleft()
        return bool(self._expected) and (self._expected[0].round or 0) < round

    def stop_expecting_before(self, round: float) -> None:
        while self.expects_before(round):
            self._expected.popleft()

    def earliest_due(self) -> float:
        return min((wait.entry.until for wait in self._open if wait.entry.until is not None), default=math.inf)

    def find_endings(self) -> list[tuple[Wait, Letter | None]]:
        """The next round, of one wait, or of the children that ended before any other did."""
        found = sorted(self._endings(), key=lambda ending: ending[0])
        others = next((index for index, (_, wait, _) in enumerate(found) if wait.kind != "child"), len(found))
        return [(wait, letter) for _, wait, letter in found[: max(others, 1)]]

    def end(self, endings: list[tuple[Wait, Letter | None]]) -> None:
        round = next(self._rounds)
        for wait, letter in endings:
            entry = wait.entry
            entry.round, entry.letter, entry.attempt = round, letter.number if letter else None, self._attempt
            self._taken.add(entry.letter)
            self._journal.write(entry)
            del self._open[wait]
            self.add(wait)

    def _endings(self) -> Iterator[tuple[float, Wait, Letter | None]]:
        journal = self._journal
        # A letter proves that its time has come. But only an update shows that no other came before some time.
        heard_until = journal.now if journal.has_all_letters else 0
        past = max(heard_until, journal.letters[-1].sent_at if journal.letters else 0)
        served: set[_Line] = set()
        for wait in self._open:
            if wait.done.done():
                continue
            until = math.inf if wait.entry.until is None else wait.entry.until
            letter = None if wait.line in served else self._letter_for(wait)
            if letter and letter.sent_at <= until:
                if wait.kind == "signal":
                    served.add(wait.line)
                yield letter.sent_at, wait, letter
            elif until <= (past if wait.kind == "sleep" else heard_until) and wait.line not in served:
                yield until, wait, None

    def _letter_for(self, wait: Wait) -> Letter | None:
        filed = self._journal.by_operator if wait.needs_operator else self._journal.by_topic
        if wait.topic is None or not (letters := filed.get(wait.topic)):
            return None
        if wait.kind == "child":
            return letters[0]
        index = self._first_untaken.get(wait.line, 0)
        while index < len(letters) and letters[index].number in self._taken:
            index += 1
        self._first_untaken[wait.line] = index
        return letters[index] if index < len(letters) else None

"""Counts the capped agent's attempts that held a place at each moment, in all and for each owner."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .records import CAPPED, MAX_ACTIVE, MAX_ACTIVE_PER_OWNER, Note, Records, StoredAttempt, Violation


@dataclass(frozen=True)
class Place:
    """A time in which an attempt is known to have counted towards the caps, in seconds since the epoch."""

    holder: str
    owner: str
    start: float
    end: float


def check_caps(records: Records) -> Iterator[Violation]:
    places = places_of(records)
    for crowd in crowds(places):
        if len(crowd) > MAX_ACTIVE:
            yield Violation("cap", CAPPED, _describe(crowd))
    for owner in sorted({place.owner for place in places}):
        for crowd in crowds(place for place in places if place.owner == owner):
            if len(crowd) > MAX_ACTIVE_PER_OWNER:
                yield Violation("owner's cap", owner, _describe(crowd))
    for sample in records.samples:
        if sample.active > MAX_ACTIVE:
            yield Violation("cap", CAPPED, f"the view agents counted {sample.active} at {sample.at}")


def places_of(records: Records) -> list[Place]:
    sleeps: dict[tuple[str, int], list[Note]] = defaultdict(list)
    for note in records.notes:
        if note.did in ("asleep", "awake"):
            sleeps[note.invocation_id, note.attempt].append(note)
    return [
        Place(f"{stored.id} attempt {attempt.attempt}", stored.owner, start, end)
        for stored in records.stored
        if stored.agent == CAPPED
        for attempt in stored.attempts
        for start, end in _times_awake(attempt, sleeps[stored.id, attempt.attempt])
    ]


def crowds(places: Iterable[Place]) -> Iterator[list[Place]]:
    """Each time that a place is taken, all that are held then."""
    held: list[Place] = []
    for place in sorted(places, key=lambda each: each.start):
        held = [*(each for each in held if each.end > place.start), place]
        yield held


def _times_awake(attempt: StoredAttempt, sleeps: list[Note]) -> list[tuple[float, float]]:
    """A sleep gives its place up some time after it is noted, and must have one again before it returns."""
    end = attempt.finished_at.timestamp() if attempt.finished_at else math.inf
    # The notes alternate. A last sleep with no waking leaves `end` without a partner, and so uncounted.
    edges = [attempt.started_at.timestamp(), *(json.loads(str(note.value))[1] for note in sleeps), end]
    times = [(start, min(stop, end)) for start, stop in zip(edges[::2], edges[1::2], strict=False)]
    return [(start, stop) for start, stop in times if start < stop]


def _describe(crowd: list[Place]) -> str:
    return f"{len(crowd)} ran at once at {crowd[-1].start:.3f}: {', '.join(place.holder for place in crowd)}"

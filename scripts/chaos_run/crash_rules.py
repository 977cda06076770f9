"""Only a poison may end a process, it must be given up on, and nothing is given up on for another's crashes."""

from collections.abc import Iterator
from datetime import timedelta

from .records import MAX_CRASHES, POISON_EXIT_CODE, Records, Stored, StoredAttempt, Violation

ONE_RELEASE = timedelta(seconds=1)
"""The attempts of one crash end within this of each other. Two crashes of one worker are `stale_after` apart."""


def check_crashes(records: Records) -> Iterator[Violation]:
    poisons = {call.id for call in records.calls if call.input["poison"]}
    poisoned = {note.value for note in records.notes if note.did == "exit" and note.invocation_id in poisons}
    for death in records.deaths:
        if death.pid not in poisoned or death.exit_code != POISON_EXIT_CODE:
            yield Violation("process", death.replica, f"process {death.pid} exited unasked, with {death.exit_code}")
    for stored in records.stored:
        if stored.crashed_too_often:
            if (alone := _crashes_alone(stored, records.stored)) < MAX_CRASHES:
                yield Violation("blame", stored.id, f"it failed for {MAX_CRASHES} crashes alone, but had {alone}")
        elif stored.id in poisons:
            yield Violation("poison", stored.id, f"it is {stored.outcome} after {stored.attempt} attempts")


def _crashes_alone(stored: Stored, everything: list[Stored]) -> int:
    others = [attempt for each in everything if each is not stored for attempt in each.attempts]
    crashes = [attempt for attempt in stored.attempts if attempt.outcome == "crashed"]
    return sum(not any(_was_beside(crash, other) for other in others) for crash in crashes)


def _was_beside(crash: StoredAttempt, other: StoredAttempt) -> bool:
    """Whether the worker still had `other` when it was found dead."""
    if other.worker != crash.worker or crash.finished_at is None or other.started_at > crash.finished_at:
        return False
    margin = ONE_RELEASE if other.outcome == "crashed" else timedelta()
    return other.finished_at is None or other.finished_at >= crash.finished_at - margin

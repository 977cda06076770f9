"""Compares the transcripts and memories with what handlers were told, and with when their attempts ran."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from .records import ITEMS_PER_APPEND, Note, Records, Stored, StoredWrite, Violation


def check_memory(records: Records) -> Iterator[Violation]:
    stored = {each.id: each for each in records.stored}
    for did, writes, parts in (("append", records.items, ITEMS_PER_APPEND), ("add", records.memories, 1)):
        yield from _stored_once(did, writes, parts, records.notes)
        yield from _written_while_active(did, writes, stored)
    transcripts: dict[str, list[StoredWrite]] = defaultdict(list)
    for item in records.items:
        transcripts[item.place].append(item)
    for items in transcripts.values():
        yield from _in_order(items, stored)


def _stored_once(did: str, writes: list[StoredWrite], parts: int, notes: list[Note]) -> Iterator[Violation]:
    """A write that was not acknowledged may be missing, but only as a whole."""
    copies = Counter((write.invocation_id, write.attempt, write.round, write.part) for write in writes)
    acknowledged = {(note.invocation_id, note.attempt, int(note.value or 0)) for note in notes if note.did == did}
    for id, attempt, round in sorted(acknowledged | {key[:3] for key in copies}):
        counts = [copies[id, attempt, round, part] for part in range(parts)]
        if counts != [1] * parts:
            kind = "doubled memory" if max(counts) > 1 else "lost memory"
            yield Violation(kind, id, f"the parts of {did} {round} by attempt {attempt} are stored {counts} times")


def _written_while_active(did: str, writes: list[StoredWrite], stored: dict[str, Stored]) -> Iterator[Violation]:
    for write in writes:
        id, what = write.invocation_id, f"{did} {write.round} by attempt {write.attempt}"
        attempts = stored[id].attempts if id in stored else []
        attempt = next((each for each in attempts if each.attempt == write.attempt), None)
        if attempt is None:
            yield Violation("stray memory", id, f"{what} is stored, but that attempt is not")
        elif write.place != ((did == "append" and stored[id].session_id) or id):
            yield Violation("stray memory", id, f"{what} is stored under {write.place!r}")
        elif attempt.finished_at and write.created_at > attempt.finished_at:
            yield Violation("superseded memory", id, f"{what} came {write.created_at - attempt.finished_at} too late")


def _in_order(items: list[StoredWrite], stored: dict[str, Stored]) -> Iterator[Violation]:
    for earlier, later in pairwise(items):
        id = later.invocation_id
        if earlier.invocation_id != id:
            starts = [stored[each].started_at if each in stored else None for each in (earlier.invocation_id, id)]
            if starts[0] and starts[1] and starts[0] > starts[1]:
                yield Violation(
                    "transcript order", later.place, f"{id} ran before {earlier.invocation_id}, but follows"
                )
        elif earlier.attempt > later.attempt:
            yield Violation("superseded memory", id, f"attempt {later.attempt} wrote after attempt {earlier.attempt}")
        elif earlier.attempt == later.attempt and (earlier.round, earlier.part) > (later.round, later.part):
            yield Violation("transcript order", later.place, f"the items of {id} are not in the order written")

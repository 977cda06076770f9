"""A short chaos run breaks no guarantee, and its checker would have noticed."""

from dataclasses import replace
from datetime import datetime, timedelta

import psycopg
import pytest

from scripts.chaos_run import checker, database
from scripts.chaos_run.records import (
    POISON_EXIT_CODE,
    Call,
    Death,
    Note,
    Outcome,
    Records,
    Stored,
    StoredAttempt,
    StoredEvent,
    StoredStep,
    StoredWrite,
)
from scripts.chaos_run.run import run
from tests.support.calls import HANG, Event, submit
from tests.support.postgres import connect
from tests.support.waiting import wait_until


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_short_run_under_faults_breaks_no_guarantee(tmp_path):
    report = run(tmp_path, seed=1, seconds=1)

    assert report.violations == []
    assert {"SIGKILL", "SIGSTOP", "SIGTERM", "Postgres crash", "connections cut"} <= set(report.faults)
    assert {"poison", "read-only spell", "timeout spell", "pooler killed"} <= set(report.faults)
    assert report.records.items
    assert report.records.memories
    assert any(each.attempt > 1 and each.status == "completed" for each in report.records.stored)
    assert any(call.reconnections for call in report.records.calls)


def test_removing_the_fence_fits_todays_sql_and_fails_loudly_where_it_does_not(database_url):
    database.remove_fencing(database_url)

    with pytest.raises(LookupError, match="append_events"):
        database.remove_fencing(database_url)


def test_without_the_fence_memory_takes_a_write_from_any_attempt(database_url, serve):
    submit(serve(), HANG)
    as_a_stranger = "select require_attempt(key, 99) from _queue"
    with connect(database_url) as db:
        wait_until(lambda: db.execute("select from invocations where status = 'active'").rowcount)
        with pytest.raises(psycopg.Error, match="no longer the active one"):
            db.execute(as_a_stranger)

        database.remove_fencing(database_url)

        assert db.execute(as_a_stranger).rowcount == 1


def at(second):
    return datetime(2030, 1, 1) + timedelta(seconds=second)


def recovered_turn(id, start):
    """Attempt 1 stores a step and an event, and crashes. Attempt 2 reuses the step, emits twice and completes.

    Each also appends to the transcript and adds a memory.
    """
    step = {"attempt": 1, "nonce": "n"}
    input, output = {"fails": False, "poison": False}, {"attempt": 2, "emitted": 2, "steps": {"s": step}}
    stream = [
        (1, {"type": "run.started", "attempt": 1}),
        (1, {"type": "tick", "attempt": 1, "n": 0}),
        (2, {"type": "run.started", "attempt": 2}),
        (2, {"type": "tick", "attempt": 2, "n": 0}),
        (2, {"type": "tick", "attempt": 2, "n": 1}),
        (2, {"type": "run.completed", "output": output}),
    ]
    stored = Stored(id, "session", "completed", 2, input, output, None, at(start + 1), at(start + 6))
    stored.events = [StoredEvent(n, by, data["type"], data, at(start + n)) for n, (by, data) in enumerate(stream, 1)]
    stored.attempts = [
        StoredAttempt(1, "crashed", at(start + 1), at(start + 2.5), f"first of {id}"),
        StoredAttempt(2, "completed", at(start + 3), at(start + 6), f"second of {id}"),
    ]
    stored.steps = [StoredStep("s", 1, step, at(start + 1.5))]
    call = Call(id, input, "session", sent_at=start + 0.1, acknowledged_at=start + 0.2, sends=1)
    call.outcomes = [stored.outcome]
    call.events = [Event(event.id, event.type, dict(event.data)) for event in stored.events]
    notes = [Note(id, 1, "start"), Note(id, 1, "step", "s"), Note(id, 1, "emit", 2), Note(id, 2, "start")]
    notes += [Note(id, attempt, did, 0) for attempt in (1, 2) for did in ("append", "add")]
    items = [StoredWrite("session", at(start + 2 * n), id, n, 0, part) for n in (1, 2) for part in (0, 1)]
    memories = [StoredWrite(id, at(start + 2 * n), id, n, 0) for n in (1, 2)]
    return Records([call], notes, [stored], items, memories)


def poisoned_turn(id, start):
    """Two attempts each end their process, which runs nothing else."""
    input, error = {"fails": False, "poison": True}, {"code": "TOO_MANY_CRASHES"}
    stored = Stored(id, None, "failed", 2, input, None, error, at(start + 3), at(start + 9))
    stream = [{"type": "run.started", "attempt": n} for n in (1, 2)] + [{"type": "run.failed", "error": error}]
    stored.events = [StoredEvent(n, min(n, 2), e["type"], e, at(start + 3 * n)) for n, e in enumerate(stream, 1)]
    stored.attempts = [StoredAttempt(n, "crashed", at(start + 3 * n), at(start + 3 * n + 2), f"w{n}") for n in (1, 2)]
    notes = [Note(id, n, "exit", 100 + n) for n in (1, 2)]
    deaths = [Death("replica", 100 + n, POISON_EXIT_CODE) for n in (1, 2)]
    return Records([Call(id, input, sends=1)], notes, [stored], deaths=deaths)


@pytest.fixture
def records():
    turns = [recovered_turn("a", 0), recovered_turn("b", 10), poisoned_turn("p", 20)]
    return Records(**{name: [each for turn in turns for each in vars(turn)[name]] for name in vars(turns[0])})


def change(record, **fields):
    vars(record).update(fields)


def end_as(stored, status, error=None):
    change(stored, status=status, output=None, error=error)


def swap(items, one, other):
    items[one], items[other] = items[other], items[one]


def run_beside_poison(attempt, until):
    """Moves it to the worker of the poison's first attempt, which ran from 23 to 25."""
    change(attempt, worker="w1", finished_at=at(until))


# Each is given the records, and the call and the stored invocation of the session's first turn.
FORGERIES = [
    ("lost", "not stored", lambda r, c, s: r.stored.remove(s)),
    ("phantom", "2 times", lambda r, c, s: r.stored.append(s)),
    ("phantom", "nobody sent", lambda r, c, s: r.calls.remove(c)),
    ("phantom", "refused", lambda r, c, s: change(c, refused=True)),
    ("reply", "got 404", lambda r, c, s: c.surprises.append("got 404")),
    ("request", "input", lambda r, c, s: change(s, input="another")),
    ("ending", "still active", lambda r, c, s: end_as(s, "active")),
    ("ending", "attempts are", lambda r, c, s: change(s.attempts[0], outcome="completed")),
    ("ending", "last attempt", lambda r, c, s: change(s.attempts[1], outcome="crashed")),
    ("outcome", "cancelled", lambda r, c, s: c.outcomes.append(Outcome("cancelled"))),
    ("outcome", "another", lambda r, c, s: c.outcomes.append(Outcome("completed", "another"))),
    ("cause", "cancelled", lambda r, c, s: end_as(s, "cancelled")),
    ("cause", "TIMEOUT", lambda r, c, s: end_as(s, "failed", {"code": "TIMEOUT"})),
    ("cause", "HANDLER_ERROR", lambda r, c, s: end_as(s, "failed", {"code": "HANDLER_ERROR"})),
    ("attempt", "started 2 times", lambda r, c, s: r.notes.append(Note("a", 2, "start"))),
    ("attempt", "stored 0 times", lambda r, c, s: r.notes.append(Note("a", 3, "start"))),
    ("attempt", "attempts [2]", lambda r, c, s: s.attempts.pop(0)),
    ("seen event", "'n': 9", lambda r, c, s: c.events[1].data.update(n=9)),
    ("seen event", "None is stored", lambda r, c, s: c.events.append(Event(7, "tick", {}))),
    ("emitted event", "was told", lambda r, c, s: r.notes.append(Note("a", 1, "emit", 4))),
    ("emitted event", "missing", lambda r, c, s: s.events.pop(4)),
    ("emitted event", "repeated", lambda r, c, s: s.events[4].data.update(n=0)),
    ("gap", "stored", lambda r, c, s: change(s.events[-1], id=7)),
    ("gap", "seen", lambda r, c, s: c.events.pop(2)),
    ("gap", "seen", lambda r, c, s: c.events.insert(2, c.events[1])),
    ("final event", "are []", lambda r, c, s: s.events.pop()),
    ("final event", "are [6, 7]", lambda r, c, s: s.events.append(replace(s.events[-1], id=7))),
    ("final event", "of 7 events", lambda r, c, s: s.events.append(replace(s.events[-2], id=7))),
    ("final event", "another", lambda r, c, s: s.events[-1].data.update(output="another")),
    ("superseded write", "event 5 during", lambda r, c, s: s.events[4].data.update(attempt=1)),
    ("superseded write", "event 2 0:00", lambda r, c, s: change(s.events[1], created_at=at(2.7))),
    ("superseded write", "wrote 's'", lambda r, c, s: change(s.steps[0], created_at=at(4))),
    ("superseded write", "output", lambda r, c, s: s.output.update(attempt=1)),
    ("superseded write", "error", lambda r, c, s: end_as(s, "failed", {"code": "PLANNED", "message": "attempt 1"})),
    ("step", "ran it again", lambda r, c, s: r.notes.append(Note("a", 2, "step", "s"))),
    ("step", "not the stored", lambda r, c, s: change(s.steps[0], result={"attempt": 1, "nonce": "another"})),
    ("session overlap", "b started before a", lambda r, c, s: change(s, finished_at=at(12))),
    ("session order", "b was acknowledged before a", lambda r, c, s: change(c, sent_at=10.3, acknowledged_at=10.4)),
    ("process", "process 7 exited", lambda r, c, s: r.deaths.append(Death("replica", 7, POISON_EXIT_CODE))),
    ("process", "with 1", lambda r, c, s: r.deaths.append(Death("replica", 101, 1))),
    ("poison", "completed", lambda r, c, s: c.input.update(poison=True)),
    ("poison", "queued", lambda r, c, s: end_as(r.stored[2], "queued")),
    ("blame", "had 1", lambda r, c, s: end_as(s, "failed", {"code": "TOO_MANY_CRASHES"})),
    ("blame", "had 1", lambda r, c, s: run_beside_poison(s.attempts[0], until=24.99)),
    ("blame", "had 1", lambda r, c, s: run_beside_poison(s.attempts[1], until=26)),
    ("blame", "had 1", lambda r, c, s: change(r.stored[2].attempts[0], outcome="drained")),
    ("lost memory", "append 1 by attempt 2", lambda r, c, s: r.notes.append(Note("a", 2, "append", 1))),
    ("lost memory", "[1, 0]", lambda r, c, s: r.items.append(replace(r.items[-2], round=1))),
    ("lost memory", "add 0 by attempt 1", lambda r, c, s: r.memories.pop(0)),
    ("doubled memory", "[2, 1]", lambda r, c, s: r.items.insert(0, r.items[0])),
    ("doubled memory", "[2]", lambda r, c, s: r.memories.append(r.memories[0])),
    ("stray memory", "that attempt is not", lambda r, c, s: r.memories.append(replace(r.memories[0], attempt=3))),
    ("stray memory", "under 'another'", lambda r, c, s: change(r.items[0], place="another")),
    ("superseded memory", "append 0 by attempt 1", lambda r, c, s: change(r.items[0], created_at=at(2.7))),
    ("superseded memory", "add 0 by attempt 1", lambda r, c, s: change(r.memories[0], created_at=at(2.7))),
    ("superseded memory", "1 wrote after attempt 2", lambda r, c, s: swap(r.items, 1, 2)),
    ("transcript order", "a ran before b", lambda r, c, s: swap(r.items, 3, 4)),
    ("transcript order", "order written", lambda r, c, s: swap(r.items, 0, 1)),
]


def test_true_records_have_no_violations(records):
    assert checker.check(records) == []


def test_a_neighbour_that_had_finished_leaves_a_crash_alone(records):
    run_beside_poison(records.stored[1].attempts[1], until=24.5)

    assert checker.check(records) == []


def test_a_write_that_was_never_acknowledged_may_be_stored(records):
    records.notes = [note for note in records.notes if note.did not in ("append", "add")]

    assert checker.check(records) == []


def test_turns_that_were_sent_side_by_side_may_run_in_either_order(records):
    change(records.calls[0], sent_at=10.15, acknowledged_at=10.4)

    assert checker.check(records) == []


@pytest.mark.parametrize(
    ("kind", "words", "forge"), FORGERIES, ids=[f"{kind}: {words}" for kind, words, _ in FORGERIES]
)
def test_doctored_records_are_reported(records, kind, words, forge):
    forge(records, records.calls[0], records.stored[0])

    violations = checker.check(records)

    assert any(each.kind == kind and words in each.detail for each in violations), violations


def test_every_rule_has_a_forgery():
    assert {*checker.INVOCATION_RULES, *checker.SESSION_RULES} <= {kind for kind, _, _ in FORGERIES}

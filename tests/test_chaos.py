"""A short chaos run breaks no guarantee, and its checker would have noticed."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from scripts.chaos_run import checker, database
from scripts.chaos_run.records import Call, Note, Outcome, Records, Stored, StoredAttempt, StoredEvent, StoredStep
from scripts.chaos_run.run import run
from tests.support.calls import Event


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_short_run_under_faults_breaks_no_guarantee(tmp_path):
    report = run(tmp_path, seed=1, seconds=1)

    assert report.violations == []
    assert {"SIGKILL", "SIGSTOP", "SIGTERM", "Postgres crash", "connections cut"} <= set(report.faults)
    assert any(each.attempt > 1 and each.status == "completed" for each in report.records.stored)
    assert any(call.reconnections for call in report.records.calls)


def test_removing_the_fence_fits_todays_sql_and_fails_loudly_where_it_does_not(database_url):
    database.remove_fencing(database_url)

    with pytest.raises(LookupError, match="append_events"):
        database.remove_fencing(database_url)


def at(second):
    return datetime(2030, 1, 1) + timedelta(seconds=second)


def recovered_turn(id, start):
    """Attempt 1 stores a step and an event, and crashes. Attempt 2 reuses the step, emits twice and completes."""
    step = {"attempt": 1, "nonce": "n"}
    input, output = {"fails": False}, {"attempt": 2, "emitted": 2, "steps": {"s": step}}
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
        StoredAttempt(1, "crashed", at(start + 1), at(start + 2.5)),
        StoredAttempt(2, "completed", at(start + 3), at(start + 6)),
    ]
    stored.steps = [StoredStep("s", 1, step, at(start + 1.5))]
    call = Call(id, input, "session", sent_at=start + 0.1, acknowledged_at=start + 0.2, sends=1)
    call.outcomes = [stored.outcome]
    call.events = [Event(event.id, event.type, dict(event.data)) for event in stored.events]
    notes = [Note(id, 1, "start"), Note(id, 1, "step", "s"), Note(id, 1, "emit", 2), Note(id, 2, "start")]
    return Records([call], notes, [stored])


@pytest.fixture
def records():
    a, b = recovered_turn("a", 0), recovered_turn("b", 10)
    return Records(a.calls + b.calls, a.notes + b.notes, a.stored + b.stored)


def change(record, **fields):
    vars(record).update(fields)


def end_as(stored, status, error=None):
    change(stored, status=status, output=None, error=error)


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
]


def test_true_records_have_no_violations(records):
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

"""A short chaos run breaks no guarantee, and its checker would have noticed."""

import json
from dataclasses import asdict, replace
from datetime import datetime, timedelta, timezone

import httpx
import pytest
from psycopg.types.json import Jsonb
from standardwebhooks import Webhook

from scripts.chaos_run import cap_rules, checker, database, flow_rules, notice_rules, tick_rules, turn_rules
from scripts.chaos_run.receiver import receiving
from scripts.chaos_run.records import (
    CAPPED,
    HAS_LANGGRAPH,
    MAX_ACTIVE,
    ON_FINISH,
    POISON_EXIT_CODE,
    WEBHOOK,
    Call,
    ChatItem,
    Death,
    Delivery,
    Note,
    Outcome,
    Plan,
    Records,
    Sample,
    SentSignal,
    Stored,
    StoredAttempt,
    StoredEvent,
    StoredStep,
    StoredWrite,
    mark_of,
)
from scripts.chaos_run.run import run
from tests.support.calls import HANG, Event, submit
from tests.support.postgres import connect
from tests.support.receiver import SECRET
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
    if HAS_LANGGRAPH:
        assert {"user", "assistant", "tool"} == {item.message["role"] for item in report.records.chat_items}
    assert any(each.attempt > 1 and each.status == "completed" for each in report.records.stored)
    assert any(each.parent_id for each in report.records.stored)
    assert any(each.signals for each in report.records.stored)
    assert any(attempt.outcome == "suspended" for each in report.records.stored for attempt in each.attempts)
    assert any(call.reconnections for call in report.records.calls)
    assert any(sample.active == MAX_ACTIVE for sample in report.records.samples)
    assert MAX_ACTIVE in map(len, cap_rules.crowds(cap_rules.places_of(report.records)))
    assert any(call.run_at for call in report.records.calls)
    assert {each.name for each in report.records.plans if tick_rules.runs_of(each, report.records)} > {"in code"}
    deliveries = {(each.agent, each.accepted) for each in notice_rules.deliveries_of(report.records)}
    assert deliveries == {(agent, accepted) for agent in (ON_FINISH, WEBHOOK) for accepted in (True, False)}


def test_removing_the_fence_fits_todays_sql_and_fails_loudly_where_it_does_not(database_url):
    database.remove_fencing(database_url)

    with pytest.raises(LookupError, match="append_events"):
        database.remove_fencing(database_url)


def test_without_the_fence_memory_takes_a_write_from_any_attempt(database_url, serve):
    submit(serve(), HANG)
    append = {"op": "append", "owner": "", "session_id": "s", "items": ['"late"']}
    with connect(database_url) as db:
        wait_until(lambda: db.execute("select from invocations where status = 'active'").rowcount)
        [row] = db.execute("select key from _queue")
        changes = Jsonb([{"key": row["key"], "attempt": 99, "number": 1, "change": append}])

        def append_as_a_stranger():
            db.execute("select store_writes('[]', %s, 'stranger')", [changes])
            return [each["item"] for each in db.execute("select item from agentkit_memory.transcripts")]

        assert append_as_a_stranger() == []

        database.remove_fencing(database_url)

        assert append_as_a_stranger() == ["late"]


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
    lists = [name for name, value in vars(turns[0]).items() if isinstance(value, list)]
    return Records(**{name: [each for turn in turns for each in vars(turn)[name]] for name in lists})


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
    ("request", "owner 'another'", lambda r, c, s: change(s, owner="another")),
    ("request", "agent 'another'", lambda r, c, s: change(s, agent="another")),
    ("early start", "0:00:00.5", lambda r, c, s: change(c, run_at=at(1.5))),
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


def marks(messages):
    return [mark_of(each["role"], each["id"], each["content"]) for each in messages]


def model_call(turn, attempt, answer, history):
    return Note(turn, attempt, "model", " ".join([answer, *marks(history)]))


def chat_turn(id, chat, output, interrupts=()):
    """Its first attempt completes, and streams each answer in one piece."""
    stream = [{"type": "run.started", "attempt": 1}]
    for message in output:
        if message["role"] == "assistant":
            stream.append({"type": "delta", "content": message["content"], "message_id": message["id"]})
        stream.append({"type": "message", "message": dict(message)})
    stream += [{"type": "interrupt", **each} for each in interrupts]
    result = {"turn": {"output": [dict(each) for each in output], "interrupts": list(interrupts)}}
    stored = Stored(id, "chat", "completed", 1, {"chat": chat}, result, None, at(0), at(1))
    stored.events = [StoredEvent(n, 1, data["type"], data, at(0)) for n, data in enumerate(stream, 1)]
    return stored


@pytest.fixture
def chat():
    """The model calls two tools, and one needs approval. The second turn gives it, and the third only talks."""
    said = [
        {"id": "u1", "role": "user", "content": "Pay"},
        {"id": "a1", "role": "assistant", "content": "Paying", "tool_calls": [{"id": "pay-1"}, {"id": "work-1"}]},
        {"id": "t1", "role": "tool", "content": "ran work-1 x", "tool_call_id": "work-1"},
        {"id": "t2", "role": "tool", "content": "ran pay-1 y", "tool_call_id": "pay-1"},
        {"id": "a2", "role": "assistant", "content": "Paid"},
        {"id": "u2", "role": "user", "content": "Thanks"},
        {"id": "a3", "role": "assistant", "content": "Welcome"},
    ]
    question = {"id": "i", "value": {"tool_calls": [{"id": "pay-1"}]}}
    stored = [
        chat_turn("ask", {"messages": said[:1]}, said[1:3], [question]),
        chat_turn("approve", {"resume": {"interrupt_id": "i", "value": True}}, said[3:5]),
        chat_turn("thank", {"messages": said[5:6]}, said[6:]),
    ]
    as_called = [*said[:2], said[3], said[2], *said[4:]]
    notes = [model_call("ask", 1, "a1", said[:1]), Note("ask", 1, "tool", "work-1 x")]
    notes += [Note("approve", 1, "tool", "pay-1 y"), model_call("approve", 1, "a2", as_called[:4])]
    notes += [model_call("thank", 1, "a3", as_called[:6])]
    calls = [Call(each.id, each.input, "chat") for each in stored]
    return Records(calls, notes, stored, chat_items=[ChatItem("chat", dict(each)) for each in said])


def call_model_with(records, *positions):
    """In the last turn, with these messages of the transcript."""
    records.notes.append(model_call("thank", 1, "a3", [records.chat_items[n].message for n in positions]))


def answer_with(records, **fields):
    records.stored[1].input["chat"]["resume"].update(fields)


def end_before_the_answer(stored):
    del stored.output["turn"]["output"][-1], stored.events[-2:]


CHAT_FORGERIES = [
    ("history", "thank saw", lambda r: call_model_with(r, 0, 1, 2, 3, 5)),
    ("history", "thank saw", lambda r: call_model_with(r, 0, 0, 1, 2, 3, 4, 5)),
    ("history", "thank saw", lambda r: call_model_with(r, 4, 0, 1, 2, 3, 5)),
    ("model input", "for a3", lambda r: call_model_with(r, 0, 1, 2, 3, 4, 5, 5)),
    ("model input", "saw None", lambda r: r.notes.pop(0)),
    ("tool run", "work-1 ran again", lambda r: r.notes.append(Note("ask", 2, "tool", "work-1 z"))),
    ("tool run", "work-1 ran again", lambda r: r.notes.append(Note("approve", 1, "tool", "work-1 z"))),
    ("tool run", "no tool returned", lambda r: r.notes.pop(1)),
    ("approval", "of ask ran pay-1", lambda r: r.notes.append(Note("ask", 1, "tool", "pay-1 z"))),
    ("approval", "of thank ran pay-1", lambda r: r.notes.append(Note("thank", 1, "tool", "pay-1 z"))),
    ("approval", "of approve ran pay-1", lambda r: answer_with(r, value=False)),
    ("approval", "of approve ran pay-1", lambda r: answer_with(r, interrupt_id="another")),
    ("turn result", "but showed", lambda r: r.stored[1].events.pop(1)),
    ("turn result", "showed the interrupts []", lambda r: r.stored[0].events.pop()),
    ("turn result", "its one answer", lambda r: end_before_the_answer(r.stored[1])),
    ("delta", "spell 'WelcomeWelcome'", lambda r: r.stored[2].events.append(r.stored[2].events[1])),
    ("delta", "spell ''", lambda r: r.stored[2].events.pop(1)),
    ("chat transcript", "recorded 0 times", lambda r: r.chat_items.pop(5)),
    ("chat transcript", "recorded 2 times", lambda r: r.chat_items.append(r.chat_items[5])),
    ("chat transcript", "of which it records", lambda r: r.chat_items.pop()),
    ("chat transcript", "of which it records", lambda r: r.chat_items.append(r.chat_items[-1])),
    ("chat transcript", "of which it records", lambda r: r.chat_items[-1].message.update(content="another")),
    ("tool result", "work-1 has no result", lambda r: r.chat_items.pop(2)),
    ("tool result", "work-1 has a result too many", lambda r: r.chat_items.insert(2, r.chat_items[2])),
]


def test_a_true_chat_has_no_violations(chat):
    assert list(turn_rules.check_turns(chat)) == []


def test_a_tool_that_was_cut_short_may_run_again(chat):
    chat.notes[1:2] = [Note("ask", 1, "tool", "work-1 cut"), Note("ask", 2, "tool", "work-1 x")]

    assert list(turn_rules.check_turns(chat)) == []


@pytest.mark.parametrize(
    ("kind", "words", "forge"), CHAT_FORGERIES, ids=[f"{kind}: {words}" for kind, words, _ in CHAT_FORGERIES]
)
def test_a_doctored_chat_is_reported(chat, kind, words, forge):
    forge(chat)

    violations = list(turn_rules.check_turns(chat))

    assert any(each.kind == kind and words in each.detail for each in violations), violations


def test_every_chat_rule_has_a_forgery():
    assert set(turn_rules.CHAT_RULES) == {kind for kind, _, _ in CHAT_FORGERIES}


def flow(id, stages, outcomes, start=0, output=None, **fields):
    """It has completed. Each attempt lasts a second, and the next starts a second later."""
    input = {"name": id, "flow": stages, "fails": False, "poison": False, "detached": False}
    last, times = len(outcomes), [at(start + n) for n in range(2 * len(outcomes) + 1)]
    output = output or {"attempt": last, "emitted": 0, "steps": {}}
    stored = Stored(id, None, "completed", last, input, output, None, times[0], times[-1], **fields)
    stored.attempts = [StoredAttempt(n + 1, end, *times[2 * n : 2 * n + 2], "w") for n, end in enumerate(outcomes)]
    stream = [{"type": "run.started", "attempt": n + 1} for n in range(last)]
    stream += [{"type": "stage", "n": n} for n in range(len(stages))] + [{"type": "run.completed", "output": output}]
    stored.events = [StoredEvent(n, last, data["type"], data, times[-1]) for n, data in enumerate(stream, 1)]
    return stored


def fact(did, stage, value, attempt=2, id="parent"):
    return Note(id, attempt, did, json.dumps([stage, value]))


RACED = {"value": "two", "signal won": True, "sleep won": False}


@pytest.fixture
def flows():
    """A parent is suspended in a sleep. It then gets two signals, a retried child's result, and steering."""
    stages = [["sleep", 2], ["signal", "a", None], ["race", "a", 9], ["join", [{"name": "child"}]], ["steer"]]
    parent = flow("parent", stages, ["suspended", "completed"], signals=["one", "two"])
    child = flow("child", [["flake"]], ["failed", "completed"], parent_id="parent")
    message = flow("message", [], [], output={"steered_into": "parent"})
    signals = [SentSignal("a", "one", False, True), SentSignal("a", "two", True, True)]
    calls = [Call("parent", parent.input, signals=signals), Call("message", message.input, on_busy="steer")]
    answers = [None, {"value": "one"}, RACED, [child.output], ["message"]]
    notes = [fact("answer", stage, answer) for stage, answer in enumerate(answers)]
    notes += [fact("asleep", 0, 100, attempt=1), fact("asleep", 0, 102), fact("awake", 0, 102)]
    return Records(calls, [*notes, fact("flake", 0, None, 1, "child")], [parent, child, message])


def answer_instead(records, stage, answer):
    records.notes[stage] = fact("answer", stage, answer)


def retry_parent(records):
    """Returns the new invocation, which has had no answer yet."""
    retried = replace(records.stored[0], id="again")
    records.stored.append(retried)
    records.calls.append(Call("again", retried.input, retry_of="parent"))
    return retried


def spawn_again_in_a_retry(records):
    records.stored.append(replace(records.stored[1], id="twin", parent_id=retry_parent(records).id))


def answer_otherwise_in_a_retry(records):
    records.notes.append(fact("answer", 1, {"value": "two"}, 1, retry_parent(records).id))


# Each is given the records, the parent and the child.
FLOW_FORGERIES = [
    ("lost wake-up", "still waits", lambda r, p, c: change(p, status="queued", waiting_for=[{"kind": "signal"}])),
    ("short sleep", "1.900 s of 2", lambda r, p, c: r.notes.append(fact("awake", 0, 101.9))),
    ("replay", "stage 1 got", lambda r, p, c: r.notes.append(fact("answer", 1, {"value": "two"}, 3))),
    ("replay", "stage 4 got", lambda r, p, c: r.notes.append(fact("answer", 4, [], 3))),
    ("replay", "stage 1 got", lambda r, p, c: answer_otherwise_in_a_retry(r)),
    ("replay", "one winner", lambda r, p, c: answer_instead(r, 2, {**RACED, "sleep won": True})),
    ("repeated event", "[0, 0, 1", lambda r, p, c: p.events.insert(2, p.events[2])),
    ("doubled signal", "two was taken", lambda r, p, c: answer_instead(r, 1, {"value": "two"})),
    ("doubled signal", "new was taken", lambda r, p, c: answer_instead(r, 1, {"value": "new"})),
    ("doubled signal", "one was stored", lambda r, p, c: p.signals.append("one")),
    ("lost signal", "not stored", lambda r, p, c: p.signals.remove("one")),
    ("lost signal", "passed over", lambda r, p, c: r.calls[0].signals.insert(0, SentSignal("a", "x", True, True))),
    ("orphan", "child is queued", lambda r, p, c: end_as(c, "queued")),
    ("doubled child", "2 times", lambda r, p, c: r.stored.append(replace(c, id="twin"))),
    ("doubled child", "2 times", lambda r, p, c: spawn_again_in_a_retry(r)),
    ("child result", "PLANNED", lambda r, p, c: answer_instead(r, 3, ["PLANNED"])),
    ("doubled steering", "2 times", lambda r, p, c: answer_instead(r, 4, ["message", "message"])),
    ("doubled steering", "took other", lambda r, p, c: answer_instead(r, 4, ["message", "other"])),
    ("doubled steering", "as a turn too", lambda r, p, c: r.notes.append(Note("message", 1, "start"))),
    ("lost steering", "never got it", lambda r, p, c: answer_instead(r, 4, [])),
    ("retry", "did not fail", lambda r, p, c: r.notes.pop()),
    ("retry", "after only", lambda r, p, c: change(c.attempts[1], started_at=at(1.1))),
    ("phantom", "nobody sent", lambda r, p, c: change(c, parent_id="nobody")),
    ("cause", "cancelled", lambda r, p, c: change(c, status="cancelled", output=None, finished_at=at(3))),
    ("cause", "cancelled", lambda r, p, c: (c.input.update(detached=True), end_as(c, "cancelled"))),
]


def test_true_flows_have_no_violations(flows):
    assert checker.check(flows) == []


def test_a_signal_that_was_never_acknowledged_may_be_missing(flows):
    flows.calls[0].signals.insert(0, SentSignal("a", "in doubt", in_sql=True))

    assert checker.check(flows) == []


@pytest.mark.parametrize(
    ("kind", "words", "forge"), FLOW_FORGERIES, ids=[f"{kind}: {words}" for kind, words, _ in FLOW_FORGERIES]
)
def test_a_doctored_flow_is_reported(flows, kind, words, forge):
    forge(flows, *flows.stored[:2])

    violations = checker.check(flows)

    assert any(each.kind == kind and words in each.detail for each in violations), violations


def test_every_flow_rule_has_a_forgery():
    assert set(flow_rules.FLOW_RULES) <= {kind for kind, _, _ in FLOW_FORGERIES}


def capped_flow(id, owner, start, end):
    stored = flow(id, [], ["completed"], start, owner=owner, agent=CAPPED)
    change(stored.attempts[0], finished_at=at(end))
    return stored


@pytest.fixture
def crowd():
    """Both caps are full from 1 to 9. The first sleeps in memory from 2 to 5, and a guest takes its place."""
    stored = [capped_flow(f"{owner} {n}", owner, n, 9) for owner in "ab" for n in (0, 1)]
    stored.append(capped_flow("guest", "a", 3, 4))
    notes = [fact(did, 0, at(second).timestamp(), 1, "a 0") for did, second in (("asleep", 2), ("awake", 5))]
    calls = [Call(each.id, each.input, owner=each.owner, agent=CAPPED) for each in stored]
    return Records(calls, notes, stored, samples=[Sample(at(1), MAX_ACTIVE)])


# Each is given the records, and the attempt that runs while another sleeps.
CAP_FORGERIES = [
    ("cap", "5 ran at once", lambda r, a: r.stored.append(capped_flow("extra", "c", 8, 10))),
    ("cap", "5 ran at once", lambda r, a: change(a, started_at=at(1.9))),
    ("cap", "5 ran at once", lambda r, a: change(a, finished_at=at(5.1))),
    ("cap", "5 ran at once", lambda r, a: change(a, finished_at=None)),
    ("cap", "5 ran at once", lambda r, a: r.notes.clear()),
    ("cap", "counted 5", lambda r, a: r.samples.append(Sample(at(2), 5))),
    ("owner's cap", "3 ran at once", lambda r, a: change(r.stored[-1], owner="b")),
]


def test_a_sleep_leaves_its_place_to_another(crowd):
    assert checker.check(crowd) == []


def test_an_attempt_that_wakes_after_it_has_ended_takes_no_place(crowd):
    change(crowd.stored[0].attempts[0], finished_at=at(4.5))
    change(crowd.stored[-1].attempts[0], finished_at=at(9))

    assert checker.check(crowd) == []


@pytest.fixture
def ticks():
    """Each run takes three seconds, so every other tick is skipped. The last comes after the faults."""
    plan = Plan("even", 2, [], "owner")
    stored = [flow(f"run {n}", [], ["suspended", "completed"], n, run_at=at(n)) for n in (0, 4, 8)]
    for each in stored:
        end = each.attempts[-1].finished_at
        change(each, input=plan.input, owner="owner", metadata={"schedule": "even"}, finished_at=end)
    return Records([], [], stored, plans=[plan], healed_at=at(7))


# Each is given the records, and the second run.
TICK_FORGERIES = [
    ("doubled tick", "2 times", lambda r, s: change(s, run_at=at(0))),
    ("stray tick", "no tick", lambda r, s: change(s, run_at=at(3))),
    ("stray tick", "for None", lambda r, s: change(s, run_at=None)),
    ("tick overlap", "run 8 started before run 4", lambda r, s: change(s, finished_at=at(8.1))),
    ("tick overlap", "run 8 started before run 4", lambda r, s: change(s, finished_at=None)),
    ("stopped schedule", "00:00:04", lambda r, s: r.stored.pop()),
    ("stopped schedule", "at None", lambda r, s: r.stored.clear()),
    ("early start", "0:00:02", lambda r, s: change(s, run_at=at(6))),
    ("request", "owner ''", lambda r, s: change(s, owner="")),
    ("phantom", "nobody sent", lambda r, s: change(s, metadata={"schedule": "another"})),
    ("reply", "got 409", lambda r, s: r.plans[0].surprises.append("got 409")),
]


def test_true_ticks_have_no_violations(ticks):
    assert checker.check(ticks) == []


def told(outcome, second=3):
    return Note("hook", 1, "told", json.dumps(["subject", asdict(outcome), at(second).timestamp(), True]))


@pytest.fixture
def notices():
    """An invocation ends at 2. on_finish hears of it once, and the receiver accepts the second post."""
    subject = flow("subject", [], ["completed"])
    stored = [subject]
    for id, agent, outcomes in (("hook", ON_FINISH, ["completed"]), ("post", WEBHOOK, ["failed", "completed"])):
        stored.append(replace(flow(id, [], outcomes, 2), input={}, agent=agent, metadata={"invocation_id": "subject"}))
    posts = [Delivery(WEBHOOK, "post", "subject", subject.outcome, at(n).timestamp(), n == 4) for n in (2, 4)]
    call = Call("subject", subject.input, webhook="http://127.0.0.1/a")
    return Records([call], [told(subject.outcome)], stored, posts=posts, has_on_finish=True)


def post_again(records, **fields):
    records.posts.append(replace(records.posts[-1], **fields))


# Each is given the records, and the invocation that is reported.
NOTICE_FORGERIES = [
    ("lost notice", "on_finish: none of 0", lambda r, s: r.notes.clear()),
    ("lost notice", "webhook: none of 1", lambda r, s: r.posts.pop()),
    ("lost notice", "its notices are []", lambda r, s: r.stored.pop()),
    ("lost notice", "['failed']", lambda r, s: end_as(r.stored[1], "failed", {"code": "HANDLER_ERROR"})),
    ("wrong notice", "on_finish: it told of", lambda r, s: r.notes.append(told(Outcome("cancelled")))),
    ("wrong notice", "another", lambda r, s: post_again(r, outcome=Outcome("completed", "another"))),
    ("early notice", "still active", lambda r, s: change(s, status="active", finished_at=None)),
    ("early notice", "on_finish: it was reported 0.500 s", lambda r, s: r.notes.append(told(s.outcome, 1.5))),
    ("early notice", "webhook: it was reported 1.000 s", lambda r, s: post_again(r, at=at(1).timestamp())),
    ("stray notice", "['post', 'twin']", lambda r, s: r.stored.append(replace(r.stored[2], id="twin"))),
    ("stray notice", "['new', 'post']", lambda r, s: post_again(r, notice_id="new")),
    ("stray notice", "nobody asked", lambda r, s: change(r.calls[0], webhook=None)),
    ("stray notice", "nobody asked", lambda r, s: change(r.stored[1], metadata={"invocation_id": "post"})),
    ("stray notice", "is not stored", lambda r, s: post_again(r, invocation_id="another")),
    ("stray notice", "belongs to 'another'", lambda r, s: change(r.stored[1], owner="another")),
    ("signature", "could not verify", lambda r, s: r.unverified.append("post")),
    ("ending", "still queued", lambda r, s: end_as(r.stored[2], "queued")),
    ("blame", "had 0", lambda r, s: end_as(r.stored[1], "failed", {"code": "TOO_MANY_CRASHES"})),
]


def test_true_notices_have_no_violations(notices):
    assert checker.check(notices) == []


def test_a_notice_may_come_twice(notices):
    post_again(notices)
    notices.notes *= 2

    assert checker.check(notices) == []


def test_the_receiver_records_a_post_only_if_its_signature_holds():
    body, now = json.dumps({"data": {"id": "subject", "status": "cancelled"}}), datetime.now(timezone.utc)
    headers = {"webhook-id": "post", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = Webhook(SECRET).sign("post", now, body)
    with receiving(seed=1) as receiver:
        receiver.take(body.encode(), headers)
        httpx.post(receiver.url, content=body.replace("cancelled", "completed"), headers=headers, trust_env=False)

    assert [post.outcome for post in receiver.posts] == [Outcome("cancelled")]
    assert receiver.unverified == ["post"]


AGENT_FORGERIES = [
    *(("crowd", lambda r: r.stored[-1].attempts[0], *each) for each in CAP_FORGERIES),
    *(("ticks", lambda r: r.stored[1], *each) for each in TICK_FORGERIES),
    *(("notices", lambda r: r.stored[0], *each) for each in NOTICE_FORGERIES),
]


@pytest.mark.parametrize(
    ("fixture", "target", "kind", "words", "forge"),
    AGENT_FORGERIES,
    ids=[f"{kind}: {words}" for _, _, kind, words, _ in AGENT_FORGERIES],
)
def test_doctored_caps_ticks_and_notices_are_reported(request, fixture, target, kind, words, forge):
    records = request.getfixturevalue(fixture)
    forge(records, target(records))

    violations = checker.check(records)

    assert any(each.kind == kind and words in each.detail for each in violations), violations


def test_every_rule_for_ticks_and_notices_has_a_forgery():
    assert {*tick_rules.TICK_RULES, *notice_rules.NOTICE_RULES} <= {kind for _, _, kind, _, _ in AGENT_FORGERIES}

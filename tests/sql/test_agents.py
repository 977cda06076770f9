"""Which worker starts which agent's invocations, and when; and the limits of the queue."""

from datetime import datetime, timedelta, timezone

import psycopg
import pytest

from tests.sql.engine import duty, ending, keys, request, retrying
from tests.support.calls import new_id


def later(seconds):
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).isoformat()


def make_due(engine, *keys):
    for key in keys:
        engine.rewind(key, "wake_at", 86400)
    engine.deliver()
    engine.chore("admit_submitted")


@pytest.mark.parametrize("batch", [1, 2])
def test_a_worker_starts_only_the_agents_that_it_runs(engine, batch):
    engine.enlist(duty(), duty("reader", runs=False))
    engine.enlist(duty("reader"), worker="w2")

    assert engine.accept(*(request(agent="reader") for _ in range(batch)), slots=9)["claims"] == []
    assert engine.start()["agent"] == "", "work that it cannot run is not in its way"
    assert engine.claim() == []
    assert [claim["agent"] for claim in engine.claim(worker="w2")] == ["reader"] * batch


def test_a_session_goes_from_one_agent_to_the_next_in_order(engine):
    engine.enlist(duty())
    engine.enlist(duty("reader"), worker="w2")
    first = engine.start("s")
    second, third = engine.enqueue("s", agent="reader"), engine.enqueue("s")

    assert engine.finish(ending(first), slots=1)["claims"] == engine.claim() == []
    (claim,) = engine.claim(worker="w2")
    engine.finish(ending(claim), slots=1, worker="w2")
    assert [claim["key"], *keys(engine.claim())] == [second, third]


def test_a_worker_of_format_1_leaves_named_agents_alone(engine):
    engine.beat()
    engine.enlist(duty("reader"), worker="w2")
    reading = engine.start(worker="w2", agent="reader")
    engine.call("retire_worker", "w2")

    assert (engine.claim(), engine.chore("fail_interrupted")) == ([], 0)
    assert engine.status(reading["key"]) == "queued"


def test_each_agent_recovers_or_fails_by_its_own_handlers(engine):
    engine.enlist(duty("a"), duty("b"), duty("c"), worker="old")
    a, b, c = (engine.start(worker="old", agent=name)["key"] for name in "abc")
    engine.call("retire_worker", "old")
    engine.enlist(duty("a"), duty("b", can_recover=False))

    assert keys(engine.claim()) == [a]
    assert engine.call("fail_unrecoverable", 100, "w1") == 1
    assert [engine.status(key) for key in (b, c)] == ["failed", "queued"]


def test_a_worker_that_has_retired_fails_nothing_as_unrecoverable(engine):
    engine.enlist(duty(), duty("b", can_recover=False))
    started = engine.start()
    engine.call("retire_worker", "w1")

    assert engine.call("fail_unrecoverable", 100, "w1") == 0
    assert engine.status(started["key"]) == "queued"


def test_the_view_shows_work_that_no_live_worker_runs(engine):
    engine.enlist(duty(), duty("reader", max_active=3), duty("elsewhere", runs=False))
    engine.start()
    engine.enqueue(agent="removed")
    engine.enqueue(agent="reader", run_at=later(60))

    rows = engine.db.execute("select name, max_active, workers, active, queued, waiting, warning from agents")
    assert {row.pop("name"): tuple(row.values()) for row in rows} == {
        None: (None, 1, 1, 0, 0, None),
        "reader": (3, 1, 0, 0, 1, None),
        "elsewhere": (None, 0, 0, 0, 0, "No live worker runs this agent."),
        "removed": (None, 0, 0, 1, 0, "No live worker runs this agent."),
    }


def test_an_id_belongs_to_one_agent(engine):
    asked = request(agent="reader")
    engine.accept(asked)

    assert engine.verdicts(asked, asked | {"agent": "writer"}, request(id=asked["id"])) == [
        "existing",
        "conflict",
        "conflict",
    ]
    assert engine.value("select submit(%s, '[]', agent => 'reader')", asked["id"]) == "queued"
    with pytest.raises(psycopg.errors.UniqueViolation):
        engine.value("select submit(%s, '[]')", asked["id"])


def test_only_its_own_agent_is_steered_by_a_message(engine):
    running = engine.start("s")
    other = engine.enqueue("s", on_busy="steer", agent="reader", input="1")
    engine.enqueue("s", on_busy="steer", input="2")

    assert engine.take_steering(running) == ["2"]
    assert engine.status(other) == "queued"


@pytest.mark.parametrize(
    "argument",
    ["agent => ''", "agent => 'a b'", "agent => 'agentkit.webhook'", "run_at => 'infinity'", "webhook => 'file:///x'"],
)
def test_submit_refuses_a_bad_agent_time_or_webhook(engine, argument):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=argument.split()[0]):
        engine.value(f"select submit(%s, '[]', {argument})", new_id())


def test_a_delayed_invocation_holds_no_session_and_is_no_backlog(engine):
    (receipt,) = engine.accept(request("s", run_at=later(60)), slots=1)["receipts"]
    delayed = receipt["key"]
    engine.deliver()

    assert [wait["kind"] for wait in engine.read(delayed)["waiting_for"]] == ["start"]
    assert 0 < engine.deliver() <= 60
    assert (engine.chore("count_queued"), engine.chore("admit_submitted"), engine.claim()) == (0, 0, [])
    assert engine.verdicts(request("s", on_busy="reject"), request("s", on_busy="interrupt")) == ["created"] * 2
    (running,) = engine.claim()

    make_due(engine, delayed)
    assert (engine.read(delayed)["waiting_for"], engine.claim()) == ([], [])
    assert keys(engine.finish(ending(running), slots=1)["claims"]) == [delayed]


def test_those_that_fall_due_together_join_their_session_in_the_order_of_their_times(engine):
    second, first = engine.enqueue("s", run_at=later(120)), engine.enqueue("s", run_at=later(60))
    make_due(engine, first, second)

    assert keys(engine.claim()) == [first]


def test_a_time_that_has_passed_is_now_and_a_delayed_one_can_be_cancelled(engine):
    past, future = engine.enqueue(run_at=later(-60)), engine.enqueue(run_at=later(60))

    assert engine.cancel(future) == 1
    assert (keys(engine.claim()), engine.read(future)["waiting_for"], engine.deliver()) == ([past], [], None)


def test_an_owner_past_its_limit_is_refused_and_nobody_else(engine):
    engine.enlist(duty())
    first, *more = (request(owner="heavy") for _ in range(4))
    delayed = [request(owner="patient", run_at=later(60)) for _ in range(3)]

    verdicts = engine.verdicts(first, *more, request(owner="light"), *delayed, owner_limit=2)
    assert verdicts == ["created", "created", "crowded", "crowded", *["created"] * 4]
    assert engine.verdicts(first, request(owner="heavy"), owner_limit=2) == ["existing", "crowded"]
    engine.finish(retrying(*engine.claim(slots=1)))
    assert engine.verdicts(request(owner="heavy"), owner_limit=2) == ["created"]


def test_an_owners_limit_counts_only_what_has_to_wait(engine):
    engine.enlist(duty())
    burst = [request(owner="o") for _ in range(5)]

    assert len(engine.accept(*burst, slots=5, idle=5, owner_limit=1)["claims"]) == 5
    more = [request(owner="o") for _ in range(5)]
    assert engine.verdicts(*more, slots=2, idle=2, owner_limit=1) == ["created"] * 3 + ["crowded"] * 2


def test_a_queue_that_a_capped_agent_has_filled_still_takes_what_can_start(engine):
    engine.enlist(duty(), duty("slow", max_active=1))
    engine.accept(*(request(agent="slow") for _ in range(20)))
    engine.claim()

    assert len(engine.accept(request(), request("s"), slots=2, idle=8, full=True)["claims"]) == 2
    assert engine.verdicts(request(agent="slow"), request(), slots=2, idle=6, full=True) == ["full", "created"]


def test_a_full_queue_takes_the_request_of_an_owner_who_has_a_place(engine):
    engine.enlist(duty("each", max_active_per_owner=1))
    engine.accept(*(request(agent="each", owner="heavy") for _ in range(5)))
    engine.claim()

    asked = [request(agent="each", owner=owner) for owner in ("heavy", "light", "light")]
    assert engine.verdicts(*asked, idle=8, full=True) == ["full", "created", "full"]


def test_an_owner_with_a_limit_can_delay_no_more_than_a_thousand(engine):
    engine.db.execute("select submit(gen_random_uuid(), '1', run_at => now() + '1 h') from generate_series(1, 999)")

    asked = [request(run_at=later(60)), request(run_at=later(60)), request(), request(run_at=later(60), owner="other")]
    assert engine.verdicts(*asked, owner_limit=2) == ["created", "crowded", "created", "created"]

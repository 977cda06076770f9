import json

import pytest

from tests.sql.engine import appending, ending, keys, request, spawning


def error_of(engine, key):
    invocation = engine.read(key)
    return invocation["status"], invocation["http_status"], json.loads(invocation["result"])["code"]


@pytest.mark.parametrize("session", [None, "s"])
def test_cancel_writes_one_final_event_after_those_already_stored(engine, session):
    claim = engine.start(session)
    engine.append(appending(claim, 2))
    assert [engine.cancel(claim["key"], claim["key"]) for _ in range(2)] == [1, 0]
    assert engine.types(claim["key"]) == ["run.started", "tick", "run.cancelled"]
    assert engine.outcomes(claim["key"]) == ["cancelled"]


def test_cancel_leaves_a_finished_invocation_as_it_is(engine):
    claim = engine.start()
    engine.finish(ending(claim))
    assert engine.cancel(claim["key"]) == 0
    assert engine.status(claim["key"]) == "completed"


def test_cancelling_queued_invocations_lets_only_the_next_survivor_go(engine):
    first, second, third, fourth, _ = (engine.enqueue("s") for _ in range(5))
    assert engine.cancel(fourth) == 1
    assert engine.cancel(second, first) == 2
    assert keys(engine.claim()) == [third]
    assert (engine.types(first), engine.outcomes(first)) == (["run.cancelled"], [])


@pytest.mark.parametrize("result", [None, '"too late"'])
def test_a_cancelled_handler_holds_its_session_until_it_reports_back(engine, result):
    head, follower = engine.start("s"), engine.enqueue("s")
    engine.cancel(head["key"])
    assert engine.claim() == []
    assert keys(engine.finish(ending(head, result), slots=1)["claims"]) == [follower]
    assert engine.status(head["key"]) == "cancelled"


def test_an_earlier_attempt_cannot_give_up_the_session_for_a_later_one(engine):
    old, _ = engine.start("s"), engine.enqueue("s")
    engine.crash(old)
    engine.claim()
    engine.cancel(old["key"])
    assert engine.finish(ending(old, None), slots=1)["claims"] == engine.claim() == []


def test_a_handler_that_never_reports_back_holds_its_session_for_five_seconds(engine):
    head, follower = engine.start("s"), engine.enqueue("s")
    with engine.db.transaction():  # holds now() still
        engine.cancel(head["key"])
        engine.rewind(head["key"], "deadline", 4.9)
        assert engine.chore("free_stopped") == 0
    engine.rewind(head["key"], "deadline", 0.1)
    assert (engine.chore("fail_overdue"), engine.chore("free_stopped")) == (0, 1)
    assert keys(engine.claim()) == [follower]


def test_a_timeout_fails_the_invocation_and_holds_its_session_like_a_cancel(engine):
    head, follower = engine.start("s", timeout=600), engine.enqueue("s")
    assert 500 < head["seconds_left"] <= 600
    assert engine.chore("fail_overdue") == 0
    engine.rewind(head["key"], "deadline", 600)
    assert (engine.chore("free_stopped"), engine.chore("fail_overdue")) == (0, 1)
    assert error_of(engine, head["key"]) == ("failed", 504, "TIMEOUT")
    assert engine.claim() == []
    assert keys(engine.finish(ending(head, None), slots=1)["claims"]) == [follower]


def test_a_timeout_runs_from_the_first_start_across_attempts(engine):
    key = engine.enqueue(timeout=600)
    assert engine.value("select deadline from _queue") is None
    engine.crash(*engine.claim())
    engine.rewind(key, "deadline", 300)
    (second,) = engine.claim()
    assert 200 < second["seconds_left"] <= 300
    engine.crash(second)
    engine.rewind(key, "deadline", 300)
    assert engine.claim() == []
    assert engine.chore("fail_overdue") == 1
    assert engine.types(key) == ["run.started", "run.started", "run.failed"]


@pytest.mark.parametrize("timeout", [1e13, 1e300])
def test_a_timeout_past_the_end_of_the_calendar_stops_nothing_from_starting(engine, timeout):
    started = engine.start(timeout=timeout)
    engine.enqueue(timeout=timeout)
    for claim in (started, *engine.claim()):
        assert claim["seconds_left"] > 365 * 86400
    assert engine.column("select status from invocations") == ["active", "active"]


def test_without_a_recover_handler_an_interrupted_invocation_fails_and_its_session_moves_on(engine):
    head, follower = engine.start("s"), engine.enqueue("s")
    engine.crash(head)
    assert [engine.chore("fail_unrecoverable") for _ in range(2)] == [1, 0]
    assert error_of(engine, head["key"]) == ("failed", 500, "INTERRUPTED")
    assert keys(engine.claim(can_recover=False)) == [follower]


def test_a_follower_that_cancel_has_asked_to_stop_does_not_start_when_its_head_ends(engine):
    head, asked = engine.start("s"), request("s")
    (second,) = keys(engine.accept(asked)["receipts"])
    third = engine.enqueue("s")
    engine.value("select cancel(%s)", asked["id"])
    assert engine.finish(ending(head), slots=1)["claims"] == engine.claim() == []
    engine.chore("apply_cancel_requests")
    assert (engine.types(second), keys(engine.claim())) == (["run.cancelled"], [third])


def test_a_child_whose_parent_has_ended_does_not_start_when_its_head_ends(engine):
    head, parent = engine.start("s"), engine.start()
    assert engine.update(parent, spawns=[spawning("child", request("s"))], slots=1)["claims"] == []
    assert engine.finish(ending(head), ending(parent), slots=2)["claims"] == engine.claim() == []
    assert engine.chore("apply_cancel_requests") == 1
    assert engine.value("select count(*) from _queue") == 0

"""Invocations that only one worker may start, because it holds their caller's token."""

import json

import pytest

from tests.sql.engine import STALE_AFTER, WORKER, ending, keys, pinned, request

OTHER = "w2"
UNSUPPORTED = "MCP_USER_AUTH_RECOVERY_UNSUPPORTED"


@pytest.fixture(autouse=True)
def _both_are_alive(engine):
    engine.beat()
    engine.beat(worker=OTHER)


def code(engine, key):
    return json.loads(engine.read(key)["result"])["code"]


def silence(engine, worker):
    query = "update _workers set heartbeat_at = now() - make_interval(secs => %s) where id = %s"
    engine.db.execute(query, (STALE_AFTER + 1, worker))


@pytest.mark.parametrize("on_busy", ["enqueue", "reject", "interrupt"])
def test_only_the_holder_claims_and_is_told_the_pin(engine, on_busy):
    key = engine.enqueue("s", on_busy=on_busy, **pinned(7))
    assert engine.claim(worker=OTHER) == []
    assert [(claim["key"], claim["pin"]) for claim in engine.claim()] == [(key, 7)]


def test_pinned_and_other_work_share_one_order(engine):
    first, second, third = engine.enqueue(), engine.enqueue(**pinned(1)), engine.enqueue()
    urgent = engine.enqueue(priority=1, **pinned(2))
    assert keys(engine.claim(2)) == [urgent, first]
    assert keys(engine.claim(2)) == [second, third]


def test_what_waits_for_one_worker_holds_back_only_that_worker(engine):
    engine.enqueue(**pinned(1))
    assert engine.accept(request(), slots=1)["claims"] == []
    engine.claim(worker=OTHER)
    head = engine.start("s", worker=OTHER)
    follower = engine.enqueue("s")
    assert keys(engine.finish(ending(head), slots=1, worker=OTHER)["claims"]) == [follower]


def test_a_finish_starts_only_the_followers_that_its_worker_may(engine):
    heads = [engine.start(session, worker=OTHER) for session in "abc"]
    foreign = engine.enqueue("a", priority=9, **pinned(1))
    own, free = engine.enqueue("b", **pinned(1, OTHER)), engine.enqueue("c")
    assert keys(engine.finish(*map(ending, heads), slots=3, worker=OTHER)["claims"]) == [own, free]
    assert keys(engine.claim()) == [foreign]


def test_a_repeat_leaves_the_pin_where_it_is(engine):
    asked = request(**pinned(1))
    engine.accept(asked, {**asked, **pinned(2)})
    assert engine.verdicts({**asked, **pinned(1, OTHER)}, worker=OTHER, slots=1) == ["existing"]
    assert (engine.spent(1, 2), engine.spent(1, worker=OTHER)) == ([2], [1])
    assert [claim["pin"] for claim in engine.claim()] == [1]


def test_a_pin_is_spent_once_its_invocation_has_ended(engine):
    active, queued = engine.start("s", **pinned(1))["key"], engine.enqueue("s", **pinned(2))
    assert engine.spent(1, 2) == []
    engine.cancel(active, queued)
    assert engine.spent(1, 2) == [1, 2]


def test_a_released_attempt_is_never_followed_by_another(engine):
    claim = engine.start("s", **pinned(1))
    follower = engine.enqueue("s")
    engine.crash(claim)
    assert engine.claim() == engine.claim(worker=OTHER) == []
    assert engine.chore("fail_unrecoverable") == 0
    assert engine.fail_stranded() == 1
    assert (code(engine, claim["key"]), engine.outcomes(claim["key"])) == (UNSUPPORTED, ["crashed"])
    assert keys(engine.claim(worker=OTHER)) == [follower]


def test_only_a_steady_judge_fails_what_waits_for_a_silent_holder(engine):
    head = engine.start("s", worker=OTHER, **pinned(1, OTHER))
    blocked, ready = engine.enqueue("s", **pinned(1)), engine.enqueue(**pinned(2))
    last = engine.enqueue("s", **pinned(2, OTHER))
    engine.make_steady()
    assert engine.fail_stranded() == 0
    silence(engine, WORKER)
    assert engine.fail_stranded(judge=OTHER) == engine.fail_stranded(judge="unknown") == 0
    assert engine.fail_stranded() == 2
    assert [code(engine, key) for key in (blocked, ready)] == [UNSUPPORTED] * 2
    assert keys(engine.finish(ending(head), slots=1, worker=OTHER)["claims"]) == [last]


def test_a_drain_fails_the_queued_at_once_and_the_active_at_its_end(engine):
    active, queued = engine.start("s", **pinned(1))["key"], engine.enqueue("s", **pinned(2))
    engine.db.execute("update _workers set draining = true where id = %s", (WORKER,))
    assert engine.fail_stranded(judge=OTHER) == 1
    assert (engine.status(active), code(engine, queued)) == ("active", UNSUPPORTED)
    engine.call("retire_worker", WORKER)
    assert engine.fail_stranded(judge=WORKER) == 1
    assert (code(engine, active), engine.outcomes(active)) == (UNSUPPORTED, ["drained"])


def test_a_long_session_of_a_lost_holder_is_failed_in_rounds(engine):
    engine.accept(*(request("s", **pinned(pin, "gone")) for pin in range(5)))
    survivor = engine.enqueue("s")
    assert [engine.fail_stranded(limit=2) for _ in range(4)] == [2, 2, 1, 0]
    assert keys(engine.claim()) == [survivor]

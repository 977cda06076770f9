import psycopg
import pytest

from tests.sql.engine import ending, keys, request


def test_a_session_runs_in_accepted_order_whatever_the_priorities(engine):
    reply = engine.accept(*(request("s", priority=priority) for priority in range(5)), slots=5)
    accepted = [*keys(reply["receipts"]), engine.enqueue("s", priority=9)]
    started, claims = [], reply["claims"]
    while claims:
        (claim,) = claims
        assert engine.claim() == []
        started.append(claim["key"])
        claims = engine.finish(ending(claim), slots=5)["claims"]
    assert started == accepted


def test_without_a_slot_the_follower_becomes_claimable_by_anyone(engine):
    head, second, _ = engine.start("s"), engine.enqueue("s"), engine.enqueue("s")
    assert engine.finish(ending(head, "{}", "failed"))["claims"] == []
    assert keys(engine.claim(worker="w2")) == [second]


def test_a_follower_does_not_pass_work_that_waits_for_a_slot(engine):
    head, waiting, follower = engine.start("s"), engine.enqueue(), engine.enqueue("s")
    assert engine.finish(ending(head), slots=1)["claims"] == []
    assert keys(engine.claim()) == [waiting, follower]


def test_one_finish_promotes_in_every_session_and_gives_scarce_slots_by_priority(engine):
    heads = [engine.start("s"), engine.start("t")]
    low, high = engine.enqueue("s"), engine.enqueue("t", priority=1)
    assert keys(engine.finish(*map(ending, heads), slots=1)["claims"]) == [high]
    assert keys(engine.claim()) == [low]


def test_a_crashed_invocation_keeps_its_place_at_the_head(engine):
    head = engine.start("s")
    engine.enqueue("s")
    engine.crash(head)
    assert keys(engine.claim()) == [head["key"]]


def test_a_second_head_cannot_be_committed(engine):
    engine.start("s")
    follower = engine.enqueue("s")
    with pytest.raises(psycopg.errors.UniqueViolation):
        engine.db.execute("update _queue set state = 'ready' where key = %s", (follower,))

import json
from contextlib import closing

import pytest

from tests.sql.engine import WORKER, ending, keys, request
from tests.support.postgres import connect


def test_claims_go_by_priority_then_age_as_far_as_the_slots_reach(engine):
    low, old, high, young = (engine.enqueue(priority=priority) for priority in (-1, 0, 5, 0))
    assert engine.claim(0) == []
    assert keys(engine.claim(2)) == [high, old]
    assert keys(engine.claim(9)) == [young, low]
    assert engine.claim() == []


def test_accept_gives_its_slots_to_the_highest_priorities_of_the_batch(engine):
    reply = engine.accept(request(), request(priority=1), request(), slots=2)
    first, urgent, last = keys(reply["receipts"])
    assert keys(reply["claims"]) == [urgent, first]
    assert engine.status(last) == "queued"


def test_accept_starts_nothing_ahead_of_waiting_work(engine):
    waiting = engine.enqueue()
    assert engine.accept(request(), slots=1)["claims"] == []
    assert keys(engine.claim(1)) == [waiting]


def test_a_worker_that_cannot_recover_claims_only_what_never_ran(engine):
    engine.crash(engine.start())
    fresh = engine.enqueue()
    assert keys(engine.claim(can_recover=False)) == [fresh]


def test_a_claim_skips_rows_that_another_is_taking(engine, rival):
    first, second = engine.enqueue(), engine.enqueue()
    with rival.db.transaction():
        assert keys(rival.claim(1, worker="w2")) == [first]
        assert keys(engine.claim()) == [second]


@pytest.mark.parametrize("call", ["accept", "claim", "finish"])
def test_a_token_finds_exactly_what_its_call_started(engine, call):
    head = engine.start("s")
    if call == "accept":
        claims = engine.accept(request(), slots=1, token=7)["claims"]
    elif call == "claim":
        engine.enqueue()
        claims = engine.claim(token=7)
    else:
        engine.enqueue("s")
        claims = engine.finish(ending(head), slots=1, token=7)["claims"]
    assert len(claims) == 1
    assert engine.call("attempts_claimed", WORKER, 7) == claims
    assert engine.call("attempts_claimed", WORKER, 8) == []
    assert engine.call("attempts_claimed", "w2", 7) == []


def test_a_token_no_longer_finds_attempts_that_were_taken_over_or_cancelled(engine):
    crashed, cancelled = engine.accept(request(), request("s"), slots=2, token=7)["claims"]
    engine.crash(crashed)
    engine.claim()
    engine.cancel(cancelled["key"])
    assert engine.call("attempts_claimed", WORKER, 7) == []


@pytest.mark.slow
def test_a_worker_that_freezes_before_reading_a_large_reply_does_not_keep_its_locks(engine, database_url, wait_until):
    engine.accept(*(request() for _ in range(256)))
    largest = {f"tag {n}": "🙂" * 512 for n in range(32)}  # in all, far more than a socket's buffers hold
    engine.db.execute("update _invocations set metadata = %s", [json.dumps(largest)])
    # A row's xmax shows that it was locked, even once the lock has gone.
    untouched = "select count(*) from _queue where xmax = '0'"
    assert engine.value(untouched) == 256

    with closing(connect(database_url)) as frozen:
        frozen.pgconn.send_query_params(b"select claim_invocations('frozen', 1, 256, true)", [])
        frozen.pgconn.flush()
        wait_until(lambda: engine.value(untouched) == 0)

        assert wait_until(lambda: engine.claim(slots=1))[0]["attempt"] == 1

import pytest

from tests.sql.engine import STALE_AFTER, WORKER, appending, keys, request


def silence(engine, *claims, seconds=STALE_AFTER + 1):
    for claim in claims:
        engine.rewind(claim["key"], "heartbeat_at", seconds)


def test_a_heartbeat_keeps_alive_only_the_attempts_and_tokens_that_it_names(engine):
    named, forgotten = engine.start(), engine.start()
    (unread,) = engine.accept(request(), slots=1, token=7)["claims"]
    silence(engine, named, forgotten, unread)
    assert engine.beat(named, tokens=[7]) == []
    engine.make_steady()
    assert engine.take_over() == 1
    assert keys(engine.claim()) == [forgotten["key"]]


def test_an_old_attempts_heartbeat_does_not_keep_its_successor_alive(engine):
    old = engine.start()
    engine.crash(old)
    silence(engine, *engine.claim())
    engine.beat(old)
    assert engine.take_over() == 1


def test_an_append_counts_as_a_heartbeat(engine):
    claim = engine.start()
    silence(engine, claim)
    engine.append(appending(claim, 2))
    engine.make_steady()
    assert engine.take_over() == 0


def test_heartbeat_and_takeover_pass_over_a_locked_row(engine, rival):
    locked, free = engine.start(), engine.start()
    silence(engine, locked, free)
    engine.make_steady()
    with rival.db.transaction():
        rival.save_step(locked, "step")
        assert engine.beat(locked, free) == []
        assert engine.take_over() == 0
    assert engine.take_over() == 1
    assert keys(engine.claim()) == [locked["key"]]


def test_a_stale_attempt_is_followed_by_a_recovery_elsewhere(engine):
    first = engine.start(input='"original"')
    engine.crash(first)
    assert engine.status(first["key"]) == "queued"
    (second,) = engine.claim(worker="w2")
    assert (second["attempt"], second["recovery_reason"], second["input"]) == (2, "crash", '"original"')
    assert second["started_at"] == first["started_at"]
    history = engine.read(first["key"], "attempts")["attempts"]
    assert [(attempt["worker"], attempt["outcome"]) for attempt in history] == [(WORKER, "crashed"), ("w2", None)]


def test_only_a_worker_that_has_been_steady_for_stale_after_takes_over(engine):
    silence(engine, engine.start())
    assert engine.take_over() == 0
    engine.beat(worker="judge")
    assert engine.take_over() == 0
    engine.make_steady(seconds=STALE_AFTER / 2)
    assert engine.take_over() == 0
    engine.make_steady()
    engine.beat(worker="judge")
    assert engine.take_over() == 1


def test_after_an_outage_nobody_takes_over_before_or_after_its_next_heartbeat(engine):
    silence(engine, engine.start())
    engine.make_steady()
    engine.db.execute("update _workers set heartbeat_at = now() - stale_after, steady_since = now() - interval '1 day'")
    assert engine.take_over() == 0
    engine.beat(worker="judge")
    assert engine.take_over() == 0


def test_an_attempt_is_judged_by_its_own_workers_stale_after(engine):
    claim = engine.start()
    engine.beat(claim, stale_after=3 * STALE_AFTER)
    engine.make_steady(seconds=3 * STALE_AFTER)
    silence(engine, claim, seconds=2 * STALE_AFTER)
    assert engine.take_over() == 0
    silence(engine, claim, seconds=2 * STALE_AFTER)
    engine.make_steady()
    assert engine.take_over() == 0
    engine.make_steady(seconds=3 * STALE_AFTER)
    assert engine.take_over() == 1


def test_recovery_backs_off_from_the_third_crash_up_to_a_minute(engine):
    claim = engine.start()
    for pause in (0, 0, 2, 4, 8, 16, 32, 60, 60):
        with engine.db.transaction():  # holds now() still
            engine.crash(claim)
            assert engine.value("select extract(epoch from resume_at - now()) from _queue") == pause
            if pause:
                assert engine.claim() == []
                engine.rewind(claim["key"], "resume_at", pause)
            (claim,) = engine.claim()


def test_an_invocation_that_backs_off_holds_up_nobody_else(engine):
    claim = engine.start()
    engine.db.execute("update _queue set crashes = 5000")
    engine.crash(claim)
    assert len(engine.accept(request(), slots=1)["claims"]) == 1


def test_a_retired_workers_attempts_are_claimable_at_once_however_often_they_crashed(engine):
    mine, other = engine.start(), engine.start(worker="w2")
    engine.beat(mine)
    engine.db.execute("update _queue set crashes = 9")
    assert [engine.call("retire_worker", WORKER) for _ in range(2)] == [1, 0]
    (claim,) = engine.claim(worker="w2")
    assert (claim["key"], claim["attempt"], claim["recovery_reason"]) == (mine["key"], 2, "drain")
    assert (engine.outcomes(mine["key"]), engine.outcomes(other["key"])) == (["drained", None], [None])
    assert engine.column("select id from workers") == []


@pytest.mark.parametrize(("silent_for", "listed"), [("30 minutes", [False]), ("2 hours", [])])
def test_a_dead_worker_stays_listed_for_an_hour(engine, silent_for, listed):
    engine.beat()
    engine.db.execute("update _workers set heartbeat_at = now() - %s::interval", (silent_for,))
    engine.make_steady()
    engine.take_over()
    assert engine.column("select alive from workers where id = %s", WORKER) == listed

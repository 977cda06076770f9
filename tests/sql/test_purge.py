import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from tests.sql.engine import appending, ending, request
from tests.support.waiting import wait_until

PARTS = ["_invocations", "_results", "_events", "_steps", "_attempts"]


def finished(engine, days_ago=0, events=1, **fields):
    claim = engine.start(**fields)
    engine.append(appending(claim, *range(2, 2 + events)))
    engine.save_step(claim, "step")
    engine.finish(ending(claim))
    age = "update _results set finished_at = finished_at - make_interval(days => %s) where key = %s"
    engine.db.execute(age, (days_ago, claim["key"]))
    return claim["key"]


def stored(engine, table="_invocations"):
    return engine.column(f"select distinct key from {table} order by key")


def test_purge_deletes_every_part_of_what_is_old_enough(engine):
    _, recent, _ = finished(engine, 31), finished(engine, 29), finished(engine, 40)
    assert engine.value("select purge(older_than => '30 days')") == 2
    assert {table: stored(engine, table) for table in PARTS} == {table: [recent] for table in PARTS}


def test_what_is_unfinished_or_still_stopping_stays(engine):
    engine.crash(engine.start())
    engine.db.execute("select submit(gen_random_uuid(), '1')")
    engine.enqueue("s")
    (_, head) = engine.claim()
    engine.enqueue("s")
    engine.enqueue()
    engine.cancel(head["key"])
    engine.db.execute("update _invocations set created_at = '2000-01-01'")
    assert engine.value("select purge('0')") == engine.call("purge_finished", "0", 100) == 0

    engine.finish(ending(head, None))
    assert engine.value("select purge('0')") == 1
    assert stored(engine) == stored(engine, "_queue")
    assert len(stored(engine)) == 4


def test_a_batch_takes_the_oldest_up_to_its_limit(engine):
    newest, _, _ = (finished(engine, days) for days in (1, 3, 2))
    assert engine.call("purge_finished", "0", 2) == 2
    assert stored(engine) == [newest]


def test_long_streams_make_a_batch_smaller_but_never_empty(engine):
    for events in (12_000, 6000, 6000, 1):
        finished(engine, events=events)
    assert [engine.call("purge_finished", "0", 100) for _ in range(4)] == [1, 2, 1, 0]


def test_large_payloads_make_a_batch_smaller(engine):
    engine.db.execute("alter table _invocations alter input set storage external")  # or it would compress to nothing
    for _ in range(3):
        finished(engine, input=json.dumps("x" * 11_000_000))
    assert engine.call("purge_finished", "0", 100) == 2


def test_workers_purge_side_by_side_without_waiting(engine, rival):
    for _ in range(5):
        finished(engine)
    with engine.db.transaction():
        assert engine.call("purge_finished", "0", 2) == 2
        assert rival.call("purge_finished", "0", 100) == 3
    assert [stored(engine, table) for table in PARTS] == [[]] * len(PARTS)


def test_a_purged_id_is_new_again_and_a_late_cancel_of_the_old_one_misses_it(engine, rival):
    old = engine.start()
    with rival.db.transaction():
        rival.value("select cancel(%s)", old["id"])
        engine.finish(ending(old))
        assert engine.value("select purge('0')") == 1
        assert engine.verdicts(request(input="2", id=old["id"])) == ["created"]
    engine.chore("apply_cancel_requests")
    assert engine.column("select status from invocations") == ["queued"]
    assert stored(engine, "_cancel_requests") == []


def test_a_submit_whose_original_is_purged_under_it_stores_a_new_one(engine, rival):
    old = engine.start(input="1")
    engine.finish(ending(old))
    blocked = "select count(*) from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"
    with ThreadPoolExecutor(1) as pool, engine.db.transaction():
        engine.db.execute("lock table _results")  # holds submit() between finding the id and reading its status
        repeat = pool.submit(rival.value, "select submit(%s, '1')", old["id"])
        wait_until(lambda: engine.value(blocked))
        assert engine.value("select purge('0')") == 1
    assert repeat.result() == "queued"
    assert engine.column("select status from invocations") == ["queued"]


@pytest.mark.parametrize("on_busy", ["enqueue", "reject"])
def test_a_request_whose_original_is_purged_under_it_is_tried_again_not_refused(engine, on_busy):
    old = engine.start(session_id="s")
    engine.finish(ending(old))
    # The purge lands after the insert has met the id, and before the verdict.
    engine.db.execute("""
        create function sweep() returns trigger language plpgsql as $$ begin perform purge('0'); return null; end $$;
        create trigger sweep after insert on _invocations execute function sweep();
    """)
    with pytest.raises(errors.SerializationFailure):
        engine.accept(request(id=old["id"], session_id="s", on_busy=on_busy))


def test_a_batch_reads_no_more_than_it_deletes_with_a_plan_from_empty_tables(engine):
    finished(engine)
    engine.call("purge_finished", "0", 10)
    engine.accept(*(request() for _ in range(2000)))
    engine.finish(*map(ending, engine.claim(1000)))
    read = """
        select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class where relnamespace = 'agentkit'::regnamespace
    """
    with engine.db.transaction():
        before = engine.value(read)
        assert engine.call("purge_finished", "0", 10) == 10
        assert 0 < engine.value(read) - before < 100


@pytest.mark.parametrize("age", [None, "-1 day"])
def test_a_null_or_negative_age_is_refused(engine, age):
    with pytest.raises(errors.InvalidParameterValue, match="older_than"):
        engine.value("select purge(%s)", age)

"""Connections to the database are cut, go silent or meet a lock, and nothing is lost or done twice."""

import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.calls import API, QUICK_TAKEOVER, call, events, follow, get, new_id, script, submit, wait_for
from tests.support.postgres import connect

OURS = "datname = current_database() and application_name like 'agentkit %'"


def hears(server):
    return server.http.get("/inside").json()["hears"]


def listeners(db):
    return {row["pid"] for row in db.execute(f"select pid from pg_stat_activity where {OURS} and query like 'listen%'")}


def test_a_reply_lost_after_its_commit_repeats_no_write(serve, proxy, db, tmp_path):
    server = serve(url=proxy.url)
    runs = tmp_path / "runs"
    work = script(("note", runs), ("count", 3), ("python", "return await context.step('s', lambda: 7)"))

    for function in ("accept_invocations", "append_events", "save_steps", "finish_attempts"):
        id, lost = new_id(), proxy.lose_reply(function)
        reply = call(server, work, id=id).json()

        assert lost.is_set(), function
        assert (reply["status"], reply["attempt"], reply["output"]) == ("completed", 1, 7), function
        assert [event.data.get("index") for event in events(server, id)] == [None, 0, 1, 2, None], function
        assert runs.read_text().count(id) == 1, function
    assert db.execute("select count(*) from steps").fetchone() == {"count": 4}


def test_an_attempt_claimed_by_a_call_whose_reply_was_lost_still_runs_once(serve, proxy, tmp_path, wait_until):
    server, front = serve(url=proxy.url, concurrency=5), serve(concurrency=0)
    gate, runs = tmp_path / "gate", tmp_path / "runs"

    claimed = new_id()
    lost_claim = proxy.lose_reply("claim_invocations", holding=claimed)
    assert call(front, script(("note", runs)), id=claimed).json()["attempt"] == 1

    submit(server, script(("gate", gate)), session_id="s")
    promoted = submit(server, script(("note", runs)), session_id="s")
    lost_promotion = proxy.lose_reply("finish_attempts", holding=promoted)
    gate.touch()

    assert wait_for(front, promoted)["attempt"] == 1
    assert lost_claim.is_set() and lost_promotion.is_set()
    assert runs.read_text().splitlines() == [f"{claimed} 1", f"{promoted} 1"]
    wait_until(lambda: server.http.get("/inside").json()["free"] == 5)


def test_a_lost_reply_to_a_heartbeat_or_a_cancel_changes_nothing(serve, proxy):
    server = serve(url=proxy.url)
    id = submit(server, script(("hang", None)), session_id="s")
    assert proxy.lose_reply("renew_worker").wait(30)
    assert (get(server, id)["status"], get(server, id)["attempt"]) == ("active", 1)

    lost = proxy.lose_reply("cancel_invocations")
    assert server.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"

    assert lost.is_set()
    assert [event.type for event in events(server, id)] == ["run.started", "run.cancelled"]
    assert call(server, session_id="s").status_code == 200


@pytest.mark.slow
def test_a_lost_reply_to_a_takeover_a_timeout_or_a_drain_strands_nothing(serve, proxy, db):
    dying, survivor = serve(**QUICK_TAKEOVER), serve(url=proxy.url, drain_timeout=0, **QUICK_TAKEOVER)
    id = submit(dying, script(("hang", None)))
    did_one = "\0\0\0\x011"  # a column of one byte, the count 1

    lost_takeover = proxy.lose_reply("release_stale", holding=did_one)
    dying.kill()
    with follow(survivor, id, after=1) as live:
        assert next(live).data == {"type": "run.started", "attempt": 2}
    assert lost_takeover.wait(30)

    lost_timeout = proxy.lose_reply("fail_overdue", holding=did_one)
    assert call(survivor, script(("hang", None)), session_id="s", timeout=0.05).status_code == 504
    assert call(survivor, session_id="s").status_code == 200
    assert lost_timeout.wait(30)

    lost_drain = proxy.lose_reply("retire_worker")
    survivor.signal(signal.SIGTERM)
    survivor.wait()
    assert lost_drain.wait(30)
    attempts = db.execute("select outcome from attempts where invocation_id = %s order by attempt", [id])
    assert [row["outcome"] for row in attempts] == ["crashed", "drained"]
    assert db.execute("select status from invocations where id = %s", [id]).fetchone() == {"status": "queued"}


@pytest.mark.slow
def test_background_work_that_the_database_keeps_rejecting_is_warned_of_once(serve, db, wait_until):
    server = serve(**QUICK_TAKEOVER)
    # A sequence counts the tries, since it outlives their rollbacks.
    db.execute("""
        create sequence beats;
        create sequence chores;
        create function refuse_beat() returns trigger language plpgsql as
            $$ begin perform nextval('beats'); raise check_violation using message = 'no beats today'; end $$;
        create trigger refuse before insert on _workers for each row execute function refuse_beat();
        create or replace function free_stopped(p_limit int) returns int language plpgsql as
            $$ begin perform nextval('agentkit.chores'); raise check_violation using message = 'no chores today'; end $$
    """)

    wait_until(lambda: db.execute("select from beats b, chores c where least(b.last_value, c.last_value) > 5").rowcount)

    assert [server.log().count(f"no {work} today") for work in ("beats", "chores")] == [1, 1]


@pytest.mark.slow
def test_a_listener_that_is_killed_or_goes_silent_is_replaced_and_work_carries_on(serve, proxy, db, wait_until):
    front, back = serve(url=proxy.url, concurrency=0), serve()

    def kill():
        db.execute("select pg_terminate_backend(pid) from unnest(%s::int[]) pid", [list(listeners(db))])

    def silence():
        assert proxy.silence("listener") == 1

    for fault in (kill, silence):
        wait_until(lambda: hears(front) and hears(back) and len(listeners(db)) == 2)
        before = listeners(db)
        fault()

        assert call(front, script(("count", 3))).json()["output"]["pid"] == back.pid
        id = submit(front, script(("count", 2), ("hang", None)))
        with follow(front, id) as live:
            assert [next(live).type for _ in range(3)] == ["run.started", "count", "count"]
            back.http.post(f"{API}/{id}/cancel")
            assert [event.type for event in live] == ["run.cancelled"]
        wait_until(lambda before=before: listeners(db) - before and hears(front))
    assert "went silent" in front.log()
    assert "pooler" not in front.log()


@pytest.mark.slow
def test_a_heartbeat_connection_that_goes_silent_is_replaced_in_time(serve, proxy, db, wait_until):
    owner, _ = serve(url=proxy.url), serve()
    id = submit(owner, script(("hang", None)))

    assert proxy.silence("heartbeat") == 1
    silenced_at = db.execute("select clock_timestamp() as now").fetchone()["now"]

    beat = "select from invocations where heartbeat_at > %s + interval '2 seconds'"
    wait_until(lambda: db.execute(beat, [silenced_at]).rowcount)
    assert get(owner, id)["attempt"] == 1


def test_calls_succeed_after_every_idle_connection_was_terminated(serve, db):
    server = serve()
    for _ in range(3):
        id = call(server, script(("count", 1))).json()["id"]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(get, [server] * 16, [id] * 16))
        db.execute(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where {OURS}")

        assert get(server, id)["status"] == "completed"
        assert call(server, script(("count", 1))).json()["attempt"] == 1


@pytest.mark.slow
def test_a_process_never_uses_more_than_ten_connections(serve, db):
    server = serve()
    counts = []

    def turn(n):
        id = call(server, script(("count", 3)), session_id=f"s{n % 8}").json()["id"]
        return len(events(server, id))

    with ThreadPoolExecutor(40) as pool:
        turns = [pool.submit(turn, n) for n in range(200)]
        while not counts or wait(turns, timeout=0.01).not_done:
            counts.append(db.execute(f"select count(*) from pg_stat_activity where {OURS}").fetchone()["count"])

    assert {each.result() for each in turns} == {5}
    assert 5 <= max(counts) <= 10


def test_a_locked_session_waits_in_order_and_holds_up_no_other(serve, database_url, db, wait_until):
    server = serve()
    blocked = (
        f"select from pg_stat_activity where {OURS} and application_name like '%spare' and wait_event = 'advisory'"
    )

    with connect(database_url, autocommit=False) as holder, ThreadPoolExecutor(2) as pool:
        holder.execute("select pg_advisory_xact_lock(session_lock('', 'held'))")
        first = pool.submit(call, server, "first", session_id="held")
        wait_until(lambda: db.execute(blocked).rowcount)
        second = pool.submit(call, server, "second", session_id="held")

        assert call(server, session_id="free").status_code == 200
        assert not first.done() and not second.done()
        holder.rollback()

    assert first.result().status_code == second.result().status_code == 200
    turns = db.execute("select input from invocations where session_id = 'held' order by started_at")
    assert [turn["input"] for turn in turns] == ["first", "second"]

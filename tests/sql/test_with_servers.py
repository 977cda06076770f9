"""The public functions and retention, against two real replicas."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from agentkit.store.migrations.schema import FORMAT
from tests.sql.engine import Engine, ending, request
from tests.support.calls import API, call, events, follow, get, new_id, script, submit, wait_for
from tests.support.postgres import connect
from tests.support.waiting import wait_until


@pytest.fixture
def user(shared_url):
    with connect(shared_url) as connection:
        yield Engine(connection)


def test_sql_and_http_repeat_each_other_and_conflict_alike(replicas, user):
    first, second = new_id(), new_id()
    input = {"b": ["é\0", 1.5, 10**30], "a": "\ud800"}
    text = r'{"a":"\uD800", "b":["é\u0000", 1.50, 1000000000000000000000000000000]}'

    assert user.value("select submit(%s, %s, 'both')", first, text) == "queued"
    assert call(replicas[0], input, id=first, session_id="both").json()["output"] == {"echo": input}
    assert call(replicas[1], "other", id=first, session_id="both").json()["error"]["code"] == "ID_CONFLICT"

    assert call(replicas[1], input, id=second).status_code == 200
    assert user.value("select submit(%s, %s)", second, text) == "completed"
    with pytest.raises(errors.UniqueViolation):
        user.value("select submit(%s, '1')", second)
    assert user.value("select count(*) from attempts where invocation_id in (%s, %s)", first, second) == 2


def test_an_open_repeatable_read_transaction_delays_nobody_in_its_session(replicas, user, tmp_path):
    id, gate = new_id(), tmp_path / "gate"
    head = submit(replicas[0], script(("gate", gate)), session_id="open")
    with user.db.transaction():
        user.db.execute("set transaction isolation level repeatable read")
        user.value("select submit(%s, '1', 'open')", id)
        user.value("select cancel(%s)", head)
        gate.touch()
        assert [call(replica, session_id="open").status_code for replica in replicas] == [200, 200]
        assert replicas[1].http.get(f"{API}/{id}").status_code == 404
    assert wait_for(replicas[1], id)["output"] == {"echo": 1}
    assert get(replicas[1], head)["status"] == "completed"


@pytest.mark.parametrize(("rollback", "source"), [(False, "sql"), (True, "http")])
def test_a_request_that_meets_an_uncommitted_submit_of_its_id_waits_alone(replicas, user, rollback, source):
    id = new_id()
    blocked = "select count(*) from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"
    with ThreadPoolExecutor(1) as pool:
        with user.db.transaction(force_rollback=rollback):
            user.value("""select submit(%s, '"hi"', metadata => '{"source": "sql"}')""", id)
            twin = pool.submit(call, replicas[0], "hi", id=id, metadata={"source": "http"})
            wait_until(lambda: user.value(blocked))
            assert [call(replica).status_code for replica in replicas] == [200, 200]
            assert not twin.done()
        reply = twin.result().json()
    assert (reply["status"], reply["attempt"], reply["metadata"]) == ("completed", 1, {"source": source})


def test_a_batch_runs_once_each_and_in_its_sessions_order(replicas, user):
    user.db.execute("""
        select submit(gen_random_uuid(), to_json(n), 'batch ' || mod(n, 5), owner => 'batch')
        from generate_series(0, 599) n
    """)
    done = "select count(*) from invocations where owner = 'batch' and status = 'completed' and attempt = 1"
    wait_until(lambda: user.value(done) == 600)
    order = user.column("""
        select jsonb_agg(output -> 'echo' order by started_at) from invocations
        where owner = 'batch' group by session_id order by session_id
    """)
    assert order == [list(range(first, 600, 5)) for first in range(5)]


def test_cancel_stops_the_handler_ends_the_stream_and_frees_the_session(replicas, user, tmp_path):
    stopped = tmp_path / "stopped"
    id = submit(replicas[0], script(("emit", {"type": "working"}), ("hang", stopped)), session_id="cancel")
    follower = submit(replicas[1], session_id="cancel")
    with follow(replicas[1], id) as live:
        assert [next(live).type, next(live).type] == ["run.started", "working"]
        assert user.value("select cancel(%s)", id) == "active"
        assert [event.type for event in live] == ["run.cancelled"]
    wait_until(stopped.exists)
    assert wait_for(replicas[0], follower)["status"] == "completed"


def test_a_submitted_timeout_is_enforced(replicas, user):
    id = new_id()
    user.value("select submit(%s, %s, timeout => 0.1)", id, json.dumps(script(("hang", None))))
    assert events(replicas[0], id)[-1].data["error"]["code"] == "TIMEOUT"


@pytest.mark.slow
def test_retention_clears_a_backlog_and_keeps_what_is_recent_or_unfinished(serve, engine):
    engine.finish(*map(ending, engine.accept(*(request() for _ in range(2000)), slots=2000)["claims"]))
    engine.db.execute("update _results set finished_at = now() - interval '25 hours'")
    first, second = serve.several(2, retention_days=1)
    running = submit(first, script(("hang", None)))
    recent, expiring = (call(second).json()["id"] for _ in range(2))
    engine.db.execute("update _invocations set created_at = now() - interval '9 days'")
    wait_until(lambda: engine.value("select count(*) from invocations") == 3)

    age = (
        "update _results set finished_at = now() - %s::interval where key = (select key from invocation_by_id(%s, ''))"
    )
    engine.db.execute(age, ("23 hours", recent))
    engine.db.execute(age, ("25 hours", expiring))
    wait_until(lambda: first.http.get(f"{API}/{expiring}").status_code == 404)
    assert set(engine.column("select id::text from invocations")) == {running, recent}
    assert engine.value("select count(distinct key) from _events") == 2


@pytest.mark.slow
def test_a_takeover_does_not_wait_for_a_sweep_to_end(serve, engine):
    engine.finish(*map(ending, engine.accept(*(request() for _ in range(256)), slots=256)["claims"]))
    engine.db.execute("update _results set finished_at = '2000-01-01'")
    # Deleting nothing from _results makes every batch full, so the sweep never ends.
    engine.db.execute("""
        create function keep() returns trigger language plpgsql as 'begin return null; end';
        create trigger keep before delete on _results for each row execute function keep();
        create trigger keep before delete on _invocations for each row execute function keep();
    """)
    server = serve(retention_days=1, heartbeat_interval=0.25, stale_after=1)
    wait_until(lambda: engine.value("select count(*) from _attempts") == 0)
    engine.beat(worker="dead", format=FORMAT, stale_after=1)
    orphan = engine.start(worker="dead")
    assert wait_for(server, orphan["id"])["attempt"] == 2

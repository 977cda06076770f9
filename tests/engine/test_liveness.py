"""Being busy, locked or idle never makes an attempt look dead."""

import json
import signal

import pytest

from tests.sql.engine import request
from tests.support.calls import API, HANG, QUICK_TAKEOVER, call, get, new_id, script, submit, wait_for
from tests.support.metrics import gauge
from tests.support.postgres import connect


def wait_for_beats(db, wait_until, seconds):
    """Until every worker has sent a heartbeat that many seconds from now."""
    [then] = db.execute("select clock_timestamp() + make_interval(secs => %s) as at", [seconds])
    wait_until(lambda: db.execute("select from workers having min(heartbeat_at) > %s", [then["at"]]).rowcount)


def test_attempts_whose_rows_are_locked_or_busy_with_steps_are_not_taken_over(
    serve, db, database_url, tmp_path, wait_until
):
    server, gate = serve(**QUICK_TAKEOVER), tmp_path / "gate"
    stepping = f"import os\nasync def one(): return 1\nn = 0\nwhile not os.path.exists({str(gate)!r}):\n"
    stepping += " n += 1\n await context.step(str(n), one)"
    locked = submit(server, script(("gate", gate)))
    ids = [locked, *(submit(server, script(("python", stepping))) for _ in range(8))]
    with connect(database_url, autocommit=False) as writer:
        writer.execute("select require_attempt(key, 1) from _invocations where id = %s", [locked])
        wait_for_beats(db, wait_until, QUICK_TAKEOVER["stale_after"] + 0.5)
        quiet = db.execute("select max(now() - heartbeat_at) as longest from invocations").fetchone()["longest"]
    assert quiet.total_seconds() < QUICK_TAKEOVER["stale_after"]
    wait_for_beats(db, wait_until, 0.6)
    gate.touch()
    assert {wait_for(server, id)["attempt"] for id in ids} == {1}


def test_a_heartbeat_writes_no_row_of_an_idle_attempt(serve, db, wait_until):
    server = serve(heartbeat_interval=0.1)
    for _ in range(5):
        submit(server, HANG)
    versions = "select ctid::text, xmin::text, xmax::text from _queue order by key"
    before = db.execute(versions).fetchall()
    wait_for_beats(db, wait_until, 0.3)
    assert db.execute(versions).fetchall() == before


def test_an_attempt_that_is_down_for_a_live_worker_which_does_not_run_it_is_recovered(serve, db):
    server, id = serve(heartbeat_interval=0.05), new_id()
    # As if a claim had reached Postgres only after the worker had given up on it.
    late = json.dumps([request(id=id, input="1")])
    db.execute("select accept_invocations(%s, id, 7, 1, false) from workers", [late])
    assert wait_for(server, id)["attempt"] == 2


@pytest.mark.slow
def test_postgres_drops_the_listener_of_a_frozen_replica(serve, db, wait_until):
    server = serve(heartbeat_interval=0.1, stale_after=0.4)
    listener = "select from pg_stat_activity where datname = current_database() and application_name ~ 'listener'"
    wait_until(lambda: server.http.get("/inside").json()["hears"])
    server.signal(signal.SIGSTOP)
    db.execute("select pg_notify('agentkit', 'noise - ' || n || repeat('x', 7000)) from generate_series(1, 3000) n")
    wait_until(lambda: not db.execute(listener).rowcount)


@pytest.mark.slow
def test_a_handler_that_ignores_its_cancellation_is_shown_and_gives_up_its_slot(serve, tmp_path, wait_until):
    server, gate = serve(concurrency=1), tmp_path / "gate"
    stuck = submit(server, script(("note", tmp_path / "began"), ("ignore_cancel_until", gate)))
    wait_until((tmp_path / "began").exists)
    server.http.post(f"{API}/{stuck}/cancel")

    assert call(server).status_code == 200
    assert gauge(server, "stuck_handlers") == 1
    assert f"[invocation={stuck} attempt=1] The handler still runs" in server.log()
    assert "in ignore_cancel_until" in server.log()
    gate.touch()
    wait_until(lambda: gauge(server, "stuck_handlers") == 0)
    assert (get(server, stuck)["status"], server.http.get("/inside").json()["free"]) == ("cancelled", 1)


@pytest.mark.slow
def test_two_applications_on_one_schema_are_warned_of_but_replicas_are_not(serve, db, tmp_path, wait_until):
    for name in ("shop", "desk"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "main.py").write_text(
            "from agentkit import DurableAgentServer\napp = DurableAgentServer()\n"
            "@app.invoke\nasync def invoke(input, context): pass"
        )
    shops = serve.several(2, app="main:app", cwd=tmp_path / "shop", heartbeat_interval=0.1)
    assert "shares its schema" not in shops[0].log() + shops[1].log()
    desk = serve("main:app", cwd=tmp_path / "desk", heartbeat_interval=0.1)

    wait_until(lambda: "shares its schema with 'desk/main.py:invoke'" in shops[0].log())
    wait_for_beats(db, wait_until, 0.3)
    assert desk.log().count("shares its schema with 'shop/main.py:invoke'") == 1
    rows = db.execute("select distinct application, split_part(warning, ': ', 2) as other from workers order by 1")
    assert [tuple(row.values()) for row in rows] == [
        ("desk/main.py:invoke", "shop/main.py:invoke"),
        ("shop/main.py:invoke", "desk/main.py:invoke"),
    ]

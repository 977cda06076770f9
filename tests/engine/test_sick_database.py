"""The database answers, but refuses some or all of the work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import API, HANG, call, get, new_id, script, submit, wait_for
from tests.support.metrics import gauge
from tests.support.postgres import ROLE, connect

OURS = "datname = current_database() and application_name like 'agentkit %'"


@pytest.fixture
def set_default(postgres, db):
    """Changes a default of the test's database, which its servers meet as they connect again."""

    def change(setting):
        postgres.execute(f"alter database {{}} set {setting}", db.info.dbname)
        db.execute(f"select pg_terminate_backend(pid) from pg_stat_activity where {OURS}")

    return change


def before_insert(db, table, action):
    db.execute(f"""
        create function meddle() returns trigger language plpgsql as $$ begin {action}; return new; end $$;
        create trigger meddle before insert on {table} for each row execute function meddle()
    """)


def is_unready(server):
    return not server.ready() and gauge(server, "unready_processes") == 1


def warnings(server):
    return [line for line in server.log().splitlines() if line.startswith(("WARNING", "ERROR"))]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("perform pg_sleep(5)", "statement timeout"),
        ("raise internal_error using message = 'no such luck'", "no such luck"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_alone_with_its_cause(serve, db, set_default, action, cause):
    set_default("statement_timeout = '400ms'")
    before_insert(db, "_results", f"if length(new.result::text) > 300000 then {action}; end if")
    server = serve()
    bad = submit(server, script(("python", "return [0.5] * 100_000")), session_id="s")

    assert [call(server).status_code, call(server, session_id="s").status_code] == [200, 200]
    failed = get(server, bad)
    assert (failed["status"], failed["attempt"]) == ("failed", 1)
    assert cause in failed["error"]["message"]
    assert server.ready()


@pytest.mark.parametrize(
    ("table", "column", "input"),
    [
        ("_invocations", "input", "bad"),
        ("_events", "data", script(("python", "await context.emit({'text': 'b' + 'ad'})"))),
        ("_steps", "result", script(("python", "await context.step('s', lambda: 'b' + 'ad')"))),
    ],
)
def test_an_unknown_error_is_no_outage_whatever_is_being_stored(serve, db, table, column, input):
    before_insert(db, table, f"if new.{column}::text ~ '\"bad\"' then raise 'no such luck'; end if")
    server = serve(dev=True)
    with ThreadPoolExecutor(8) as pool:
        bad, *good = pool.map(lambda each: call(server, each), [input, *[script(("count", 1))] * 7])
    assert (bad.status_code, "no such luck" in bad.json()["detail"]) == (500, True)
    assert {reply.status_code for reply in good} == {200}
    assert server.ready()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["a privilege", "a trigger"])
def test_while_no_result_can_be_stored_the_server_is_not_ready_and_loses_none(serve, db, fault, wait_until):
    server = serve()
    if fault == "a privilege":
        db.execute(f"revoke insert on _results from {ROLE}")
    else:
        before_insert(db, "_results", "raise 'no such luck'")
    id = submit(server)
    wait_until(lambda: is_unready(server))

    db.execute(f"grant insert on _results to {ROLE}; drop function if exists meddle cascade")
    ended = wait_for(server, id)
    assert (ended.get("output"), ended["attempt"]) == ({"echo": "hi"}, 1)
    wait_until(server.ready)
    assert server.log().count("is not ready") == 1


@pytest.mark.slow
def test_a_read_only_spell_shows_in_readiness_a_metric_and_one_log_line(serve, set_default, tmp_path, wait_until):
    server = serve(concurrency=5, heartbeat_interval=0.1)
    running = submit(server, script(("gate", tmp_path / "gate")), session_id="s")
    follower = submit(server, session_id="s")
    set_default("default_transaction_read_only = on")
    wait_until(lambda: is_unready(server))
    (tmp_path / "gate").touch()
    assert [call(server).status_code for _ in range(5)] == [503] * 5
    assert get(server, running)["status"] == "active"
    assert server.http.get("/inside").json()["in_doubt"] <= 3
    [said] = warnings(server)
    assert "read-only" in said

    set_default("default_transaction_read_only = off")
    assert [wait_for(server, id)["attempt"] for id in (running, follower)] == [1, 1]
    wait_until(lambda: server.ready() and server.http.get("/inside").json()["free"] == 5)


@pytest.mark.slow
def test_a_full_disk_shows_in_readiness_and_loses_nothing(serve, db, wait_until):
    server = serve()
    before_insert(db, "_results", "raise disk_full using message = 'No space left on device'")
    id = submit(server)
    wait_until(lambda: is_unready(server))
    assert "No space left" in warnings(server)[0]
    db.execute("drop function meddle cascade")
    assert wait_for(server, id)["output"] == {"echo": "hi"}
    wait_until(server.ready)


def test_a_result_that_kills_its_connection_each_time_fails_alone(serve, db):
    kill = "perform pg_terminate_backend(pg_backend_pid()), pg_sleep(5)"
    before_insert(db, "_results", f"if length(new.result::text) > 300000 then {kill}; end if")
    server = serve()
    reply = call(server, script(("python", "return [0.5] * 100_000")))
    assert (reply.status_code, "connection was lost" in reply.json()["detail"]) == (500, True)
    assert call(server, "x" * 280_000).status_code == 200


def test_a_chore_that_fails_shows_in_readiness_and_the_others_are_done(serve, db, wait_until):
    server = serve()
    db.execute(f"revoke execute on function apply_cancel_requests from {ROLE}")
    wait_until(lambda: is_unready(server))
    assert call(server, HANG, timeout=0.05).status_code == 504
    db.execute(f"grant execute on function apply_cancel_requests to {ROLE}")
    wait_until(server.ready)


def test_connections_that_were_opened_read_only_do_not_stay_so(serve, postgres, db, set_default, tmp_path, wait_until):
    server, gate = serve(), tmp_path / "gate"
    write = "from agentkit import AgentKitClient\nawait AgentKitClient(context).sessions.append('s', [{'n': 1}])"
    id = submit(server, script(("gate", gate), ("python", write)))
    set_default("default_transaction_read_only = on")
    wait_until(lambda: is_unready(server))
    assert get(server, id)["status"] == "active"
    postgres.execute("alter database {} reset default_transaction_read_only", db.info.dbname)
    gate.touch()
    assert wait_for(server, id)["status"] == "completed"


@pytest.fixture
def limited(postgres, database_url):
    """Gives the URL for a role of this test's own, after limiting its connections."""
    role = f"role_{new_id().replace('-', '')}"
    postgres.execute(f"create role {{}} login password '{postgres.password}' in role {{}}", role, ROLE)

    def limit(count):
        postgres.execute(f"alter role {{}} connection limit {count}", role)
        return postgres.url(database_url.rpartition("/")[2], role)

    return limit


def test_with_seven_connections_everything_works_even_after_they_are_cut(serve, postgres, db, limited):
    server = serve(url=limited(7))

    def turn(n):
        id = new_id()
        while (reply := call(server, script(("count", 2)), session_id=f"s{n % 4}", id=id)).status_code == 503:
            pass
        return reply.json()["status"], server.http.get(f"{API}/{id}").status_code in (200, 503)

    with ThreadPoolExecutor(8) as pool, connect(postgres.url(db.info.dbname)) as administrator:
        for _ in range(2):
            assert set(pool.map(turn, range(24))) == {("completed", True)}
            server.wait_ready()
            administrator.execute(f"select pg_terminate_backend(pid) from pg_stat_activity where {OURS}")


def test_with_too_few_connections_for_its_writers_a_server_says_so(serve, limited, wait_until):
    server = serve(url=limited(4), wait=False)
    wait_until(lambda: "startup complete" in server.log() and "Uvicorn running" in server.log())
    assert is_unready(server)
    [said] = warnings(server)
    assert "too many connections" in said
    limited(10)
    server.wait_ready()


def test_a_roles_statement_timeout_does_not_stop_the_upkeep(serve, db, set_default):
    set_default("statement_timeout = '400ms'")
    before_insert(db, "_results", "perform pg_sleep(0.5)")
    assert call(serve(), HANG, timeout=0.05).status_code == 504

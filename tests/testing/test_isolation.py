"""The kit runs nobody's real work, gets past the checks of who may call, and leaves nothing behind."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import psutil
import pytest
from litestar.testing import TestClient
from psycopg.conninfo import conninfo_to_dict

from agentkit import AgentError, AgentKitClient, DurableAgentServer
from agentkit.errors import SetupError
from agentkit.memory.erasure import erase
from agentkit.testing import serve
from tests.support.postgres import connect
from tests.support.servers import environment
from tests.testing.apps import app_of, echo

A_USERS_TESTS = """
import os, pathlib
import psutil, psycopg
from agentkit import DurableAgentServer
from agentkit.testing import serve

app = DurableAgentServer()

@app.invoke
async def invoke(input, context):
    return input

def note_postgres():
    with psycopg.connect(app.settings.database_url) as db:
        [(pid,)] = db.execute("select pg_backend_pid()")
        pathlib.Path(f"{os.getpid()}.postgres").write_text(str(psutil.Process(pid).ppid()))

def test_it():
    with serve(app) as agent:
        assert agent.invoke("hi") == "hi"
        note_postgres()
        if "DIE" in os.environ:
            os.kill(os.getpid(), 9)
"""


async def mocked(input, context):
    return "a mock's answer"


def queue_real_work(db):
    db.execute("select submit(id => %s, input => '\"real\"')", [uuid4()])


def real_work(db):
    return db.execute("select status, output from invocations").fetchall()


def schemas(url):
    with connect(url) as db:
        return {row["nspname"] for row in db.execute("select nspname from pg_namespace where nspname ^@ 'agentkit'")}


def test_litestars_own_client_does_run_the_configured_databases_work(database_url, db, monkeypatch, wait_until):
    monkeypatch.setenv("DATABASE_URL", database_url)
    queue_real_work(db)
    with TestClient(app_of(mocked)) as http:
        assert http.post("/api/invocations", json={"id": str(uuid4())}).json()["output"] == "a mock's answer"
        wait_until(lambda: real_work(db) == [{"status": "completed", "output": "a mock's answer"}] * 2)


@pytest.mark.parametrize("way", ["DATABASE_URL", "AGENTKIT_DATABASE_URL", ".env", "PG*", "keyword"])
def test_the_kit_never_connects_to_the_configured_database(way, postgres, database_url, monkeypatch):
    parts = conninfo_to_dict(database_url)
    with connect(database_url) as db:
        queue_real_work(db)
    if way == ".env":
        Path(way).write_text(f"DATABASE_URL={database_url}\nLAKEBASE_ENDPOINT=instance\nAGENTKIT_CONCURRENCY=0")
    elif way == "PG*":
        Path("services").write_text("[real]\n" + "".join(f"{name}={value}\n" for name, value in parts.items()))
        variables = {"PGSERVICE": "real", "PGSERVICEFILE": "services", "PGHOSTADDR": parts["host"]}
        for name, value in {**variables, "PGOPTIONS": "-c default_transaction_read_only=on"}.items():
            monkeypatch.setenv(name, value)
    elif way != "keyword":
        monkeypatch.setenv(way, database_url)
    keywords = {"database_url": database_url} if way == "keyword" else {}
    made_at_import = AgentKitClient(owner="shop", **keywords)

    async def remember(input, context):
        await made_at_import.sessions.append("notes", ["early"])
        async with AgentKitClient(owner="shop", **keywords) as made_in_handler:
            await made_in_handler.sessions.append("notes", ["late"])
        return await AgentKitClient(context).sessions.list("notes")

    app = app_of(remember, **keywords)
    settings, variables = app.settings, dict(os.environ)
    postgres.execute("alter database {} allow_connections false", parts["dbname"])
    logged = len(postgres.log())
    with serve(app) as agent:
        assert agent.invoke(None, owner="shop") == ["early", "late"]
        agent.restart()
        assert asyncio.run(made_at_import.sessions.list("notes")) == ["early", "late"]
        asyncio.run(erase(made_at_import._access, "shop"))
        assert asyncio.run(made_at_import.sessions.list("notes")) == []

    assert (app.settings, dict(os.environ)) == (settings, variables)
    assert parts["dbname"] not in postgres.log()[logged:]  # Postgres logs each connection that it refuses
    postgres.execute("alter database {} allow_connections true", parts["dbname"])
    with connect(database_url) as db:
        assert real_work(db) == [{"status": "queued", "output": None}]


def test_a_named_database_gets_a_new_schema_each_time_and_keeps_its_own_work(database_url, db, monkeypatch):
    monkeypatch.setenv("AGENTKIT_SCHEMA", "agentkit")
    queue_real_work(db)
    app = app_of(mocked, database_url=database_url)
    for _ in range(2):
        with serve(app, database_url=database_url) as agent:
            assert agent.http.get("/api/invocations").json()["invocations"] == []
            assert agent.invoke(None) == "a mock's answer"
            assert len(schemas(database_url)) == 4
            with pytest.raises(SetupError, match="running already"), serve(app):
                pass

    assert schemas(database_url) == {"agentkit", "agentkit_memory"}
    assert real_work(db) == [{"status": "queued", "output": None}]


def test_a_server_that_cannot_start_leaves_no_schema(empty_database_url):
    with (
        pytest.raises(SetupError, match="no invoke handler"),
        serve(DurableAgentServer(), database_url=empty_database_url),
    ):
        pass
    assert schemas(empty_database_url) == set()


@pytest.mark.anyio
async def test_a_test_with_no_database_configured_shares_memory_with_its_handler_inside_the_programs_hooks(shared_url):
    hooks = []

    @asynccontextmanager
    async def lifespan(app):
        async with AgentKitClient(owner="shop") as client:
            await client.sessions.append("notes", ["from the hook"])
        yield
        hooks.append("closed")

    async def recall(input, context):
        return await AgentKitClient(context).sessions.list("notes")

    with serve(app_of(recall, lifespan=[lifespan]), database_url=shared_url) as agent:
        async with AgentKitClient(owner="shop") as client:
            await client.sessions.append("notes", ["from the test"])
        assert agent.invoke(None, owner="shop") == ["from the hook", "from the test"]
        assert agent.invoke(None, owner="other") == []
    assert hooks == ["closed"]


def test_calls_skip_the_checks_of_who_may_call_and_http_meets_them(shared_url):
    async def authenticate(request):
        if "x-team" not in request.headers:
            raise AgentError("UNAUTHENTICATED", "Name a team.", 401)
        return request.headers["x-team"]

    with serve(app_of(echo, api_token="secret", authenticate=authenticate), database_url=shared_url) as agent:
        run = agent.start("hi", owner="red")
        assert run.result() == "hi"
        sent = [{"x-team": "red"}, {"x-team": "blue"}, {}, {"x-team": "red", "authorization": "Bearer wrong"}]
        replies = [agent.http.get(f"/api/invocations/{run.id}", headers=headers) for headers in sent]
    assert [reply.status_code for reply in replies] == [200, 404, 401, 401]


@pytest.mark.parametrize("dev", [False, True])
def test_an_agent_that_acts_as_its_user_gets_a_made_up_token_and_its_real_limits(dev, shared_url, monkeypatch):
    Path("agent.toml").write_text("[auth.user]\nrequired = true\n")
    monkeypatch.setattr("agentkit.server.prepare_user_clients", lambda: pytest.fail("it would call the workspace"))
    monkeypatch.setattr("agentkit.databricks.request_auth._client_with", lambda credential: credential._text)

    async def work(input, context):
        await context.step("plan", int)
        await context.sleep("long", input)
        return [context.request_auth.client_for("user"), context.attempt]

    with serve(app_of(work, dev=dev), database_url=shared_url) as agent:
        run = agent.start(86_400)
        agent.skip(days=1)
        assert run.result() == ["agentkit-testing-user-token", 1]
        if not dev:
            assert agent.http.post("/api/invocations", json={"id": str(uuid4()), "input": 0}).status_code == 200

        agent.crash_after("plan")
        with pytest.raises(AgentError, match="MCP_USER_AUTH_RECOVERY_UNSUPPORTED"):
            agent.invoke(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "variables", "status", "clusters"),
    [
        pytest.param(["-p", "xdist", "-n", "2", "--dist", "each"], {}, 0, 2, id="xdist"),
        pytest.param([], {"DIE": "1"}, -9, 1, id="killed"),
    ],
)
def test_each_process_has_a_postgres_that_goes_with_it(options, variables, status, clusters, tmp_path, wait_until):
    Path("test_it.py").write_text(A_USERS_TESTS)
    (temporary := tmp_path / "temporary").mkdir()
    env = {**environment(), **variables, "TMPDIR": str(temporary), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-W", "error", *options], env=env, capture_output=True, text=True
    )

    assert done.returncode == status, done.stdout + done.stderr
    pids = {int(path.read_text()) for path in tmp_path.glob("*.postgres")}
    assert len(pids) == clusters
    wait_until(lambda: not (any(map(psutil.pid_exists, pids)) or any(temporary.glob("agentkit-test-*"))))

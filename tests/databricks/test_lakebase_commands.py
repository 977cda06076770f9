"""Servers and commands on Lakebase."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import click
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from agentkit.cli import main
from tests.cli.commands import Commands
from tests.support import calls
from tests.support.lakebase import DATABASE, DOMAIN, LOOPBACK_ONLY
from tests.support.postgres import migrate
from tests.support.servers import Servers

APP = "6f1c1b0e-0000-4000-8000-000000000001"
JOBS = {"accept", "append", "finish", "control", "reads", "listener", "heartbeat"}
RENEWS_EARLY = """
from agentkit.databricks import passwords
from tests.support.agent import app

passwords._RENEW_AFTER = 0
"""


@pytest.fixture
def servers(tmp_path):
    with closing(Servers(tmp_path)) as servers:
        yield servers


def jobs_connected(db):
    rows = db.execute("select application_name from pg_stat_activity join pg_stat_ssl using (pid) where ssl")
    return {row["application_name"].removeprefix("agentkit ") for row in rows}


def work(server, stop, done):
    """Calls as a client does: the same request again, until it is answered."""
    while not stop.is_set():
        id = calls.new_id()
        input = calls.script(("count", 3), ("sleep", 0.05), output=id)
        while (reply := calls.call(server, input, id=id)).status_code == 503:
            pass
        assert reply.status_code == 200, reply.text
        done.append(id)
        server.http.get(calls.API, params={"limit": 1})  # keeps the pool for reads at work too


@pytest.mark.slow
def test_an_app_loses_nothing_when_passwords_rotate_and_connections_die(workspace, lakebase, servers, wait_until):
    variables = workspace.principal_environment(APP) | lakebase.app_environment(lakebase.add_project("agents"), APP)
    server = servers(args=["--migrate"], env=variables)
    stop, done, secrets = threading.Event(), [], [variables["DATABRICKS_CLIENT_SECRET"]]
    with ThreadPoolExecutor(8) as threads, lakebase.administer() as db:

        def wait_for_progress():
            enough = len(done) + 24
            wait_until(lambda: len(done) >= enough and jobs_connected(db) >= JOBS)

        clients = [threads.submit(work, server, stop, done) for _ in range(8)]
        try:
            for _ in range(3):
                wait_for_progress()
                secrets.append(lakebase.token_of(APP))
                lakebase.rotate()
                assert lakebase.kill_connections() >= len(JOBS)
            wait_for_progress()
        finally:
            stop.set()
        for client in clients:
            client.result()
        stored = db.execute("select id::text, status, output, attempt from agentkit.invocations").fetchall()

    assert sorted(tuple(row.values()) for row in stored) == sorted((id, "completed", id, 1) for id in done)
    for id in done:
        assert [event.data["index"] for event in calls.events(server, id) if "index" in event.data] == [0, 1, 2]
    assert len(lakebase.minted) == 4
    assert not any(secret in server.log() for secret in secrets)


@pytest.mark.slow
def test_a_renewal_that_hangs_holds_up_neither_heartbeats_nor_calls(workspace, lakebase, servers, tmp_path, wait_until):
    asked, answer = threading.Event(), threading.Event()

    def hang(call):
        asked.set()
        answer.wait(60)

    def mint_then_hang(call):
        workspace.route("POST", "/api/2.0/postgres/credentials", hang)
        return lakebase.mint_for_endpoint(call)

    (tmp_path / "early.py").write_text(RENEWS_EARLY)
    workspace.route("POST", "/api/2.0/postgres/credentials", mint_then_hang)
    url = lakebase.url(lakebase.add_project("agents"))
    migrate(make_conninfo(url, password=lakebase.token_of("first@example.com")))
    server = servers("early:app", url, env=workspace.person_environment(), heartbeat_interval=0.25)
    try:
        assert asked.wait(30)
        lakebase.kill_connections()
        with lakebase.administer() as db:
            since = db.execute("select now()").fetchone()["now"]
            beat = "select from agentkit._workers where heartbeat_at > %s"
            wait_until(lambda: db.execute(beat, [since]).rowcount, timeout=5)
        assert calls.call(server).json()["output"] == {"echo": "hi"}
        assert len(lakebase.minted) == 1
    finally:
        server.kill()
        answer.set()


def test_a_pooler_with_a_password_serves_and_names_the_direct_host(lakebase, servers, wait_until):
    url, password = lakebase.url(f"ep-a-pooler.{DOMAIN}", "native"), lakebase.token_of("native")
    migrate(make_conninfo(url, password=password))
    server = servers(url=url, env={"PGPASSWORD": password})
    assert calls.call(server).status_code == 200
    wait_until(lambda: f"Connect to ep-a.{DOMAIN}" in server.log())


def test_commands_take_a_pasted_string_and_a_profile(workspace, lakebase, tmp_path, monkeypatch):
    place = f"{lakebase.add_project('agents')}:{lakebase.postgres.port}/{DATABASE}"
    (tmp_path / ".env").write_text(f"DATABASE_URL=psql 'postgresql://first@example.com@{place}?sslmode=require'\n")
    token = workspace.token_for("first@example.com")
    (tmp_path / "profiles").write_text(f"[work]\nhost = {workspace.url}\ntoken = {token}\n")
    env = {"DATABRICKS_CONFIG_FILE": str(tmp_path / "profiles"), "DATABRICKS_AUTH_TYPE": "pat", **LOOPBACK_ONLY}
    monkeypatch.chdir(tmp_path)
    runner = CliRunner(env={**env, "DATABRICKS_CONFIG_PROFILE": None})  # in this process, which has loaded the SDK
    for command, said in [("migrate", "Migrated"), ("invocations list", "No inv"), ("purge --older-than 1d", "Purged")]:
        assert said in runner.invoke(main, f"{command} --profile work").output
    query = "select current_user, count(*) from invocations"
    assert Commands(tmp_path)("psql", "--profile", "work", "-Atc", query, env=env) == "first@example.com|0\n"


def test_every_command_that_reaches_the_database_has_the_profile_option():
    commands = [main.commands[name] for name in ("migrate", "serve", "dev", "psql", "purge")]
    for command in [*commands, *main.commands["invocations"].commands.values()]:
        assert "--profile" in command.get_help(click.Context(command)), command.name

"""Each start of `dev` costs seconds, so tests share one where they can, and a restart serves the next check too."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager, suppress

import httpx
import pytest

from agentkit.cli.dev.cluster import Cluster
from tests.cli.commands import Commands
from tests.support.ports import free_port
from tests.support.postgres import connect, server_binaries
from tests.support.servers import Servers, environment
from tests.support.waiting import wait_until

AGENT = """
import asyncio, os, pathlib
from agentkit import DurableAgentServer

app = DurableAgentServer()

@app.invoke
async def invoke(input, context):
    if input == "settings":
        return {"dev": app.settings.dev, "drain_timeout": app.settings.drain_timeout}
    if input == "pid":
        return os.getpid()
    if input == "exit":
        os._exit(1)
    if input == "hold":
        pathlib.Path("holding").touch()
        while not pathlib.Path("release").exists():
            await asyncio.sleep(0.02)
    return "first version"

@app.recover
async def recover(input, context):
    return f"attempt {context.attempt} after a {context.recovery_reason}"
"""


class Project:
    """A user's folder: private, and with a space in a path too long for a Unix socket."""

    def __init__(self, tmp_path, servers):
        self.root = tmp_path / ("my project " * 10).strip()
        self.root.mkdir(mode=0o700)
        (self.root / "main.py").write_text(AGENT)
        (self.root / "agent.toml").write_text('[agent]\napp = "main:app"\n')
        self.cluster = Cluster(self.root / ".agentkit/postgres", server_binaries(), port=0)
        self._servers = servers

    def dev(self, *args, port=None, wait=True, cwd=None, **settings):
        port = port or free_port()
        command = [sys.executable, "-m", "agentkit", "dev", "--port", str(port), *args]
        # With no conda in reach, no test can start a download.
        env = {**environment(**settings), "PATH": str(self.cluster.binaries.directory), "CONDA_EXE": ""}
        return self._servers.start(command, port, env=env, cwd=cwd or self.root, wait=wait, fork=True)

    def refusal(self, **options):
        server = self.dev(wait=False, **options)
        assert server.wait() == 1
        assert "Traceback" not in server.log()
        return server.log()

    def hold(self, server):
        """Starts an invocation that runs until `release`, and returns its path."""
        for marker in ("holding", "release"):
            (self.root / marker).unlink(missing_ok=True)
        path = call(server, "hold", background=True)["status_url"]
        wait_until((self.root / "holding").exists)
        return path

    def release(self):
        (self.root / "release").touch()


@contextmanager
def project_in(folder):
    with closing(Servers(folder)) as servers:
        project = Project(folder, servers)
        yield project
    project.cluster.crash()


@pytest.fixture
def project(tmp_path):
    with project_in(tmp_path) as project:
        yield project


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with project_in(tmp_path_factory.mktemp("shared")) as project:
        (project.root / "inner").mkdir()
        yield project


@pytest.fixture(scope="module")
def running(shared):
    """The `dev` of the shared project."""
    return shared.dev()


def call(server, input, **fields):
    reply = server.http.post("/api/invocations", json={"id": str(uuid.uuid4()), "input": input, **fields})
    return reply.raise_for_status().json()


def output_of(request):
    """None while a reload refuses or drops the request."""
    with suppress(httpx.HTTPError):
        return request().get("output")
    return None


def printed(server, program):
    return wait_until(lambda: re.search(rf"^  (.*\b{program} .*)$", server.log(), re.MULTILINE))[1]


def shell(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True, timeout=30).stdout


def test_the_commands_it_prints_work_and_show_no_password(shared, running):
    curl = printed(running, "curl")
    id = re.search(r'"id": "(.+?)"', curl)[1]

    assert "run.completed" in shell(curl + " --noproxy '*'")
    psql = f"PATH='{shared.cluster.binaries.directory}' {printed(running, 'psql')}"
    assert shell(f"{psql} -XAtc \"select status from agentkit.invocations where id = '{id}'\"") == "completed\n"
    assert shared.cluster.password not in running.log()


def test_its_folder_is_private_and_ignored_by_git(shared, running):
    status = shell(f"cd '{shared.root}' && git init -q && git status --porcelain --untracked-files=all")
    assert "main.py" in status
    assert ".agentkit" not in status
    folder = shared.root / ".agentkit"
    assert [path.stat().st_mode & 0o077 for path in (shared.root, folder, folder / "pg_service.conf")] == [0, 0, 0]


def test_a_drain_is_short_by_default(running):
    assert call(running, "settings")["output"] == {"dev": True, "drain_timeout": 1}


def test_a_second_dev_in_the_project_is_refused_and_the_first_goes_on(shared, running):
    assert "Another `agentkit dev` is running" in shared.refusal(cwd=shared.root / "inner")
    assert call(running, "hi")["status"] == "completed"


@pytest.mark.slow
def test_the_database_commands_use_its_postgres_while_it_runs(shared, running, database_url):
    id = call(running, "hi", session_id="listed")["id"]
    agentkit = Commands(shared.root / "inner")

    assert [each["id"] for each in agentkit.json("invocations", "list", "--session", "listed")] == [id]
    assert agentkit("psql", "-XAtc", "select id from invocations where session_id = 'listed'") == f"{id}\n"
    assert agentkit.json("invocations", "list", database_url=database_url) == []


@pytest.mark.slow
def test_an_edit_reloads_the_agent_and_hands_it_the_unfinished_work(shared, running):
    assert call(running, "hi")["output"] == "first version"
    path = shared.hold(running)

    def reloading():
        # Written again each time: the watcher may start after the server does.
        (shared.root / "main.py").write_text(AGENT.replace("first version", "the second version"))
        return "Reloading" in running.log()

    wait_until(reloading)

    assert wait_until(lambda: output_of(lambda: running.http.get(path).json())) == "attempt 2 after a drain"
    assert wait_until(lambda: output_of(lambda: call(running, "hi")) == "the second version")


@pytest.mark.slow
def test_each_signal_stops_postgres_after_the_drain_and_a_second_ctrl_c_cuts_it_short(project):
    server = project.dev(drain_timeout=600)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        path = project.hold(server)

        os.killpg(server.pid, number)  # as a terminal does
        wait_until(lambda server=server: not server.ready())
        project.release()

        assert server.wait() == 0, number.name
        assert not project.cluster.running, number.name
        server = project.dev(drain_timeout=600)
        assert server.http.get(path).json()["output"] == "first version", number.name

    project.hold(server)
    server.signal(signal.SIGINT)
    wait_until(lambda: not server.ready())
    server.signal(signal.SIGINT)

    assert server.wait() == 0
    assert not project.cluster.running
    assert "No database is configured" in Commands(project.root).refusal("invocations", "list")


@pytest.mark.slow
def test_it_starts_again_after_a_signal_during_startup_and_recovers_work_after_a_kill(project):
    server = project.dev(wait=False)
    wait_until((project.cluster.directory / "draft/PG_VERSION").exists)
    server.signal(signal.SIGTERM)
    server.wait()
    assert not project.cluster.running

    server = project.dev(heartbeat_interval=0.3, stale_after=1.5)
    assert call(server, "hi")["output"] == "first version"
    path = project.hold(server)
    server.kill()
    wait_until(lambda: not server.ready())
    assert project.cluster.running

    restarted = project.dev(port=server.port, heartbeat_interval=0.3, stale_after=1.5)
    assert wait_until(lambda: restarted.http.get(path).json().get("output")) == "attempt 2 after a crash"
    restarted.signal(signal.SIGTERM)
    assert restarted.wait() == 0
    assert not project.cluster.running


@pytest.mark.slow
def test_a_server_that_dies_is_started_again_and_one_that_cannot_start_waits_for_an_edit(project):
    server = project.dev(heartbeat_interval=0.3, stale_after=1.5)
    path = project.hold(server)

    os.kill(call(server, "pid")["output"], signal.SIGKILL)

    assert wait_until(lambda: output_of(lambda: server.http.get(path).json())) == "attempt 2 after a crash"
    assert "The server was killed by signal 9. Starting it again." in server.log()

    (project.root / "main.py").write_text("def broken(:")

    wait_until(lambda: "exited with status 1 while starting. Save a Python file" in server.log())
    with pytest.raises(httpx.ConnectError):
        httpx.get(server.url, trust_env=False)

    (project.root / "main.py").write_text(AGENT)

    assert wait_until(lambda: output_of(lambda: call(server, "hi"))) == "first version"


@pytest.mark.slow
def test_a_server_that_keeps_dying_is_started_again_after_a_pause(project):
    server = project.dev()

    for ending in ("again.", "again in 1 s."):
        server.wait_ready()
        with pytest.raises(httpx.TransportError):
            call(server, "exit")
        wait_until(lambda ending=ending: f"The server exited with status 1. Starting it {ending}" in server.log())

    server.signal(signal.SIGINT)
    assert server.wait() == 0


@pytest.mark.slow
def test_a_configured_database_is_migrated_and_used(project, empty_database_url):
    (project.root / ".env").write_text(f"DATABASE_URL={empty_database_url}\nAGENTKIT_DRAIN_TIMEOUT=7")

    assert call(project.dev(), "settings")["output"] == {"dev": True, "drain_timeout": 7}

    with connect(empty_database_url) as connection:
        assert connection.execute("select status from invocations").fetchall() == [{"status": "completed"}]
    assert not (project.root / ".agentkit").exists()


def test_a_port_in_use_is_named(project, postgres):
    assert f"Cannot listen on port {postgres.port}" in project.refusal(port=postgres.port)
    assert not project.cluster.running


def test_data_of_another_major_version_is_explained_and_kept(project):
    version = project.cluster.directory / "data/PG_VERSION"
    version.parent.mkdir(parents=True)
    version.write_text("99\n")

    assert "written by Postgres 99, which is not installed" in project.refusal()
    assert version.read_text() == "99\n"

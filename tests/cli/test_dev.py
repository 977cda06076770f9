import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import closing

import pytest

from agentkit.cli.cluster import Cluster
from tests.cli.commands import Commands
from tests.support.ports import free_port
from tests.support.postgres import connect, server_binaries
from tests.support.servers import Servers, environment
from tests.support.waiting import wait_until

AGENT = """
import asyncio, pathlib
from agentkit import DurableAgentServer

app = DurableAgentServer()

@app.invoke
async def invoke(input, context):
    if input == "settings":
        return {"dev": app.settings.dev, "drain_timeout": app.settings.drain_timeout}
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
        return self._servers.start(command, port, env=env, cwd=cwd or self.root, wait=wait)

    def refusal(self, **options):
        server = self.dev(wait=False, **options)
        assert server.wait() == 1
        assert "Traceback" not in server.log()
        return server.log()

    def hold(self, server):
        """Starts an invocation that runs until `release`, and returns its path."""
        path = call(server, "hold", background=True)["status_url"]
        wait_until((self.root / "holding").exists)
        return path

    def release(self):
        (self.root / "release").touch()


@pytest.fixture
def project(tmp_path):
    with closing(Servers(tmp_path)) as servers:
        project = Project(tmp_path, servers)
        yield project
    project.cluster.crash()


def call(server, input, **fields):
    reply = server.http.post("/api/invocations", json={"id": str(uuid.uuid4()), "input": input, **fields})
    return reply.raise_for_status().json()


def printed(server, program):
    return wait_until(lambda: re.search(rf"^  (.*\b{program} .*)$", server.log(), re.MULTILINE))[1]


def shell(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True, timeout=30).stdout


def test_the_commands_it_prints_work_and_show_no_password(project):
    server = project.dev()

    assert "run.completed" in shell(printed(server, "curl") + " --noproxy '*'")
    psql = f"PATH='{project.cluster.binaries.directory}' {printed(server, 'psql')}"
    assert shell(psql + " -XAtc 'select status from agentkit.invocations'") == "completed\n"
    assert project.cluster.password not in server.log()


def test_its_folder_is_private_and_ignored_by_git(project):
    project.dev()

    status = shell(f"cd '{project.root}' && git init -q && git status --porcelain --untracked-files=all")
    assert "main.py" in status
    assert ".agentkit" not in status
    folder = project.root / ".agentkit"
    assert [path.stat().st_mode & 0o077 for path in (project.root, folder, folder / "pg_service.conf")] == [0, 0, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_stops_postgres_only_after_the_drain_and_the_data_survives(project, number):
    server = project.dev(drain_timeout=60)
    path = project.hold(server)

    os.killpg(server.pid, number)  # as a terminal does
    wait_until(lambda: not server.ready())
    project.release()

    assert server.wait() == 0
    assert not project.cluster.running
    assert project.dev().http.get(path).json()["output"] == "first version"


def test_a_second_ctrl_c_cuts_the_drain_short(project):
    server = project.dev(drain_timeout=600)
    project.hold(server)

    server.signal(signal.SIGINT)
    wait_until(lambda: not server.ready())
    server.signal(signal.SIGINT)

    assert server.wait() == 0
    assert not project.cluster.running


def test_a_signal_during_startup_leaves_no_postgres(project):
    server = project.dev(wait=False)
    wait_until((project.cluster.directory / "draft/PG_VERSION").exists)

    server.signal(signal.SIGTERM)

    server.wait()
    assert not project.cluster.running
    assert call(project.dev(), "hi")["output"] == "first version"


def test_work_is_recovered_after_dev_is_killed(project):
    server = project.dev()
    path = project.hold(server)

    server.kill()
    wait_until(lambda: not server.ready())
    assert project.cluster.running
    restarted = project.dev(port=server.port)

    assert wait_until(lambda: restarted.http.get(path).json().get("output")) == "attempt 2 after a crash"
    restarted.signal(signal.SIGTERM)
    assert restarted.wait() == 0
    assert not project.cluster.running


def test_an_edit_reloads_the_agent_and_hands_it_the_unfinished_work(project):
    server = project.dev()
    path = project.hold(server)

    def reloading():
        # Written again each time: the watcher may start after the server does.
        (project.root / "main.py").write_text(AGENT.replace("first version", "the second version"))
        return "Reloading" in server.log()

    wait_until(reloading)

    assert wait_until(lambda: server.http.get(path).json().get("output")) == "attempt 2 after a drain"
    assert wait_until(lambda: call(server, "hi")["output"] == "the second version")


@pytest.mark.parametrize(("dotenv", "drain_timeout"), [("", 1), ("AGENTKIT_DRAIN_TIMEOUT=7", 7)])
def test_a_configured_database_is_migrated_and_used(project, empty_database_url, dotenv, drain_timeout):
    (project.root / ".env").write_text(f"DATABASE_URL={empty_database_url}\n{dotenv}")

    assert call(project.dev(), "settings")["output"] == {"dev": True, "drain_timeout": drain_timeout}

    with connect(empty_database_url) as connection:
        assert connection.execute("select status from invocations").fetchall() == [{"status": "completed"}]
    assert not (project.root / ".agentkit").exists()


def test_a_second_dev_in_the_project_is_refused_and_the_first_goes_on(project):
    first = project.dev()
    (project.root / "sub").mkdir()

    assert "Another `agentkit dev` is running" in project.refusal(cwd=project.root / "sub")
    assert call(first, "hi")["output"] == "first version"


def test_a_port_in_use_is_named(project, postgres):
    assert f"Cannot listen on port {postgres.port}" in project.refusal(port=postgres.port)
    assert not project.cluster.running


def test_data_of_another_major_version_is_explained_and_kept(project):
    version = project.cluster.directory / "data/PG_VERSION"
    version.parent.mkdir(parents=True)
    version.write_text("99\n")

    assert "written by Postgres 99, which is not installed" in project.refusal()
    assert version.read_text() == "99\n"


def test_the_database_commands_use_its_postgres_while_it_runs(project, database_url):
    server = project.dev()
    id = call(server, "hi")["id"]
    (project.root / "inner").mkdir()
    agentkit = Commands(project.root / "inner")

    assert [each["id"] for each in agentkit.json("invocations", "list")] == [id]
    assert agentkit("psql", "-XAtc", "select id from invocations") == f"{id}\n"
    assert agentkit.json("invocations", "list", database_url=database_url) == []

    server.signal(signal.SIGINT)
    server.wait()
    assert "No database is configured" in agentkit.refusal("invocations", "list")

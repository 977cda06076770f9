import resource
import signal
import sys
import uuid

import httpx
import psutil
import pytest

from tests.support.forking import parents
from tests.support.ports import free_port
from tests.support.servers import environment

AGENT = """
import logging
import os

from agentkit import DurableAgentServer

app = DurableAgentServer({keywords})
app.on_startup.append(lambda: logging.getLogger("agentkit.example").info("hello from %d.", os.getpid()))

@app.invoke
async def invoke(input, context):
    return input
"""

OTHER_APP = """
from litestar import Litestar, get

@get("/readyz")
async def ready() -> str:
    return "plain"

app = Litestar([ready])
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "main.py").write_text(AGENT.format(keywords=""))
    return tmp_path


@pytest.fixture
def failure(project):
    """Runs `agentkit serve`, which must fail with one line, and returns that line."""

    def run(*arguments, **settings):
        argv = [sys.executable, "-m", "agentkit", "serve", "--port", str(free_port()), *arguments]
        result = parents.run(argv, env=environment(**settings), cwd=project)
        assert result.returncode == 1
        [line] = (result.stdout + result.stderr).splitlines()
        return line

    return run


def echo(server):
    return server.http.post("/api/invocations", json={"id": str(uuid.uuid4()), "input": "hi"})


def test_the_app_comes_from_agent_toml_even_in_a_subfolder(serve, project, database_url, db):
    (project / "agent.toml").write_text('[agent]\nname = "helper"\napp = "main:app"\n')
    (project / ".env").write_text(f"DATABASE_URL={database_url}\n")
    (project / "inner").mkdir()
    port = free_port()
    command = [sys.executable, "-m", "agentkit", "serve", "--port", str(port)]
    server = serve.start(command, port, env=environment(), cwd=project / "inner", fork=True)
    assert echo(server).json()["output"] == "hi"
    assert db.execute("select name from _agent").fetchall() == [{"name": "helper"}]


def test_it_listens_on_loopback_quietly_with_many_open_files_and_stops_at_sigterm(serve, project, database_url):
    port = free_port()
    command = [
        "sh",
        "-c",
        'ulimit -Sn 256; exec "$0" -m agentkit serve main:app --port "$1"',
        sys.executable,
        str(port),
    ]
    server = serve.start(command, port, env=environment(database_url=database_url), cwd=project)
    process = psutil.Process(server.pid)
    assert [tuple(c.laddr) for c in process.net_connections() if c.status == "LISTEN"] == [("127.0.0.1", port)]
    assert "server" not in echo(server).headers
    if sys.platform == "linux":
        assert process.rlimit(resource.RLIMIT_NOFILE)[0] > 256
    server.signal(signal.SIGTERM)
    assert server.wait() in (0, -signal.SIGTERM)
    assert "/api/invocations" not in server.log()
    assert "Traceback" not in server.log()


@pytest.mark.slow
def test_every_worker_process_logs_at_info(serve, project, wait_until):
    server = serve("main:app", cwd=project, args=["--workers", "2"])
    wait_until(lambda: server.log().count("hello from") >= 2)
    greetings = [line for line in server.log().splitlines() if "hello from" in line]
    assert len(greetings) == len(set(greetings)) == 2


def test_migrate_uses_the_settings_made_in_code(serve, project, empty_database_url, db):
    (project / "main.py").write_text(AGENT.format(keywords=f"database_url={empty_database_url!r}, schema='mine'"))
    server = serve("main:app", cwd=project, args=["--migrate"])
    assert echo(server).json()["output"] == "hi"
    assert db.execute("select id from invocations").fetchall() == []


def test_any_other_asgi_app_is_served_without_a_database(serve, project):
    (project / "main.py").write_text(OTHER_APP)
    server = serve("main:app", cwd=project, database_url=None)
    assert httpx.get(f"{server.url}/readyz", trust_env=False).text == "plain"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "set `app` in agent.toml"),
        (["main.py"], "is not module:attribute"),
        (["missing:app"], 'Could not import module "missing"'),
        (["main:missing"], 'Attribute "missing" not found'),
        (["main:os"], "not an ASGI application"),
        (["main:app"], "No database is configured"),
    ],
)
def test_a_mistake_is_one_line(failure, arguments, message):
    assert message in failure(*arguments)


def test_an_invalid_setting_is_one_line(failure):
    assert "AGENTKIT_CONCURRENCY" in failure("main:app", concurrency="many")


def test_a_missing_schema_says_to_migrate(failure, empty_database_url):
    assert "Run `agentkit migrate`" in failure("main:app", database_url=empty_database_url)


def test_a_missing_invoke_handler_is_one_line(failure, project, database_url):
    (project / "main.py").write_text("import agentkit\napp = agentkit.DurableAgentServer()\n")
    assert "invoke" in failure("main:app", database_url=database_url)


def test_another_agents_schema_is_refused(failure, database_url, db):
    db.execute("update _agent set name = 'other'")
    assert 'belongs to the agent "other"' in failure("main:app", database_url=database_url)


def test_a_port_in_use_is_one_line_and_no_queued_work_is_touched(serve, failure, project, database_url, db):
    front = serve("main:app", cwd=project, concurrency=0)
    front.http.post("/api/invocations", json={"id": str(uuid.uuid4()), "background": True}).raise_for_status()
    line = failure("main:app", "--port", str(front.port), database_url=database_url)
    assert f"port {front.port}: Address already in use" in line
    assert db.execute("select status, attempt from invocations").fetchall() == [{"status": "queued", "attempt": 0}]


def test_a_server_with_the_largest_settings_still_heartbeats(serve, project, db):
    serve("main:app", cwd=project, concurrency=10**9, stale_after=10**9)
    assert db.execute("select alive, concurrency from workers").fetchall() == [{"alive": True, "concurrency": 10**9}]

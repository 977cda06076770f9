"""The commands as process 1 of their own namespace, which is what they are in a container."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.ports import free_port
from tests.support.servers import environment

pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]


@pytest.fixture
def start(serve, tmp_path):
    if sys.platform != "linux" or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not let a test make a process namespace")

    def start(*arguments, port=0, wait=False, **settings):
        command = [*UNSHARE, sys.executable, "-m", "agentkit", *arguments]
        return serve.start(command, port, env=environment(**settings), cwd=tmp_path, wait=wait)

    return start


def stop(container):
    [first] = psutil.Process(container.pid).children()
    os.kill(first.pid, signal.SIGTERM)
    return container.wait()


def test_sigterm_stops_a_server_that_is_still_importing_its_application(start, tmp_path, wait_until):
    (tmp_path / "slow.py").write_text("import os, time\nprint('importing as', os.getpid())\ntime.sleep(600)")
    container = start("serve", "slow:app", "--port", str(free_port()))
    wait_until(lambda: "importing as 1\n" in container.log())

    assert stop(container) == 143


def test_sigterm_stops_a_migration_that_waits_for_its_database(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        container = start("migrate", database_url=f"postgresql://127.0.0.1:{silent.getsockname()[1]}/agents")
        with silent.accept()[0]:
            assert stop(container) == 143


def test_a_server_that_has_started_shuts_down_in_order_and_succeeds(start, database_url):
    port = free_port()
    arguments = "serve", "tests.support.agent:app", "--port", str(port)
    container = start(*arguments, port=port, wait=True, database_url=database_url)

    assert stop(container) == 0
    assert "Application shutdown complete" in container.log()
    assert "Traceback" not in container.log()

"""Commands and servers of either version, the release or today's."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support import calls, waiting
from tests.support.forking import parents
from tests.support.ports import free_port
from tests.support.servers import environment

PROGRAMS = Path(__file__).with_name("programs")
PATIENCE = 180  # seconds; only a failing test waits this long
# A starved machine must not pass for a dead worker, or a run would move before the test kills its server.
STALE_AFTER = 8


def wait_until(condition):
    __tracebackhide__ = True
    return waiting.wait_until(condition, PATIENCE)


def wait_for(caller, id, *statuses):
    return calls.wait_for(caller, id, *statuses, timeout=PATIENCE)


@dataclass(frozen=True)
class Version:
    python: Path
    package: Path
    python_path: str

    def environment(self, **settings):
        return {**environment(**settings), "PYTHONPATH": self.python_path, "no_proxy": "*"}

    def run(self, *arguments, cwd, **settings):
        """What this version's Python prints. `cwd` is required, since in the checkout it would import today's code."""
        command, env = [self.python, *map(str, arguments)], self.environment(**settings)
        done = parents.run(command, cwd=cwd, env=env, timeout=PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class Caller:
    """One owner in front of one server, which it stands in for in `tests.support.calls`. It never retries."""

    def __init__(self, url, headers):
        # With no idle connections there is nothing to close.
        limits = httpx.Limits(max_keepalive_connections=0)
        options = {"trust_env": False, "verify": False, "timeout": PATIENCE, "limits": limits}
        self.http = httpx.Client(base_url=url, headers=headers, **options)


def caller(server, owner=""):
    """For `programs/agent.py`, which takes the owner from this header."""
    return Caller(server.url, {"X-Owner": owner})


class Deployment:
    """A project's folder and its schema, which either version can work on."""

    def __init__(self, folder, url, servers, app="agent:app", **settings):
        self.folder, self.url = folder, url
        self._servers, self._app = servers, app
        self._settings = {"database_url": url, "stale_after": STALE_AFTER, **settings}

    def copy(self, *programs):
        for name in programs:
            shutil.copy(PROGRAMS / name, self.folder)

    def command(self, version, *arguments):
        return version.run("-m", "agentkit", *arguments, cwd=self.folder, **self._settings)

    def serve(self, version, env=None, **settings):
        """Returns a server that is ready, and that has shown that it runs this version's code."""
        port = free_port()
        command = [version.python, "-m", "agentkit", "serve", self._app, "--port", str(port)]
        variables = {**version.environment(**{**self._settings, **settings}), **(env or {})}
        server = self._servers.start(command, port, env=variables, cwd=self.folder, wait=False, fork=True)
        wait_until(lambda: server.process.poll() is not None or server.ready())
        assert server.process.poll() is None, server.log()
        assert Path(server.http.get("/package").text) == version.package.resolve()
        return server

    def ledger(self, name):
        """The lines that programs have noted under `name`: side effects, which show what really ran."""
        path = self.folder / f"{name}.ledger"
        return path.read_text().splitlines() if path.exists() else []

    def open(self, gate):
        (self.folder / f"{gate}.gate").touch()

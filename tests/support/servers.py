"""Real server processes."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.forking import parents
from tests.support.ports import free_port
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def configures_agentkit(variable: str) -> bool:
    """Whether an inherited variable could point a test at somebody's real database or workspace."""
    prefixes = ("PG", "DATABASE_URL", "AGENTKIT_", "DATABRICKS_", "LAKEBASE_", "MLFLOW_", "OPENAI_")
    return variable.startswith(prefixes) and variable != "PG_BIN"


def environment(**settings: object) -> dict[str, str]:
    """A child's environment, in which `settings` are the only configuration. One that is None is left unset."""
    variables = {name: value for name, value in os.environ.items() if not configures_agentkit(name)}
    for name, value in settings.items():
        if value is not None:
            variables[f"AGENTKIT_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value)
    return {**variables, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}


class Server:
    """A process, in a group of its own, that serves HTTP on `port`."""

    def __init__(
        self, command: Sequence[str], port: int, *, cwd: Path, env: Mapping[str, str], log: Path, fork: bool = False
    ) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        # There is no TLS here, and loading the certificates is slow.
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30, verify=False)
        self._log = log
        with log.open("ab") as output:
            streams = subprocess.DEVNULL, output, output
            self.process = parents.start(command, cwd=cwd, env=env, streams=streams, fork=fork)
        self.pid = self.process.pid

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def ready(self) -> bool:
        try:
            return self.http.get("/readyz", timeout=5).status_code == 200
        except httpx.TransportError:
            return False

    def wait_ready(self) -> None:
        wait_until(lambda: self.process.poll() is not None or self.ready(), timeout=60)
        assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.log()}"

    def signal(self, number: int) -> None:
        """Signals the first process alone, as a supervisor would."""
        self.process.send_signal(number)

    def kill(self) -> None:
        """Ends the whole group with SIGKILL."""
        # macOS answers EPERM for a group of zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()

    def wait(self, timeout: float = 30) -> int:
        """Returns the exit code."""
        return self.process.wait(timeout)


class Servers:
    """Starts servers, and ends them all on `close`. With `fork`, calling it forks them: see `tests.support.forking`."""

    def __init__(self, directory: Path, database_url: str | None = None, *, fork: bool = True) -> None:
        self._fork = fork
        self._directory = directory
        self._database_url = database_url
        self._started: list[Server] = []

    def __call__(
        self,
        app: str = "tests.support.agent:app",
        url: str | None = None,
        port: int | None = None,
        runner: str = "agentkit",
        wait: bool = True,
        *,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        **settings: object,
    ) -> Server:
        """Serves `app` on the database at `url`. `args` and `env` add to the command line and the environment."""
        port = port or free_port()
        module = {"agentkit": ["agentkit", "serve"], "uvicorn": ["uvicorn"]}[runner]
        command = [sys.executable, "-m", *module, app, "--port", str(port), *args]
        variables = environment(**{"database_url": url or self._database_url, **settings})
        return self.start(command, port, env={**variables, **(env or {})}, cwd=cwd, wait=wait, fork=self._fork)

    def several(self, count: int, **options) -> list[Server]:
        """Replicas, started side by side."""
        servers = [self(wait=False, **options) for _ in range(count)]
        for server in servers:
            server.wait_ready()
        return servers

    def start(
        self,
        command: Sequence[str],
        port: int,
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        wait: bool = True,
        fork: bool = False,
    ) -> Server:
        """Runs any command that serves on `port`, by default from scratch."""
        log = self._directory / f"server-{len(self._started) + 1}.log"
        server = Server(command, port, cwd=cwd or self._directory, env=env, log=log, fork=fork)
        self._started.append(server)
        if wait:
            server.wait_ready()
        return server

    def close(self) -> None:
        for server in self._started:
            server.kill()
            server.http.close()
            # pytest shows this only if the test failed.
            print(f"--- the server on port {server.port}, process {server.pid} ---\n{server.log()[-20_000:]}")

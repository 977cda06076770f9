"""What every measure is given: a Postgres with stock settings, servers to start on it, and how long to run."""

import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.servers import Server, environment
from tests.support.waiting import wait_until


@dataclass(frozen=True)
class Rig:
    postgres: Postgres
    directory: Path
    runs: int
    seconds: float
    scale: float = 1
    settle: Callable[[], None] = lambda: None
    """Waits for the disk, or whoever goes first commits while it is still writing out the new cluster."""

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    @contextmanager
    def database(self, *, migrated: bool = True) -> Iterator[str]:
        url = self.postgres.create_database(migrated=migrated)
        try:
            yield url
        finally:
            # Or its vacuum would run during the next measure.
            self.postgres.drop_database(url)

    @contextmanager
    def serve(
        self,
        app: str,
        url: str,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
        python: str | None = None,
        **settings: object,
    ) -> Iterator[Server]:
        """Runs a module of `apps`: a peer with plain uvicorn, an agent with `agentkit serve`."""
        is_peer = app.startswith("peer_")
        runner = ["uvicorn", "--log-level", "warning"] if is_peer else ["agentkit", "serve"]
        variables = {**environment(**settings), "DATABASE_URL": url, **(env or {})}
        with self.process([*runner, f"{__package__}.apps.{app}:app"], variables, python) as server:
            if wait:
                wait_until(lambda: _answers(server, "/healthz" if is_peer else "/readyz"), timeout=60)
            yield server

    @contextmanager
    def process(self, module: Sequence[str], env: Mapping[str, str], python: str | None = None) -> Iterator[Server]:
        """Runs `python -m` on a module that takes `--port`, away from any `.env`."""
        port = free_port()
        command = [python or sys.executable, "-m", *module, "--port", str(port)]
        server = Server(command, port, cwd=self.directory, env=env, log=self.directory / f"{uuid.uuid4()}.log")
        try:
            yield server
        except Exception:
            print(f"--- the log of {' '.join(module)} ---\n{server.log()[-3000:]}", file=sys.stderr)
            raise
        finally:
            if server.process.poll() is None:
                server.kill()
            server.http.close()


def _answers(server: Server, path: str) -> bool:
    assert server.process.poll() is None, f"the server exited with {server.process.returncode}"
    with suppress(httpx.TransportError):
        return server.http.get(path).status_code == 200
    return False

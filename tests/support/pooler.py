"""PgBouncer in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agentkit.cli.dev.postgres import unprivileged
from tests.support.ports import free_port
from tests.support.waiting import wait_until

CONFIG = """
[databases]
* = host=127.0.0.1 port={upstream}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
server_login_retry = 0.2
"""


class Pooler:
    """`url` leads through it to the database. It keeps its port when it is started again."""

    def __init__(self, url: str, size: int = 5) -> None:
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "PgBouncer is not installed; scripts/test installs it"
        direct, self._port = conninfo_to_dict(url), free_port()
        self.url = make_conninfo(url, port=self._port)
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"{direct["user"]}" "{direct["password"]}"\n')
        config = folder / "config"
        config.write_text(CONFIG.format(upstream=direct["port"], port=self._port, folder=folder, size=size))
        self._command = [program, "--quiet", str(config)]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, cwd="/", **unprivileged())
        wait_until(self._listens)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        self.kill()
        self._folder.cleanup()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


@contextmanager
def pooler(url: str, size: int = 5) -> Iterator[str]:
    """Gives the URL that leads to `url` through it."""
    with closing(Pooler(url, size)) as running:
        running.start()
        yield running.url

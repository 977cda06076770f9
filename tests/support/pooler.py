"""PgBouncer in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def pooler(url: str, size: int = 5) -> Iterator[str]:
    """Gives the URL that leads to `url` through it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "PgBouncer is not installed; scripts/test installs it"
    direct, port = conninfo_to_dict(url), free_port()

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"{direct["user"]}" "{direct["password"]}"\n')
        (folder / "config").write_text(CONFIG.format(upstream=direct["port"], port=port, folder=folder, size=size))
        with subprocess.Popen([program, "--quiet", folder / "config"], cwd="/", **unprivileged()) as process:
            try:
                wait_until(listens)
                yield make_conninfo(url, port=port)
            finally:
                process.kill()

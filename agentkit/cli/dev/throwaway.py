"""A Postgres that lasts as long as the process which asked for it.

A process of its own keeps it, and deletes it when its input ends. So even a killed test run leaves nothing behind.
"""

import atexit
import json
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentkit.cli.dev.cluster import HOST, Cluster, unused_port
from agentkit.cli.dev.postgres import obtain
from agentkit.errors import SetupError

_TRIES_FOR_A_PORT = 3
_SETTINGS = {"fsync": "off", "shared_buffers": "32MB"}


@cache
def throwaway_url() -> str:
    """The first call starts the cluster."""
    keeper = subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[3],  # where it finds this very package
        start_new_session=True,  # it has to outlive a Ctrl-C
    )
    atexit.register(_dismiss, keeper)
    assert keeper.stdout
    reply = json.loads(keeper.stdout.readline() or "{}")
    if "url" not in reply:
        reason = reply.get("error", "The process that starts it has failed, and its output says why.")
        raise SetupError(f"The tests have no Postgres. {reason}\nOr name a database: serve(app, database_url=...).")
    return str(reply["url"])


def _dismiss(keeper: subprocess.Popen[str]) -> None:
    keeper.communicate("\n")  # closing the pipe would not do while a fork of this process has it open


def _keep() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    binaries = obtain()
    with tempfile.TemporaryDirectory(prefix="agentkit-test-") as folder:
        cluster = Cluster(Path(folder), binaries, unused_port())
        try:
            cluster.init(durable=False)
            _start(cluster)
            # libpq prefers an address to a host, and would take a missing one from the environment.
            print(json.dumps({"url": f"{cluster.url()}?hostaddr={HOST}"}), flush=True)
            sys.stdin.readline()
        finally:
            cluster.crash()


def _start(cluster: Cluster) -> None:
    """Another test process may take the port first."""
    for _ in range(_TRIES_FOR_A_PORT - 1):
        with suppress(SetupError):
            return cluster.start(**_SETTINGS)
        cluster.crash()
        cluster.port = unused_port()
    return cluster.start(**_SETTINGS)


if __name__ == "__main__":
    try:
        _keep()
    except SetupError as error:
        print(json.dumps({"error": str(error)}), flush=True)

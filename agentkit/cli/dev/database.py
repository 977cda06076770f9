"""The Postgres that `agentkit dev` keeps in a project's `.agentkit/` folder."""

import fcntl
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from agentkit.cli.database import SERVICE_FILE
from agentkit.cli.dev.cluster import HOST, SUPERUSER, Cluster, data_major, unused_port, write_private
from agentkit.cli.dev.postgres import Binaries, obtain
from agentkit.errors import SetupError


@dataclass(frozen=True)
class LocalDatabase:
    url: str = field(repr=False)
    psql_command: str


@contextmanager
def local_database(folder: Path) -> Iterator[LocalDatabase]:
    """Runs the cluster in `folder`, which is created on first use and keeps its data afterwards."""
    _prepare(folder)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"Another `agentkit dev` is running in {folder.parent}. Stop it first.") from None
        cluster = Cluster(folder / "postgres", _binaries_for(folder / "postgres"), unused_port())
        cluster.stop()  # a `dev` that was killed leaves its cluster running
        try:
            cluster.init()
            cluster.start()
            yield LocalDatabase(cluster.url(), _psql_command(cluster, folder / SERVICE_FILE))
        finally:
            (folder / SERVICE_FILE).unlink(missing_ok=True)
            cluster.stop()


def _prepare(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        # Carrying on as root would take the data away from its owner.
        if folder.stat().st_uid != os.geteuid():
            raise SetupError(f"{folder} belongs to another user. Run as that user, or delete it to start afresh.")
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise SetupError(f"Cannot keep a database in {folder}: {error.strerror}. Set DATABASE_URL.") from None


def _binaries_for(directory: Path) -> Binaries:
    """Postgres reads only data of its own major version."""
    major = data_major(directory)
    try:
        return obtain(major)
    except SetupError:
        if major is None:
            raise
        raise SetupError(
            f"The data in {directory} was written by Postgres {major}, which is not installed. "
            "Install that version, or delete the folder to start with an empty database."
        ) from None


def _psql_command(cluster: Cluster, service_file: Path) -> str:
    """The command stays the same from run to run, and shows no password: the port and password are in the file."""
    entry = {"host": HOST, "port": cluster.port, "dbname": "postgres", "user": SUPERUSER, "password": cluster.password}
    write_private(service_file, "[agentkit]\n" + "".join(f"{key}={value}\n" for key, value in entry.items()))
    psql = "psql" if shutil.which("psql") else str(cluster.binaries.directory / "psql")
    return f"PGSERVICEFILE={shlex.quote(str(service_file))} {shlex.quote(psql)} service=agentkit"

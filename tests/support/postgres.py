"""Real clusters, with databases owned by a role that is no superuser."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.rows import DictRow, dict_row
from psycopg.sql import SQL, Identifier

from agentkit.cli.dev.cluster import Cluster
from agentkit.cli.dev.postgres import Binaries, binaries_in, obtain

ROLE = "agent"


def server_binaries() -> Binaries:
    """Those in `PG_BIN`, to test another major version; else the ones that `agentkit dev` would use."""
    if "PG_BIN" not in os.environ:
        return obtain()
    found = binaries_in(Path(os.environ["PG_BIN"]).absolute())
    assert found, "PG_BIN holds no Postgres server that an unprivileged user can run"
    return found


def connect(url: str, *, autocommit: bool = True) -> psycopg.Connection[DictRow]:
    return psycopg.connect(url, autocommit=autocommit, row_factory=dict_row, options="-c search_path=agentkit")


def migrate(url: str) -> None:
    from agentkit.settings import Settings
    from agentkit.store.migrations import migrate

    migrate.migrate(Settings(database_url=url))


class Postgres(Cluster):
    """A cluster that hands out databases. `url()` is the superuser's way in."""

    def execute(self, statement: str, *names: str) -> None:
        """Runs a statement as the superuser, with `names` quoted in place of each `{}`."""
        with connect(self.url()) as connection:
            connection.execute(SQL(statement).format(*map(Identifier, names)))

    def create_database(self, *, migrated: bool = True) -> str:
        """Returns the URL of a new database, for its owner."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute("create database {} owner {}", name, ROLE)
        url = self.url(name, ROLE)
        if migrated:
            migrate(url)
        return url

    def drop_database(self, url: str) -> None:
        self.execute("drop database {} with (force)", url.rpartition("/")[2])


@contextmanager
def running_postgres(directory: Path, port: int, password: str | None = None) -> Iterator[Postgres]:
    cluster = Postgres(directory, server_binaries(), port)
    cluster.init(password)
    try:
        cluster.start()
        cluster.execute(f"create role {{}} login password '{cluster.password}'", ROLE)
        yield cluster
    finally:
        # The data is of no further use, so a checkpoint would be wasted.
        cluster.crash()

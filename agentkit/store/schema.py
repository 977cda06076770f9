"""Decides whether this code may use a schema. Loads no Alembic, because every server start runs it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import class_row

from agentkit.errors import SetupError
from agentkit.settings import Settings

FORMAT = 1
"""The schema format that this code needs. Every revision raises it, here and in `_agent.format`."""

_PATIENCE = 3.0
_PASSING_FAILURES = ("refused", "the database system is", "closed the connection")


@dataclass(frozen=True)
class Installed:
    """A schema's format, and the oldest format whose code it still serves."""

    format: int
    oldest_format: int


def connect(settings: Settings) -> psycopg.Connection:
    """Open a connection that is safe behind a pooler, giving a database that is starting a moment to do so."""
    conninfo = settings.conninfo
    timeout = conninfo_to_dict(conninfo).get("connect_timeout") or os.environ.get("PGCONNECT_TIMEOUT") or 10
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return psycopg.connect(conninfo, prepare_threshold=None, client_encoding="utf8", connect_timeout=timeout)
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0].removeprefix("connection failed: ")
            if time.monotonic() > deadline or not any(text in reason for text in _PASSING_FAILURES):
                raise SetupError(
                    f"Cannot connect to the database: {reason}. Check DATABASE_URL, and that Postgres is running."
                ) from None
        time.sleep(0.2)


def check_schema(settings: Settings) -> None:
    """Raise `SetupError` unless the database answers and holds a schema that this code can use."""
    with connect(settings) as connection, explain_permissions(settings):
        require_usable(connection, settings)


def register_agent(settings: Settings) -> None:
    """Check the schema, then record the agent's name at its first start, and its limits at every start."""
    with connect(settings) as connection, explain_permissions(settings):
        # Replicas start together; a stricter default level would fail all but one of them.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        require_usable(connection, settings)
        # Literals, not parameters: a % in the schema's name would be taken for a placeholder.
        update = sql.SQL(
            "update {} set name = coalesce(name, {}), max_payload_bytes = {}, timeout = {} returning name"
        ).format(
            sql.Identifier(settings.schema_name, "_agent"), settings.name, settings.max_payload_bytes, settings.timeout
        )
        [(name,)] = connection.execute(update).fetchall()
        if name != settings.name:
            raise SetupError(
                f'The schema "{settings.schema_name}" belongs to the agent "{name}", not "{settings.name}". '
                f'Give this agent a schema of its own with AGENTKIT_SCHEMA, or set AGENTKIT_NAME to "{name}".'
            )


def read_installed(connection: psycopg.Connection, settings: Settings) -> Installed | None:
    """What the schema holds, or None before its first migration. Raises if it has left this code behind."""
    table = sql.Identifier(settings.schema_name, "_agent")
    if connection.execute("select to_regclass(%s)", [table.as_string()]).fetchone() == (None,):
        return None
    cursor = connection.cursor(row_factory=class_row(Installed))
    installed = cursor.execute(sql.SQL("select format, oldest_format from {}").format(table)).fetchone()
    if installed and installed.oldest_format > FORMAT:
        raise SetupError(
            f'The schema "{settings.schema_name}" was migrated by a newer AgentKit and needs format '
            f"{installed.oldest_format} or later; this one has format {FORMAT}. Upgrade AgentKit."
        )
    return installed


@contextmanager
def explain_permissions(settings: Settings) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InsufficientPrivilege as error:
        cure = error.diag.message_hint or (
            f'Connect as the role that owns the schema "{settings.schema_name}", have that role granted to this one '
            "(GRANT owner TO role), or choose a new schema with AGENTKIT_SCHEMA."
        )
        raise SetupError(f"Postgres refused: {error.diag.message_primary}. {cure}") from None


def require_usable(connection: psycopg.Connection, settings: Settings) -> None:
    installed = read_installed(connection, settings)
    if installed is None or installed.format < FORMAT:
        state = "has not been set up" if installed is None else "is out of date"
        raise SetupError(
            f'The schema "{settings.schema_name}" in the database "{connection.info.dbname}" {state}. '
            "Run `agentkit migrate`, or `agentkit serve --migrate`, which also sees settings made in code."
        )

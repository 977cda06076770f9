"""Decides whether this code may use a schema. Loads no Alembic, because every server start runs it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.target import Target
from agentkit.store.migrations import checkpoints

FORMAT = 1
"""The schema format that this code needs. Every revision raises it, here and in `_agent.format`."""
MEMORY_FORMAT = 1
"""The same for the memory schema, in `_store.format`. It has its own revisions because it can outlive the other."""

_OTHER_OWNER = """
    select nspowner::regrole::text, quote_ident(current_user) from pg_namespace
    where nspname = %s and not pg_has_role(nspowner, 'usage')
"""


@dataclass(frozen=True)
class Installed:
    """A schema's format, and the oldest format whose code it still serves."""

    format: int
    oldest_format: int


@dataclass(frozen=True)
class Schema:
    """One of an agent's two schemas."""

    name: str
    format: int
    format_table: str
    revisions: str

    @classmethod
    def of_runtime(cls, settings: Settings) -> "Schema":
        return cls(settings.schema_name, FORMAT, "_agent", "versions")

    @classmethod
    def of_memory(cls, settings: Settings) -> "Schema":
        return cls(settings.memory_schema, MEMORY_FORMAT, "_store", "memory")


def connect(settings: Settings) -> psycopg.Connection:
    """Open a connection that is safe behind a pooler, giving a database that is starting a moment to do so."""
    target = Target(settings)
    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or 10}
    started = None
    replaced_password = False
    while True:
        password = target.passwords.get().result() if target.passwords else None
        started = started or time.monotonic()
        parameters = {**timeout, **target.parameters(password), "client_encoding": "utf8"}
        try:
            return psycopg.connect(**parameters, prepare_threshold=None)
        except psycopg.Error as error:
            if target.discard_if_refused(password, error) and not replaced_password:
                replaced_password = True
            elif time.monotonic() - started >= target.patience(error):
                reason = str(error).partition("\n")[0].removeprefix("connection failed: ")
                raise SetupError(f"Cannot connect to the database: {reason}. {target.cure(error)}") from None
        time.sleep(0.2)


def check_schema(settings: Settings) -> None:
    """Raise `SetupError` unless the database answers and holds a schema that this code can use."""
    with connect(settings) as connection, explain_permissions(settings):
        _require_all(connection, settings, with_checkpoints=True)


def register_agent(settings: Settings) -> None:
    """Check the schema, then record the agent's name at its first start, and its limits at every start."""
    with connect(settings) as connection, explain_permissions(settings):
        # Replicas start together; a stricter default level would fail all but one of them.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        _require_all(connection, settings, with_checkpoints=checkpoints.are_in_use())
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


def read_installed(connection: psycopg.Connection, schema: Schema) -> Installed | None:
    """What the schema holds, or None before its first migration. Raises if it has left this code behind."""
    table = sql.Identifier(schema.name, schema.format_table)
    if connection.execute("select to_regclass(%s)", [table.as_string()]).fetchone() == (None,):
        return None
    cursor = connection.cursor(row_factory=class_row(Installed))
    installed = cursor.execute(sql.SQL("select format, oldest_format from {}").format(table)).fetchone()
    if installed and installed.oldest_format > schema.format:
        raise SetupError(
            f'The schema "{schema.name}" was migrated by a newer AgentKit and needs format '
            f"{installed.oldest_format} or later; this one has format {schema.format}. Upgrade AgentKit."
        )
    return installed


@contextmanager
def explain_permissions(settings: Settings) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InsufficientPrivilege as error:
        cure = error.diag.message_hint or _cure_for_ownership(settings)
        raise SetupError(f"Postgres refused: {error.diag.message_primary}. {cure}") from None
    except psycopg.errors.ReadOnlySqlTransaction:
        raise SetupError(
            "The database is read-only, and AgentKit has to write. Point DATABASE_URL at the primary; on Lakebase, "
            "at the branch's read-write endpoint."
        ) from None


def _cure_for_ownership(settings: Settings) -> str:
    with connect(settings) as connection:  # the transaction that met the refusal can run nothing more
        owner, role = connection.execute(_OTHER_OWNER, [settings.schema_name]).fetchone() or ("owner", "role")
    return (
        f'Connect as the role that owns the schema "{settings.schema_name}", have that role granted to this one '
        f"(GRANT {owner} TO {role}), or choose a new schema with AGENTKIT_SCHEMA."
    )


def require_usable(connection: psycopg.Connection, schema: Schema) -> None:
    installed = read_installed(connection, schema)
    if installed is None or installed.format < schema.format:
        raise _needs_migration(connection, schema, "has not been set up" if installed is None else "is out of date")


def _require_all(connection: psycopg.Connection, settings: Settings, *, with_checkpoints: bool) -> None:
    memory = Schema.of_memory(settings)
    require_usable(connection, Schema.of_runtime(settings))
    require_usable(connection, memory)
    if with_checkpoints and checkpoints.missing_script(connection, memory.name):
        raise _needs_migration(connection, memory, "lacks the tables that this version of LangGraph needs")


def _needs_migration(connection: psycopg.Connection, schema: Schema, state: str) -> SetupError:
    return SetupError(
        f'The schema "{schema.name}" in the database "{connection.info.dbname}" {state}. '
        "Run `agentkit migrate`, or `agentkit serve --migrate`, which also sees settings made in code."
    )

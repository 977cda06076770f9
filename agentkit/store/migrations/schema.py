"""Decides whether this code may use a schema. Loads no Alembic, because every server start runs it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect, explain_permissions

FORMAT = 2
"""The format that this code needs. A release raises it if it changes anything in `migrations/` or `sql/`."""
OLDEST_FORMAT = 1
"""The oldest format whose servers can still use the schema that this code makes."""
MEMORY_FORMAT = 2
"""The memory schema has formats and revisions of its own, because it can outlive the other."""
OLDEST_MEMORY_FORMAT = 1

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the two folders inside the package; an editable install reads the checkout.
_IN_WHEEL = (_PACKAGE / "_migrations").is_dir()
MIGRATIONS = _PACKAGE / "_migrations" if _IN_WHEEL else _PACKAGE.parent / "migrations"
SQL = _PACKAGE / "_sql" if _IN_WHEEL else _PACKAGE.parent / "sql"


@dataclass(frozen=True)
class Installed:
    """What the last migration that ran to its end has recorded. Format 1 has no checksum."""

    format: int
    oldest_format: int
    checksum: str | None


@dataclass(frozen=True)
class Schema:
    """One of an agent's two schemas, as this code wants it. `folder` is its name under `migrations/` and `sql/`."""

    name: str
    format: int
    oldest_format: int
    format_table: str
    folder: str

    @classmethod
    def of_runtime(cls, settings: Settings) -> "Schema":
        return cls(settings.schema_name, FORMAT, OLDEST_FORMAT, "_agent", "runtime")

    @classmethod
    def of_memory(cls, settings: Settings) -> "Schema":
        return cls(settings.memory_schema, MEMORY_FORMAT, OLDEST_MEMORY_FORMAT, "_store", "memory")

    def read_sql(self, kind: str) -> str:
        """Its "functions" or its "views", as one script."""
        return "\n".join(path.read_text(encoding="utf-8") for path in sorted((SQL / self.folder).glob(f"{kind}/*.sql")))

    @cached_property
    def checksum(self) -> str:
        revisions = sorted(path.name for path in (MIGRATIONS / self.folder).glob("*.py"))
        text = "\n".join([*revisions, self.read_sql("functions"), self.read_sql("views")])
        return hashlib.sha256(text.encode()).hexdigest()

    def is_met_by(self, installed: Installed | None) -> bool:
        if installed is None:
            return False
        return installed.format > self.format or (installed.format, installed.checksum) == (self.format, self.checksum)


def check_schema(settings: Settings) -> None:
    """Raise `SetupError` unless the database answers and holds a schema that this code can use."""
    with connect(settings) as connection, explain_permissions(settings):
        _require_all(connection, settings)


def register_agent(settings: Settings) -> None:
    """Check the schema, then record the agent's name at its first start, and its limits at every start."""
    with connect(settings) as connection, explain_permissions(settings):
        # Replicas start together; a stricter default level would fail all but one of them.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        _require_all(connection, settings)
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
    query = sql.SQL("select format, oldest_format, to_json(t) ->> 'checksum' as checksum from {} t").format(table)
    installed = cursor.execute(query).fetchone()
    if installed and installed.oldest_format > schema.format:
        raise SetupError(
            f'The schema "{schema.name}" was migrated by a newer AgentKit and needs format '
            f"{installed.oldest_format} or later; this one has format {schema.format}. Upgrade AgentKit."
        )
    return installed


def require_usable(connection: psycopg.Connection, schema: Schema) -> None:
    installed = read_installed(connection, schema)
    if not schema.is_met_by(installed):
        state = "has not been set up" if installed is None else "is out of date"
        raise SetupError(
            f'The schema "{schema.name}" in the database "{connection.info.dbname}" {state}. '
            "Run `agentkit migrate`, or `agentkit serve --migrate`, which also sees settings made in code."
        )


def _require_all(connection: psycopg.Connection, settings: Settings) -> None:
    require_usable(connection, Schema.of_runtime(settings))
    require_usable(connection, Schema.of_memory(settings))

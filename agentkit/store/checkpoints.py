"""The tables of LangGraph's Postgres checkpointer, which `migrate` makes wherever that package is installed."""

import sys
from importlib.metadata import distributions

import psycopg
from psycopg import sql

TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_PACKAGE = "langgraph-checkpoint-postgres"


def are_in_use() -> bool:
    """Whether this process may write checkpoints. Any other need not pay for importing LangGraph."""
    return "agentkit.langgraph" in sys.modules


def missing_script(connection: psycopg.Connection, schema: str) -> str:
    """What the schema still needs; empty if nothing."""
    table = sql.Identifier(schema, "checkpoint_migrations")
    query = "select id is not null, obj_description(id, 'pg_class') from to_regclass(%s) id"
    [(exists, made_by)] = connection.execute(query, [table.as_string()]).fetchall()
    if not exists:
        return script_from(0)
    if made_by == _installed_release():  # which spares importing LangGraph, a matter of seconds
        return ""
    [(applied,)] = connection.execute(sql.SQL("select coalesce(max(v) + 1, 0) from {}").format(table)).fetchall()
    return script_from(applied)


def script_from(first: int) -> str:
    """The saver's own migrations, recorded as its `setup` records them.

    `setup` builds indexes concurrently, which cannot be part of a transaction and would deadlock with a second
    `migrate` that waits for its turn.
    """
    if not (release := _installed_release()):
        return ""
    from langgraph.checkpoint.postgres.base import MIGRATIONS

    script = "".join(
        f"{statement.replace(' CONCURRENTLY', '').strip()};\ninsert into checkpoint_migrations (v) values ({number});\n"
        for number, statement in enumerate(MIGRATIONS[first:], first)
    )
    return script and f"{script}comment on table checkpoint_migrations is {sql.quote(release)};\n"


def _installed_release() -> str | None:
    return next((f"{_PACKAGE} {found.version}" for found in distributions(name=_PACKAGE)), None)

"""The tables of LangGraph's Postgres checkpointer, which `migrate` makes wherever that package is installed."""

import sys
from importlib.metadata import distributions

import psycopg
from psycopg import sql

TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")


def are_in_use() -> bool:
    """Whether this process may write checkpoints. Any other need not pay for importing LangGraph."""
    return "agentkit.langgraph" in sys.modules


def missing_script(connection: psycopg.Connection, schema: str) -> str:
    """What the schema still needs; empty if nothing."""
    table = sql.Identifier(schema, "checkpoint_migrations")
    if connection.execute("select to_regclass(%s)", [table.as_string()]).fetchone() == (None,):
        return script_from(0)
    [(applied,)] = connection.execute(sql.SQL("select coalesce(max(v) + 1, 0) from {}").format(table)).fetchall()
    return script_from(applied)


def script_from(first: int) -> str:
    """The saver's own migrations, recorded as its `setup` records them.

    `setup` builds indexes concurrently, which cannot be part of a transaction and would deadlock with a second
    `migrate` that waits for its turn.
    """
    if not any(distributions(name="langgraph-checkpoint-postgres")):
        return ""
    from langgraph.checkpoint.postgres.base import MIGRATIONS

    return "".join(
        f"{statement.replace(' CONCURRENTLY', '').strip()};\ninsert into checkpoint_migrations (v) values ({number});\n"
        for number, statement in enumerate(MIGRATIONS[first:], first)
    )

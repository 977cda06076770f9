"""Connections for commands and for a server's start, whose failures are explained to a person."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.target import Target

_OTHER_OWNER = """
    select nspowner::regrole::text, quote_ident(current_user) from pg_namespace
    where nspname = %s and not pg_has_role(nspowner, 'usage')
"""


def connect(settings: Settings, **overrides: str) -> psycopg.Connection:
    """Open a connection that is safe behind a pooler, giving a database that is starting a moment to do so."""
    target = Target(settings)
    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or 10}
    started = None
    replaced_password = False
    while True:
        password = target.passwords.get().result() if target.passwords else None
        started = started or time.monotonic()
        parameters = {**timeout, **target.parameters(password), "client_encoding": "utf8", **overrides}
        try:
            return psycopg.connect(**parameters, prepare_threshold=None)
        except psycopg.Error as error:
            if target.discard_if_refused(password, error) and not replaced_password:
                replaced_password = True
            elif time.monotonic() - started >= target.patience(error):
                reason = str(error).partition("\n")[0].removeprefix("connection failed: ")
                raise SetupError(f"Cannot connect to the database: {reason}. {target.cure(error)}") from None
        time.sleep(0.2)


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

"""Brings an agent's two schemas up to date while its servers go on."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count

import psycopg
from psycopg import errors, sql

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect, explain_permissions
from agentkit.store.migrations.blockers import APPLICATION, Blockers, watching_blockers
from agentkit.store.migrations.plan import Stage, plan

log = logging.getLogger("agentkit")

_SECONDS_BETWEEN_TRIES = (0.2, 0.6)
_TRIES_PER_LONG_WAIT = 10
_LONG_WAIT = "set local agentkit.lock_wait = '1s';\n"

# The wait is short and repeated, because an index that the lock's holder builds waits for this statement's snapshot.
_TAKE_TURN = sql.SQL("""
    set transaction isolation level read committed;
    select set_config(name, '0', true) from pg_settings
    where name in ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout');
    set local lock_timeout = '2s';
    select pg_advisory_xact_lock(hashtextextended({}, 0))
""")


def migrate(settings: Settings) -> bool:
    """Returns whether anything changed. Safe from many processes at once, and to run again if it was cut short."""
    with _connection(settings) as connection:
        if not plan(settings, connection):
            return False
        with _only_migration(settings), watching_blockers(settings) as blockers:
            stages = plan(settings, connection)
            for stage in stages:
                _run(connection, stage, blockers)
        return bool(stages)


def migration_sql(settings: Settings, *, upgrade: bool = False) -> str:
    """A script for psql: for a new database, which needs no connection, or for what the configured one lacks."""
    if upgrade:
        with _connection(settings) as connection:
            stages = plan(settings, connection)
    else:
        stages = plan(settings, None)
    return "\n".join(script for stage in stages for script in stage)


def _run(connection: psycopg.Connection, stage: Stage, blockers: Blockers) -> None:
    for tries in count(1):
        # Short transactions that overlap leave no gap, so the only way in is to queue for longer than they last.
        waits_longer = tries % _TRIES_PER_LONG_WAIT == 0 and not blockers.one_is_lasting
        try:
            for script in stage:
                opening = _LONG_WAIT if waits_longer and script.startswith("begin;") else ""
                connection.execute((opening + script).encode())
            return
        except (errors.LockNotAvailable, errors.DeadlockDetected):
            connection.rollback()
        time.sleep(random.uniform(*_SECONDS_BETWEEN_TRIES))


@contextmanager
def _connection(settings: Settings) -> Iterator[psycopg.Connection]:
    with explain_permissions(settings), closing(connect(settings, application_name=APPLICATION)) as connection:
        connection.autocommit = True
        # An index is built outside any transaction. Through a pooler, this setting would reach other clients.
        if connection.execute("select pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.execute("set statement_timeout = 0")
        try:
            yield connection
        except errors.QueryCanceled as error:
            raise SetupError(
                f"The migration was stopped: {error.diag.message_primary}. Run it again, and it goes on from there. "
                "Behind a pooler it cannot lift a statement_timeout, so give it the direct host."
            ) from None
        except errors.RaiseException as error:
            raise SetupError(error.diag.message_primary) from None


@contextmanager
def _only_migration(settings: Settings) -> Iterator[None]:
    """Holds a lock in an idle transaction on a second connection. A session's lock would not do behind a pooler."""
    with closing(connect(settings)) as holder:
        waited = False
        while True:
            try:
                holder.execute(_TAKE_TURN.format(f"agentkit upgrade {settings.schema_name}"))
                break
            except errors.LockNotAvailable:
                holder.rollback()
            if not waited:
                waited = True
                log.warning('Waiting for another migration of the schema "%s".', settings.schema_name)
        yield

"""Checks of the Postgres server, and of the way to it."""

import secrets
import time
from contextlib import closing
from dataclasses import dataclass

import psycopg
from psycopg.rows import class_row

from agentkit.databricks.lakebase import describe_pooler, is_pooler_host
from agentkit.doctor.checks import Caution, Skip
from agentkit.doctor.reader import APPLICATION, Reader
from agentkit.errors import SetupError
from agentkit.store.connections.blocking import connect

_OLDEST_VERSION = 150000
_CONNECTIONS_NEEDED = 7
_CONNECTIONS_USED = 10
_SLOW_MILLISECONDS = 50
_TRIPS = 5
_SECONDS_TO_HEAR = 2.0
# Servers listen on their schema's name, which cannot start with pg_. So none of them hears this.
_CHANNEL = "pg_agentkit_doctor"

# The limit that leaves the least room comes first. Only max_connections binds a superuser.
_LIMITS = """
    with others as (
        select datid, usesysid from pg_stat_activity
        where datid is not null and usesysid is not null and pid <> pg_backend_pid()
    ), limits (name, cure, allowed, used) as (
        select 'the role''s limit', format('ALTER ROLE %I CONNECTION LIMIT', rolname), rolconnlimit,
               (select count(*) from others where usesysid = r.oid)
        from pg_roles r where rolname = session_user and rolconnlimit >= 0 and not rolsuper
        union all
        select 'the database''s limit', format('ALTER DATABASE %I CONNECTION LIMIT', datname), datconnlimit,
               (select count(*) from others where datid = d.oid)
        from pg_database d, pg_roles r
        where datname = current_database() and datconnlimit >= 0 and rolname = session_user and not rolsuper
        union all
        select 'the server''s limit', 'max_connections', current_setting('max_connections')::int - (
                   select sum(setting::int)::int from pg_settings
                   where name in ('superuser_reserved_connections', 'reserved_connections')
               ),
               (select count(*) from others)
    )
    select * from limits order by allowed - used
"""


@dataclass(frozen=True)
class _Limit:
    name: str
    cure: str
    allowed: int
    used: int


def address(reader: Reader) -> str:
    with reader.reading() as db:
        security = "with" if db.pgconn.ssl_in_use else "without"
        return f'"{db.info.dbname}" at {db.info.host}:{db.info.port}, {security} TLS'


def version(reader: Reader) -> str:
    with reader.reading() as db:
        query = "select current_setting('server_version_num')::int, current_setting('server_encoding')"
        [(number, encoding)] = db.execute(query).fetchall()
        name = db.info.dbname
    release = f"{number // 10000}.{number % 10000}"
    if number < _OLDEST_VERSION:
        raise SetupError(f"AgentKit needs Postgres 15 or later, and this server is {release}. Upgrade it.")
    if encoding != "UTF8":
        raise SetupError(
            f'AgentKit needs a UTF8 database, and "{name}" is {encoding}. '
            "Create one with: createdb -E UTF8 -T template0 NAME"
        )
    return f"Postgres {release}, UTF8"


def role(reader: Reader) -> str:
    with reader.reading() as db:
        query = "select session_user, current_user, current_setting('is_superuser')::bool"
        [(login, acting, is_superuser)] = db.execute(query).fetchall()
    taken_on = f', acting as "{acting}"' if acting != login else ""
    return f'"{login}"{taken_on}{", a superuser" if is_superuser else ""}'


def writable(reader: Reader) -> str:
    with reader.reading() as db:
        query = "select pg_is_in_recovery(), setting::bool, source from pg_settings where name = %s"
        [(is_standby, by_default, source)] = db.execute(query, ["default_transaction_read_only"]).fetchall()
        if by_default and not is_standby:
            raise SetupError(
                f"The database is read-only, and AgentKit has to write: default_transaction_read_only is on (its "
                f"source is: {source}). Turn that off, or point DATABASE_URL at a database that takes writes."
            )
        if is_standby:
            raise psycopg.errors.ReadOnlySqlTransaction  # what a write would meet, and is explained in the same way
    return "The database takes writes"


def connections(reader: Reader) -> str:
    with reader.reading() as db:
        limits = db.cursor(row_factory=class_row(_Limit)).execute(_LIMITS).fetchall()
        is_direct = _is_direct(db)
    lowest = min(limits, key=lambda limit: limit.allowed)
    wanted = f"Each server process needs {_CONNECTIONS_NEEDED} and uses up to {_CONNECTIONS_USED}."
    if lowest.allowed < _CONNECTIONS_USED:
        # A pooler may make a few connections serve many.
        kind = SetupError if lowest.allowed < _CONNECTIONS_NEEDED and is_direct else Caution
        raise kind(f"{lowest.name.capitalize()} is {lowest.allowed}. {wanted} Raise it with {lowest.cure}.")
    tightest = limits[0]
    free = max(0, tightest.allowed - tightest.used)
    room = f"{free} free, of {tightest.name} of {tightest.allowed}"
    if free < _CONNECTIONS_USED:
        raise Caution(f"Only {room}. {wanted} Before you start one, close others or raise it with {tightest.cure}.")
    return f"{room}; a server process uses up to {_CONNECTIONS_USED}"


def pooler(reader: Reader) -> str:
    with reader.reading() as db:
        host, is_direct = db.info.host, _is_direct(db)
    if is_pooler_host(host):
        raise Caution(describe_pooler(host))
    # A proxy that merely passes connections on looks the same, so only the check of notifications can judge it.
    return "None; the connection is direct" if is_direct else "A pooler or proxy is in between, which AgentKit allows"


def notifications(reader: Reader) -> str:
    """The notification goes by another connection, because a pooler echoes a connection's own."""
    with reader.reading() as db:
        if db.execute("select pg_is_in_recovery()").fetchone() == (True,):
            raise Skip("A standby has no notifications.")
    slower = "Servers will poll instead, which is correct but slower."
    try:
        listener = connect(reader.settings, fallback_application_name=APPLICATION)
    except SetupError as error:
        raise Skip(f"It takes a second connection. {error}") from None
    with closing(listener):
        listener.autocommit = True
        try:
            listener.execute(f"listen {_CHANNEL}")
        except psycopg.Error as error:
            raise Caution(
                f"LISTEN is refused: {error.diag.message_primary}. {slower} Connect to the database's direct host."
            ) from None
        payload = secrets.token_hex(8)
        with reader.reading() as db:
            db.execute("select pg_notify(%s, %s)", [_CHANNEL, payload])
        if any(each.payload == payload for each in listener.notifies(timeout=_SECONDS_TO_HEAR)):
            return "One that was sent has arrived"
    raise Caution(
        f"Notifications do not arrive, as happens behind a pooler in transaction mode. {slower} "
        "Connect to the database's direct host."
    )


def round_trip(reader: Reader) -> str:
    """The fastest trip tells the distance. The others also tell how busy both machines are."""
    with reader.reading() as db:
        milliseconds = 1000 * min(_seconds_for_a_trip(db) for _ in range(_TRIPS))
    if milliseconds > _SLOW_MILLISECONDS:
        raise Caution(
            f"{milliseconds:.0f} ms, and every call, step and event waits for at least one. That will do for "
            "development. In production, run servers in the database's region."
        )
    return f"{milliseconds:.2g} ms"


def _seconds_for_a_trip(db: psycopg.Connection) -> float:
    started = time.perf_counter()
    db.execute("select 1")
    return time.perf_counter() - started


def _is_direct(db: psycopg.Connection) -> bool:
    """A pooler makes up the process id that it gives its clients."""
    return db.execute("select pg_backend_pid()").fetchone() == (db.info.backend_pid,)

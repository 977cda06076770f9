"""Connections that outlive failures: a `Link` for each job that must not wait for another, and a pool for reads."""

import asyncio
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool

from agentkit.settings import Settings
from agentkit.store.errors import StoreError, Unavailable, classify

log = logging.getLogger("agentkit")

POOL_SIZE = 3
DEADLINE = 15.0
_SLOWEST_BYTES_PER_SECOND = 500_000

_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
# The functions count on seeing what committed while they waited for a lock, and clients on a commit being on disk.
_INSIST = """
    select set_config(name, wanted, false)
    from (values ('default_transaction_isolation', 'read committed'), ('synchronous_commit', 'on')) s (name, wanted)
    where current_setting(name) in ('repeatable read', 'serializable', 'off')
"""


class Channel(Protocol):
    async def fetch(self, query: bytes, arguments: Sequence[Any]) -> bytes:
        """Runs one autocommit statement and returns its one value. Raises a `StoreError`."""


class Database:
    """How to connect, and whether that has worked lately."""

    def __init__(self, settings: Settings) -> None:
        self._given = conninfo_to_dict(settings.conninfo)
        self._down = False

    async def parameters(self, job: str) -> dict[str, Any]:
        return {
            **_DEFAULTS,
            "fallback_application_name": f"agentkit {job}",
            **self._given,
            "client_encoding": "utf8",
            "autocommit": True,
            "prepare_threshold": None,  # a pooler may not keep them; the functions cache their own plans
        }

    async def connect(self, job: str) -> AsyncConnection:
        connection = await AsyncConnection.connect(**await self.parameters(job))
        try:
            await fetch(connection, _INSIST.encode(), (), DEADLINE)
        except BaseException:
            await connection.close()
            raise
        return connection

    def note_failure(self, error: StoreError) -> None:
        if not self._down:
            self._down = True
            log.warning("The database is unavailable: %s", error)

    def note_success(self) -> None:
        if self._down:
            self._down = False
            log.info("The database is available again.")


async def fetch(connection: AsyncConnection, query: bytes, arguments: Sequence[Any], deadline: float) -> bytes:
    # Cancelling a query makes psycopg wait for the server, which may be the very thing that has gone silent.
    watchdog = asyncio.get_running_loop().call_later(deadline, sever, connection)
    try:
        cursor = await AsyncRawCursor(connection).execute(query, arguments)
    finally:
        watchdog.cancel()
    result = cursor.pgresult
    return (result and result.ntuples and result.get_value(0, 0)) or b"null"


def sever(connection: AsyncConnection) -> None:
    """Makes whatever waits on the connection fail at once."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def _ignore_hints(connection: AsyncConnection) -> None:
    # Behind a pooler, the listener's notifications can turn up on any connection, where psycopg would hoard them.
    connection.add_notify_handler(lambda _: None)


class Link:
    """One connection, opened when needed and replaced when it fails. Callers take turns."""

    def __init__(self, database: Database, job: str, deadline: float = DEADLINE) -> None:
        self._database = database
        self._job = job
        self._deadline = deadline
        self._connection: AsyncConnection | None = None
        self._turn = asyncio.Lock()

    async def fetch(self, query: bytes, arguments: Sequence[Any]) -> bytes:
        size = sum(len(argument) for argument in arguments if isinstance(argument, str))
        async with self._turn:
            try:
                connection = self._connection or await self._open()
                value = await fetch(connection, query, arguments, self._deadline + size / _SLOWEST_BYTES_PER_SECOND)
            except psycopg.Error as cause:
                error = classify(cause)
                if isinstance(error, Unavailable):
                    self._database.note_failure(error)
                    await self.close()
                raise error from None
        self._database.note_success()
        return value

    def sever(self) -> None:
        if self._connection:
            sever(self._connection)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def _open(self) -> AsyncConnection:
        self._connection = await self._database.connect(self._job)
        _ignore_hints(self._connection)
        return self._connection


class Pool:
    """The connections for reads, which are safe to repeat on a connection that turns out to be dead."""

    def __init__(self, database: Database) -> None:
        async def parameters() -> dict[str, Any]:
            return await database.parameters("reads")

        async def configure(connection: AsyncConnection) -> None:
            _ignore_hints(connection)

        # A short reconnect_timeout keeps the pool's back-off from outlasting an outage: the next read starts afresh.
        self._pool: AsyncConnectionPool = AsyncConnectionPool(
            kwargs=parameters, configure=configure, min_size=1, max_size=POOL_SIZE, reconnect_timeout=0.5, open=False
        )
        # Reads queue here, so that the pool's timeout means an outage and never a crowd.
        self._turns = asyncio.Semaphore(POOL_SIZE)
        self._failure: StoreError | None = None
        self._busy: set[AsyncConnection] = set()

    async def open(self) -> None:
        await self._pool.open()

    def sever(self) -> None:
        for connection in self._busy:
            sever(connection)

    async def close(self) -> None:
        await self._pool.close(timeout=0.5)

    async def fetch(self, query: bytes, arguments: Sequence[Any]) -> bytes:
        known = self._failure
        async with self._turns:
            if self._failure is not known:
                raise Unavailable(str(self._failure))  # found out while this read was queueing
            try:
                return await self._fetch_on_live_connection(query, arguments)
            except psycopg.Error as cause:
                error = classify(cause)
                if isinstance(error, Unavailable):
                    self._failure = error
                raise error from None

    async def _fetch_on_live_connection(self, query: bytes, arguments: Sequence[Any]) -> bytes:
        tries_left = POOL_SIZE + 1
        while True:
            connection = await self._pool.getconn(timeout=3)
            self._busy.add(connection)
            try:
                return await fetch(connection, query, arguments, DEADLINE)
            except psycopg.Error:
                tries_left -= 1
                if not (connection.broken and tries_left):
                    raise
            finally:
                self._busy.discard(connection)
                await self._pool.putconn(connection)

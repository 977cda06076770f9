"""How a server connects to its database, and how long it waits for an answer."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor

from agentkit.databricks.lakebase import Password
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.target import Target
from agentkit.store.errors import StoreError

log = logging.getLogger("agentkit")

DEADLINE = 15.0
_SECONDS_FOR_A_PASSWORD = 10.0

Arguments = Sequence[bytes | None]
"""UTF-8 text without a type, which takes that of the function's parameter."""

_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
# The functions count on seeing what committed while they waited for a lock, and clients on a commit being on disk.
_INSIST = """
    select set_config(name, wanted, false)
    from (values ('default_transaction_isolation', 'read committed'), ('synchronous_commit', 'on')) s (name, wanted)
    where current_setting(name) in ('repeatable read', 'serializable', 'off')
"""


class Channel(Protocol):
    async def fetch(self, query: bytes, arguments: Arguments) -> bytes:
        """Runs one autocommit statement and returns its one value. Raises a `StoreError`."""


class Database:
    """How to connect, and whether that has worked lately."""

    def __init__(self, settings: Settings) -> None:
        self.target = Target(settings)
        self._down = False

    async def open(self, job: str) -> AsyncConnection:
        """A connection as the server hands it over. A password that is refused gets one successor."""
        second_try = False
        while True:
            password = await self._password()
            try:
                return await AsyncConnection.connect(**self._parameters(job, password))
            except psycopg.Error as error:
                if not self.target.discard_if_refused(password, error) or second_try:
                    raise
                second_try = True

    async def connect(self, job: str) -> AsyncConnection:
        """A connection that is fit for writes."""
        connection = await self.open(job)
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

    def _parameters(self, job: str, password: Password | None) -> dict[str, Any]:
        return {
            **_DEFAULTS,
            "fallback_application_name": f"agentkit {job}",
            **self.target.parameters(password),
            "client_encoding": "utf8",
            "autocommit": True,
            "prepare_threshold": None,  # a pooler may not keep them; the functions cache their own plans
        }

    async def _password(self) -> Password | None:
        if self.target.passwords is None:
            return None
        # To a running server, having no password is an outage like any other.
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self.target.passwords.get()), _SECONDS_FOR_A_PASSWORD)
        except asyncio.TimeoutError:
            raise psycopg.OperationalError("Databricks did not give a token in time") from None
        except SetupError as error:
            raise psycopg.OperationalError(str(error)) from None


async def fetch(connection: AsyncConnection, query: bytes, arguments: Arguments, deadline: float) -> bytes:
    texts = [None if argument is None else argument.decode() for argument in arguments]
    # Cancelling a query makes psycopg wait for the server, which may be the very thing that has gone silent.
    watchdog = asyncio.get_running_loop().call_later(deadline, sever, connection)
    try:
        cursor = await AsyncRawCursor(connection).execute(query, texts)
    finally:
        watchdog.cancel()
    result = cursor.pgresult
    return (result and result.ntuples and result.get_value(0, 0)) or b"null"


def sever(connection: AsyncConnection) -> None:
    """Makes whatever waits on the connection fail at once."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)

"""How a server connects to its database, and how long it waits for an answer."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol, cast

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor
from psycopg.conninfo import conninfo_attempts

from agentkit.databricks.lakebase import Password
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.rationing import Need, Rationing, sever
from agentkit.store.connections.target import Target
from agentkit.store.threads import in_own_thread

DEADLINE = 15.0
_SECONDS_FOR_A_PASSWORD = 10.0

Arguments = Sequence[bytes | None]
"""UTF-8 text without a type, which takes that of the function's parameter."""

_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}


class Channel(Protocol):
    async def fetch(self, query: bytes, arguments: Arguments) -> bytes:
        """Runs one statement in a transaction of its own, and returns its one value. Raises a `StoreError`."""


class Database:
    def __init__(self, settings: Settings) -> None:
        self.target = Target(settings)
        self._rationing = Rationing()

    async def connect(self, job: str, need: Need = Need.WRITING) -> AsyncConnection:
        """A connection as the server hands it over. Nothing is set on it, since a pooler would not keep that."""
        self._rationing.require_turn(need)
        try:
            connection = await self._sign_in(job)
        except psycopg.Error as error:
            self._rationing.note_failure(error, need)
            raise
        self._rationing.note_open(connection, need)
        return connection

    async def _sign_in(self, job: str) -> AsyncConnection:
        """A password that is refused gets one successor."""
        second_try = False
        while True:
            password = await self._password()
            try:
                return await _connect(self._parameters(job, password))
            except psycopg.Error as error:
                if not self.target.discard_if_refused(password, error) or second_try:
                    raise
                second_try = True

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


async def _connect(parameters: dict[str, Any]) -> AsyncConnection:
    """Tries each address in turn. Left to psycopg, looking them up would wait for asyncio's executor."""
    failures = []
    for attempt in await in_own_thread(conninfo_attempts, parameters):
        try:
            return await AsyncConnection.connect(**cast(dict[str, Any], attempt))
        except psycopg.Error as error:
            failures.append(str(error))
    raise psycopg.OperationalError("\n".join(failures))


async def fetch(connection: AsyncConnection, query: bytes, arguments: Arguments, deadline: float) -> bytes:
    texts = [None if argument is None else argument.decode() for argument in arguments]
    # Cancelling a query makes psycopg wait for the server, which may be the very thing that has gone silent.
    watchdog = asyncio.get_running_loop().call_later(deadline, sever, connection)
    try:
        cursor = await AsyncRawCursor(connection).execute(query, texts)
    finally:
        watchdog.cancel()
    async with cursor:  # left open, it would keep a large result until the collector's next round
        result = cursor.pgresult
        return (result and result.ntuples and result.get_value(0, 0)) or b"null"

"""A connection of its own for a job that must not wait for another."""

import asyncio
import socket
from collections.abc import Sequence

import psycopg
from psycopg import AsyncConnection
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from agentkit.store.connections.database import DEADLINE, Arguments, Database
from agentkit.store.errors import Unavailable, classify

_SLOWEST_BYTES_PER_SECOND = 500_000


class Link:
    """One connection, opened when needed and replaced when it fails. Callers take turns."""

    def __init__(self, database: Database, job: str, deadline: float = DEADLINE) -> None:
        self._database = database
        self._job = job
        self._deadline = deadline
        self._wire: _Wire | None = None
        self._turn = asyncio.Lock()

    async def fetch(self, query: bytes, arguments: Arguments) -> bytes:
        deadline = self._deadline + sum(map(len, filter(None, arguments))) / _SLOWEST_BYTES_PER_SECOND
        async with self._turn:
            try:
                if self._wire is None or self._wire.closed:
                    self._wire = _Wire(await self._database.connect(self._job))
                value = await self._wire.fetch(query, arguments, deadline)
            except psycopg.Error as cause:
                error = classify(cause)
                if isinstance(error, Unavailable):
                    self._database.note_failure(error)
                    self.close()
                raise error from None
        self._database.note_success()
        return value

    def close(self) -> None:
        if self._wire:
            self._wire.close()


class _Wire:
    """Runs statements through libpq itself. Every write comes this way, and a cursor costs a tenth of a whole call.

    It never cancels a statement, which would mean waiting for a server that may have gone silent. It hangs up.
    """

    def __init__(self, connection: AsyncConnection) -> None:
        self.closed = False
        self._connection = connection
        self._libpq = connection.pgconn
        self._libpq.notify_handler = None
        try:
            self._socket = socket.dup(connection.fileno())  # libpq closes its own on a failure, while it is watched
        except OSError as error:  # out of descriptors, which passes like any other outage
            self._libpq.finish()
            raise psycopg.OperationalError(str(error)) from None
        self._results: list[PGresult] = []
        self._reply: asyncio.Future[Sequence[PGresult]] | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)

    async def fetch(self, query: bytes, arguments: Arguments, deadline: float) -> bytes:
        self._libpq.send_query_params(query, arguments)
        if self._libpq.flush():
            self._loop.add_writer(self._socket, self._write)
        self._reply = reply = self._loop.create_future()
        watchdog = self._loop.call_later(deadline, self._give_up)
        try:
            results = await reply
        except asyncio.CancelledError:
            self.close()
            raise
        finally:
            watchdog.cancel()
        for result in results:  # a commit can fail after the row has been sent
            if result.status != ExecStatus.TUPLES_OK:
                raise error_from_result(result)
        return results[0].get_value(0, 0) or b"null"

    def close(self, reason: psycopg.Error | None = None) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._libpq.finish()
            socket.close(self._socket)
            if self._reply and not self._reply.done():
                self._reply.set_exception(reason or psycopg.OperationalError("the connection was closed"))

    def _give_up(self) -> None:
        self._read()  # the reply may have come while a handler blocked the loop
        if self._reply and not self._reply.done():
            self.close(psycopg.OperationalError("the database did not answer in time"))

    def _write(self) -> None:
        try:
            if not self._libpq.flush():
                self._loop.remove_writer(self._socket)
        except psycopg.Error as error:
            self.close(error)

    def _read(self) -> None:
        try:
            self._libpq.consume_input()
            while not self._libpq.is_busy():
                if result := self._libpq.get_result():
                    self._results.append(result)
                    continue
                if self._results and self._reply and not self._reply.done():
                    self._reply.set_result(self._results)
                self._results = []
                break
            # Behind a pooler, the listener's notifications can turn up on any connection, where they would pile up.
            while self._libpq.notifies():
                pass
        except psycopg.Error as error:
            self.close(error)

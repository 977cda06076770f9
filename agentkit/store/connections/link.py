"""A connection of its own for a job that must not wait for another."""

import asyncio
import math
import socket
import time
from contextlib import suppress
from hashlib import blake2b

import psycopg
from psycopg import AsyncConnection
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from agentkit.store.budgets import Budget, Turn
from agentkit.store.connections.database import DEADLINE, Arguments, Database
from agentkit.store.errors import DiskFault, Unavailable, classify

_SLOWEST_BYTES_PER_SECOND = 500_000
_SECONDS_OF_DISK_FAULT = 3

# The functions count on seeing what was committed while they waited for a lock, and clients on a commit being on disk.
# A role's defaults may say otherwise, and a pooler keeps no setting of a connection, so each transaction sets its own.
# Only a connection that has proved to be direct is set up once.
_BEGIN = b"begin isolation level read committed"
_DURABLY = (
    b", case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end"
)
_WITHOUT_TIMEOUT = b"set local statement_timeout = 0"
# A pooler makes up the process id that it gives its clients.
_IF_DIRECT = (
    b"select set_config('default_transaction_isolation', 'read committed', false)%s where pg_backend_pid() = $1"
)
_NO_TIMEOUT = b", set_config('statement_timeout', '0', false)"
# SQLSTATEs of a prepared statement that is gone, or whose function has been given other types.
_MAYBE_OUTDATED = (b"26000", b"42883", b"0A000")


class Link:
    """One connection, opened when needed and replaced when it fails. Callers take turns, owner by owner.

    A role's `statement_timeout` applies to what users store. It must not stop `upkeep`, which all of them depend on.
    """

    def __init__(self, database: Database, job: str, deadline: float = DEADLINE, *, upkeep: bool = False) -> None:
        self.needs_probe = True
        """Set by any failure, which may be one item's or the link's. Whoever finds out which clears it."""
        self._disk_fault: DiskFault | None = None
        self._disk_fault_at = -math.inf
        self._database = database
        self._job = job
        self._deadline = deadline
        self._is_for_upkeep = upkeep
        self._wire: _Wire | None = None
        self._turns = Budget(1)

    @property
    def disk_fault(self) -> DiskFault | None:
        """One that a call has just met. It is soon forgotten, as a server that is not ready may get no more calls."""
        return self._disk_fault if time.monotonic() - self._disk_fault_at < _SECONDS_OF_DISK_FAULT else None

    async def fetch(self, query: bytes, arguments: Arguments) -> bytes:
        """`query` is a `select` without a `from`."""
        deadline = self._deadline + sum(map(len, filter(None, arguments))) / _SLOWEST_BYTES_PER_SECOND
        async with Turn(self._turns):
            try:
                if self._wire is None or self._wire.closed:
                    self._wire = _Wire(await self._database.connect(self._job), self._is_for_upkeep)
                return await self._wire.transact(query, arguments, deadline)
            except psycopg.Error as cause:
                self.needs_probe = True
                error = classify(cause)
                if isinstance(error, DiskFault):
                    self._disk_fault, self._disk_fault_at = error, time.monotonic()
                if isinstance(error, Unavailable):
                    self.close()
                raise error from None

    def close(self) -> None:
        if self._wire:
            self._wire.close()


class _Wire:
    """Runs statements through libpq itself. Every write comes this way, and a cursor costs a tenth of a whole call.

    It never cancels a statement, which would mean waiting for a server that may have gone silent. It hangs up.
    """

    def __init__(self, connection: AsyncConnection, is_for_upkeep: bool) -> None:
        self.closed = False
        self._is_for_upkeep = is_for_upkeep
        self._connection = connection
        self._libpq = connection.pgconn
        self._libpq.notify_handler = None
        self._libpq.enter_pipeline_mode()
        try:
            self._socket = socket.dup(connection.fileno())  # libpq closes its own on a failure, while it is watched
        except OSError as error:  # out of descriptors, which passes like any other outage
            self._libpq.finish()
            raise psycopg.OperationalError(str(error)) from None
        self._results: list[PGresult] = []
        self._is_direct: bool | None = None
        self._prepared: dict[bytes, bytes] = {}  # the names of queries
        self._reply: asyncio.Future[list[PGresult]] | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._read)

    async def transact(self, query: bytes, arguments: Arguments, deadline: float) -> bytes:
        """Sends a whole transaction at once, so it takes one round trip and no lock waits for this process."""
        if self._is_direct:
            return await self._run_prepared(query, arguments, deadline)
        libpq = self._libpq
        libpq.send_query_params(_BEGIN, None)
        if self._is_for_upkeep:
            libpq.send_query_params(_WITHOUT_TIMEOUT, None)
        if self._is_direct is None:
            libpq.send_query_params(_IF_DIRECT % (_NO_TIMEOUT * self._is_for_upkeep), [b"%d" % libpq.backend_pid])
        libpq.send_query_params(query + _DURABLY, arguments)
        libpq.send_query_params(b"commit", None)
        results = await self._sync(deadline)
        await self._raise_if_failed(results, deadline)
        if self._is_direct is None:
            self._is_direct = results[-3].ntuples > 0
        return results[-2].get_value(0, 0) or b"null"

    async def _run_prepared(self, query: bytes, arguments: Arguments, deadline: float) -> bytes:
        is_new = query not in self._prepared
        name = _name_of(query) if is_new else self._prepared[query]
        if is_new:
            self._libpq.send_prepare(name, query + _DURABLY)
        self._libpq.send_query_prepared(name, arguments)
        results = await self._sync(deadline)
        if is_new and results[0].status == ExecStatus.COMMAND_OK:
            self._prepared[query] = name
        elif not is_new and (results[0].error_field(DiagnosticField.SQLSTATE) or b"").startswith(_MAYBE_OUTDATED):
            self.close()  # the next connection prepares it anew
            raise error_from_result(results[0])
        await self._raise_if_failed(results, deadline)
        return results[-1].get_value(0, 0) or b"null"

    async def _raise_if_failed(self, results: list[PGresult], deadline: float) -> None:
        for result in results:  # a commit can fail after the row has been sent
            if result.status == ExecStatus.FATAL_ERROR:
                if self._libpq.transaction_status != TransactionStatus.IDLE:
                    with suppress(psycopg.Error):  # the connection has then been closed, which does as well
                        self._libpq.send_query_params(b"rollback", None)
                        await self._sync(deadline)
                if self._libpq.transaction_status != TransactionStatus.IDLE:  # even a rollback can time out
                    self.close()
                raise error_from_result(result)

    async def _sync(self, deadline: float) -> list[PGresult]:
        self._libpq.pipeline_sync()
        if self._libpq.flush():
            self._loop.add_writer(self._socket, self._write)
        self._reply = self._loop.create_future()
        watchdog = self._loop.call_later(deadline, self._give_up)
        try:
            return await self._reply
        except asyncio.CancelledError:
            self.close()
            raise
        finally:
            watchdog.cancel()
            self._reply = None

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
            while self._reply and not self._reply.done() and not self._libpq.is_busy():
                if (result := self._libpq.get_result()) is None:  # it stands between the statements' results
                    if self._libpq.status == ConnStatus.BAD:
                        raise psycopg.OperationalError("the connection was lost")
                elif result.status == ExecStatus.PIPELINE_SYNC:
                    self._reply.set_result(self._results)
                    self._results = []
                else:
                    self._results.append(result)
            # Behind a pooler, the listener's notifications can turn up on any connection, where they would pile up.
            while self._libpq.notifies():
                pass
        except psycopg.Error as error:
            self.close(error)


def _name_of(statement: bytes) -> bytes:
    """It shows which function is called, within the 63 bytes that Postgres keeps of a name."""
    function = statement.partition(b'"."')[2].partition(b'"')[0]
    return b"%s %s" % (function, blake2b(statement, digest_size=8).hexdigest().encode())

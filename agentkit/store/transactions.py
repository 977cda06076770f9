"""Transactions on the memory schema, each of which takes effect once however often it has to be tried."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from uuid import UUID, uuid4

import psycopg
from psycopg import AsyncConnection, AsyncCursor
from psycopg.rows import DictRow, dict_row
from psycopg.sql import SQL, Composed, Identifier

from agentkit.errors import AttemptEnded, SetupError
from agentkit.settings import Settings
from agentkit.store.budgets import Budget, Turn
from agentkit.store.connections.database import DEADLINE
from agentkit.store.connections.pool import POOL_SIZE, Pool
from agentkit.store.connections.rationing import sever
from agentkit.store.errors import Contended, Rejected, Unavailable
from agentkit.store.records import Fence

log = logging.getLogger("agentkit")

T = TypeVar("T")
Cursor = AsyncCursor[DictRow]
Work = Callable[[Cursor], Awaitable[T]]
"""Statements whose unqualified names are in the memory schema. It may be called again, so it does nothing else."""

# A worker that freezes inside a transaction must not keep its locks from the attempt that replaces it. One
# that freezes halfway through sending a statement is not idle, and only Postgres 17 and later can time that out.
_BEGIN = SQL("""
    begin isolation level read committed;
    set local search_path = {}, pg_temp;
    set local lock_timeout = '2s';
    set local idle_in_transaction_session_timeout = '5s';
    select set_config('transaction_timeout', {}, true) where current_setting('transaction_timeout', true) is not null;
    select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off'
""")
_RECEIPT = """
    with forgotten as (
        delete from _receipts where id = any(array(
            select id from _receipts where created_at < now() - interval '1 day'
            order by created_at limit 8 for update skip locked
        ))
    )
    insert into _receipts values (%s) on conflict do nothing
"""
_SUPERSEDED = "AKOLD"
_SLOWEST_SECONDS = 4 * DEADLINE


@dataclass
class _Transaction(Generic[T]):
    work: Work[T]
    commit: SQL | Composed
    receipt: UUID | None
    began: float = field(default_factory=time.monotonic)
    results: list[T] = field(default_factory=list)
    """Of each try that got as far as its commit. Only the last can have committed."""


class Transactions:
    def __init__(self, pool: Pool, settings: Settings) -> None:
        self._pool = pool
        self._begin = _BEGIN.format(Identifier(settings.memory_schema), f"{_SLOWEST_SECONDS}s")
        self._fence = Identifier(settings.schema_name, "require_attempt")
        self._turns = Budget(POOL_SIZE - 1)  # one connection stays free for the API's reads
        self._running: set[asyncio.Task[Any]] = set()
        self._warned = time.monotonic()

    def prepare(self, work: Work[T], *, writes: bool, fence: Fence | None = None) -> Callable[[], Awaitable[T]]:
        """Returns a function that tries the transaction, and may be called again after a `StoreError`."""
        commit: SQL | Composed = SQL("commit")
        if writes and fence:
            commit = SQL("select {}({}, {}); commit").format(self._fence, fence.key, fence.attempt)
        transaction = _Transaction(work, commit, uuid4() if writes else None)
        return lambda: self._try(transaction)

    async def _try(self, transaction: _Transaction[T]) -> T:
        turn = Turn(self._turns)
        await turn.take(1)
        # Cancelling a query makes psycopg wait for the server, which may have gone silent. So a try outlives a
        # caller that is cancelled, and keeps its turn for as long as it keeps its connection.
        task = asyncio.create_task(self._pool.run(lambda connection: self._run(connection, transaction)))
        self._running.add(task)
        task.add_done_callback(lambda _: self._end_turn(task, turn))
        try:
            await asyncio.wait([task])
            return task.result()
        except (Unavailable, Contended) as error:
            if (now := time.monotonic()) - max(transaction.began, self._warned) > DEADLINE:
                self._warned = now
                log.warning("Still trying to use the memory schema: %s", error)
            raise

    def _end_turn(self, task: asyncio.Task[Any], turn: Turn) -> None:
        self._running.discard(task)
        turn.release()
        if not task.cancelled():
            task.exception()  # or asyncio would log the failure of a try that nobody waits for any more

    async def _run(self, connection: AsyncConnection, transaction: _Transaction[T]) -> T:
        watchdog = asyncio.get_running_loop().call_later(_SLOWEST_SECONDS, sever, connection)
        try:
            async with connection.cursor(row_factory=dict_row) as cursor:
                return await self._run_statements(cursor, transaction)
        except Exception as error:
            with suppress(psycopg.Error):
                await connection.rollback()
            if isinstance(error, psycopg.Error) and (final := _as_final(error)):
                raise final from None
            raise
        finally:
            watchdog.cancel()

    async def _run_statements(self, cursor: Cursor, transaction: _Transaction[T]) -> T:
        await cursor.execute(self._begin)
        if transaction.receipt and (await cursor.execute(_RECEIPT, [transaction.receipt])).rowcount == 0:
            await cursor.execute("commit")  # an earlier try went through
        else:
            transaction.results.append(await transaction.work(cursor))
            await cursor.execute(transaction.commit)
        return transaction.results[-1]


def _as_final(error: psycopg.Error) -> Exception | None:
    """What to raise for an error whose cause the caller should be told in its own terms."""
    if error.sqlstate == _SUPERSEDED:
        return AttemptEnded("it was cancelled, timed out or was handed to another worker")
    if isinstance(error, psycopg.DataError) and error.sqlstate is None:  # psycopg would not even send it
        return Rejected(str(error))
    if isinstance(error, psycopg.ProgrammingError | psycopg.NotSupportedError):
        cure = " Run `agentkit migrate`." if isinstance(error, psycopg.errors.UndefinedTable) else ""
        return SetupError(f"Cannot use the memory schema: {error.diag.message_primary or error}.{cure}")
    return None

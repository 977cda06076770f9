"""Transactions on the memory schema, each of which takes effect once however often it has to be tried."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from uuid import UUID, uuid4

import psycopg
from psycopg import AsyncConnection, AsyncCursor
from psycopg.rows import DictRow, dict_row
from psycopg.sql import SQL, Composed, Identifier

from agentkit.errors import AttemptEnded, SetupError
from agentkit.settings import Settings
from agentkit.store.database import DEADLINE, sever
from agentkit.store.pool import POOL_SIZE, Pool
from agentkit.store.records import Fence

T = TypeVar("T")
Cursor = AsyncCursor[DictRow]
Work = Callable[[Cursor], Awaitable[T]]
"""Statements whose unqualified names are in the memory schema. It may be called again, so it does nothing else."""

# A worker that freezes inside a transaction must not keep its locks from the attempt that replaces it.
_BEGIN = SQL("""
    begin isolation level read committed;
    set local search_path = {}, pg_temp;
    set local lock_timeout = '2s';
    set local idle_in_transaction_session_timeout = '5s';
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
    results: list[T] = field(default_factory=list)
    """Of each try that got as far as its commit. Only the last can have committed."""


class Transactions:
    def __init__(self, pool: Pool, settings: Settings) -> None:
        self._pool = pool
        self._begin = _BEGIN.format(Identifier(settings.memory_schema))
        self._fence = Identifier(settings.schema_name, "require_attempt")
        self._turns = asyncio.Semaphore(POOL_SIZE - 1)  # one connection stays free for the API's reads

    def prepare(self, work: Work[T], *, writes: bool, fence: Fence | None = None) -> Callable[[], Awaitable[T]]:
        """Returns a function that tries the transaction, and may be called again after a `StoreError`."""
        commit: SQL | Composed = SQL("commit")
        if writes and fence:
            commit = SQL("select {}({}, {}); commit").format(self._fence, fence.key, fence.attempt)
        transaction = _Transaction(work, commit, uuid4() if writes else None)

        async def try_it() -> T:
            async with self._turns:
                # Cancelling a query makes psycopg wait for the server, which may have gone silent.
                return await asyncio.shield(self._pool.run(lambda connection: self._run(connection, transaction)))

        return try_it

    async def _run(self, connection: AsyncConnection, transaction: _Transaction[T]) -> T:
        watchdog = asyncio.get_running_loop().call_later(_SLOWEST_SECONDS, sever, connection)
        try:
            async with connection.cursor(row_factory=dict_row) as cursor:
                return await self._run_statements(cursor, transaction)
        except Exception as error:
            with suppress(psycopg.Error):
                await connection.rollback()
            if isinstance(error, psycopg.Error) and error.sqlstate == _SUPERSEDED:
                raise AttemptEnded("it was cancelled, timed out or was handed to another worker") from None
            if isinstance(error, psycopg.ProgrammingError):  # waiting would not help
                reason = error.diag.message_primary or error
                raise SetupError(f"Cannot use the memory schema: {reason}. Run `agentkit migrate`.") from None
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

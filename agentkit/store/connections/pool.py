"""The connections for reads, and for the memory schema."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import psycopg
from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool

from agentkit.store.connections.database import DEADLINE, Arguments, Database, fetch, sever
from agentkit.store.errors import StoreError, Unavailable, classify

POOL_SIZE = 3

T = TypeVar("T")
Work = Callable[[AsyncConnection], Awaitable[T]]


class Pool:
    """Whatever runs here must be safe to repeat on a connection that turns out to be dead."""

    def __init__(self, database: Database) -> None:
        class Connector(AsyncConnection):
            """The pool's only way to let `database` see a failure to connect, and so replace a refused password."""

            @classmethod
            async def connect(cls, *_: Any, **__: Any) -> Any:
                return await database.open("reads")

        async def configure(connection: AsyncConnection) -> None:
            # Behind a pooler, the listener's notifications can turn up here, where psycopg would hoard them.
            connection.add_notify_handler(lambda _: None)

        # A short reconnect_timeout keeps the pool's back-off from outlasting an outage: the next read starts afresh.
        self._pool: AsyncConnectionPool = AsyncConnectionPool(
            connection_class=Connector,
            configure=configure,
            min_size=1,
            max_size=POOL_SIZE,
            reconnect_timeout=0.5,
            open=False,
        )
        # Reads queue here without a time limit. A timeout of the pool then means an outage, not many readers.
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

    async def fetch(self, query: bytes, arguments: Arguments) -> bytes:
        return await self.run(lambda connection: fetch(connection, query, arguments, DEADLINE))

    async def run(self, work: Work[T]) -> T:
        known = self._failure
        async with self._turns:
            if self._failure is not known:
                raise Unavailable(str(self._failure))  # an earlier read met an outage while this one queued
            try:
                return await self._run_on_live_connection(work)
            except psycopg.Error as cause:
                error = classify(cause)
                if isinstance(error, Unavailable):
                    self._failure = error
                raise error from None

    async def _run_on_live_connection(self, work: Work[T]) -> T:
        tries_left = POOL_SIZE + 1
        while True:
            connection = await self._pool.getconn(timeout=3)
            self._busy.add(connection)
            try:
                return await work(connection)
            except psycopg.Error:
                tries_left -= 1
                if not (connection.broken and tries_left):
                    raise
            finally:
                self._busy.discard(connection)
                await self._pool.putconn(connection)

"""The connections for reads."""

import asyncio

import psycopg
from psycopg import AsyncConnection
from psycopg.pq import TransactionStatus

from agentkit.store.budgets import Budget, Turn
from agentkit.store.connections.database import DEADLINE, Arguments, Database, fetch
from agentkit.store.connections.rationing import Need, is_no_room, sever
from agentkit.store.errors import StoreError, Unavailable, classify

POOL_SIZE = 3


class Pool:
    """Connects as needed, and makes do with fewer connections if the database has no more. Owners take turns.

    A read is repeated if its connection turns out to be dead.
    """

    def __init__(self, database: Database, size: int = POOL_SIZE) -> None:
        self._database = database
        self._turns = Budget(size)
        self._failure: StoreError | None = None
        self._idle: list[AsyncConnection] = []
        self._busy: set[AsyncConnection] = set()
        self._opening = 0
        self._changed = asyncio.Event()
        self._closed = False

    def sever(self) -> None:
        for connection in self._busy:
            sever(connection)

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().close()

    async def fetch(self, query: bytes, arguments: Arguments) -> bytes:
        known = self._failure
        async with Turn(self._turns):
            if self._failure is not known:
                raise Unavailable(str(self._failure))  # an earlier read met an outage while this one queued
            try:
                return await self._fetch_on_live_connection(query, arguments)
            except psycopg.Error as cause:
                error = classify(cause)
                if isinstance(error, Unavailable):
                    self._failure = error
                raise error from None

    async def _fetch_on_live_connection(self, query: bytes, arguments: Arguments) -> bytes:
        tries_left = POOL_SIZE + 1
        while True:
            connection = await self._take()
            self._busy.add(connection)
            try:
                return await fetch(connection, query, arguments, DEADLINE)
            except psycopg.Error as error:
                tries_left -= 1
                was_dead = connection.broken
                if isinstance(classify(error), Unavailable):
                    await connection.close()  # one that was opened read-only would stay so
                if not (was_dead and tries_left):
                    raise
            finally:
                await self._put_back(connection)

    async def _take(self) -> AsyncConnection:
        while not self._idle:
            if self._closed:
                raise psycopg.OperationalError("the pool is closed")
            try:
                return await self._open(Need.READING_FASTER if self._busy or self._opening else Need.READING)
            except psycopg.Error as error:
                if not (is_no_room(error) and (self._idle or self._busy or self._opening)):
                    raise
            if not self._idle:
                await self._changed.wait()
        return self._idle.pop()

    async def _open(self, need: Need) -> AsyncConnection:
        self._opening += 1
        try:
            connection = await self._database.connect("reads", need)
        finally:
            self._opening -= 1
            if not (self._busy or self._opening):
                self._announce()  # those who wait may have nobody left to wait for
        # Behind a pooler, the listener's notifications can turn up here, where psycopg would hoard them.
        connection.add_notify_handler(lambda _: None)
        return connection

    async def _put_back(self, connection: AsyncConnection) -> None:
        self._busy.discard(connection)
        self._announce()
        if self._closed or connection.info.transaction_status != TransactionStatus.IDLE:
            await connection.close()
        else:
            self._idle.append(connection)

    def _announce(self) -> None:
        self._changed.set()
        self._changed.clear()

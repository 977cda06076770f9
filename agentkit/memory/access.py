"""One owner's way to the memory schema: through an attempt, or through connections of its own."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar
from uuid import uuid4

from agentkit.errors import AgentError
from agentkit.settings import Settings
from agentkit.store import values
from agentkit.store.batching import Awaited, Batcher
from agentkit.store.connections.blocking import connect, explain_permissions
from agentkit.store.connections.database import Database
from agentkit.store.connections.link import Link
from agentkit.store.connections.pool import Pool
from agentkit.store.errors import Contended, Strained, Unavailable
from agentkit.store.memory import Change, MemoryFunctions
from agentkit.store.migrations.schema import Schema, require_usable
from agentkit.store.sessions import SessionFunctions
from agentkit.store.threads import in_own_thread

T = TypeVar("T")

_LONGEST_NAME = 512
_PATIENCE_SECONDS = 30


class Access(Protocol):
    """An `Attempt` is one."""

    settings: Settings

    async def read_memory(self, read: Callable[[MemoryFunctions], Awaitable[T]]) -> T: ...

    async def change_memory(self, change: Change) -> Any: ...

    async def erase_batch(self, owner: str, after: int) -> int | None: ...


@dataclass(slots=True)
class _PendingChange(Awaited):
    change: Change
    result: Any = None


class OwnConnections:
    """For code outside a handler: one connection for writes and two for reads. It connects at its first use.

    It may outlive an event loop, as it does in a script that calls `asyncio.run` more than once.
    """

    stand_in: ClassVar[Access | None] = None
    """Set by `agentkit.testing`. It takes the calls of every client, those made earlier too."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings = self.stand_in.settings if self.stand_in else settings
        self._opening = asyncio.Lock()
        self._is_closed = False
        self._writing: asyncio.Task[None] | None = None
        database = Database(settings)
        self._pool, self._link = Pool(database, size=2), Link(database, "memory")
        self._reads = MemoryFunctions(self._pool, settings.memory_schema)
        self._writes = MemoryFunctions(self._link, settings.memory_schema)
        self._erasing = SessionFunctions(self._link, settings.schema_name)
        self._changes: Batcher[MemoryFunctions, _PendingChange]

    async def read_memory(self, read: Callable[[MemoryFunctions], Awaitable[T]]) -> T:
        if self.stand_in and not self._is_closed:
            return await self.stand_in.read_memory(read)
        return await self._patiently(lambda: read(self._reads))

    async def change_memory(self, change: Change) -> Any:
        if self.stand_in and not self._is_closed:
            return await self.stand_in.change_memory(change)
        change.receipt = change.receipt or uuid4()  # there is no attempt to number it

        async def try_once() -> Any:
            done = asyncio.get_running_loop().create_future()
            pending = _PendingChange(change.receipt, "", len(change.encoded), done, change)
            self._changes.put(pending)
            try:
                await asyncio.wait_for(done, _PATIENCE_SECONDS)
            except asyncio.TimeoutError:
                raise Contended("the change was held up") from None
            return pending.result

        return await self._patiently(try_once)

    async def erase_batch(self, owner: str, after: int) -> int | None:
        return await self._patiently(lambda: self._erasing.erase_batch(owner, after))

    async def close(self) -> None:
        self._is_closed = True
        if self._writing and self._writing.get_loop() is asyncio.get_running_loop():
            self._writing.cancel()
            await asyncio.wait([self._writing])
        self._link.close()
        await self._pool.close()

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        async with self._opening:
            if not (self._writing or self._is_closed):
                await in_own_thread(self._check)
            if not self._is_closed:
                self._write_in_this_loop()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._is_closed:
            try:
                return await call()
            except (Unavailable, Contended, Strained) as error:
                if time.monotonic() > deadline:
                    raise AgentError("UNAVAILABLE", "The database is unavailable.", 503) from error
                await asyncio.sleep(0.25)
        raise RuntimeError("this AgentKitClient is closed; make a new one")

    def _write_in_this_loop(self) -> None:
        if not self._writing or self._writing.done() or self._writing.get_loop() is not asyncio.get_running_loop():
            self._link.close()  # an earlier loop was watching its socket
            self._changes = Batcher(_apply, self._writes, self._writes, metrics=None, patient=False)
            self._writing = asyncio.create_task(self._changes.run())

    def _check(self) -> None:
        with connect(self.settings) as connection, explain_permissions(self.settings):
            require_usable(connection, Schema.of_memory(self.settings))


async def _apply(functions: MemoryFunctions, batch: list[_PendingChange]) -> None:
    # A caller who was told of a failure may write again, so a change that has been given up is not tried again.
    batch = [pending for pending in batch if not pending.done.done()]
    for pending, result in zip(batch, await functions.apply_changes([each.change for each in batch]), strict=True):
        pending.result = result
        pending.succeed()


def checked_text(text: object, what: str, shortest: int = 1, longest: int = _LONGEST_NAME) -> str:
    if not (isinstance(text, str) and shortest <= len(text) <= longest and values.is_storable_text(text)):
        raise ValueError(f"{what} must be text of {shortest} to {longest:,} characters, without NUL")
    return text


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and not (type(limit) is int and 0 <= limit < 2**63):
        raise ValueError(f"limit must be a whole number from 0 up, not {limit!r:.80}")
    return limit

"""One owner's way to the memory schema: through an attempt, or through connections of its own."""

import asyncio
import time
from typing import Protocol, TypeVar

from agentkit.errors import AgentError
from agentkit.settings import Settings
from agentkit.store import values
from agentkit.store.connections.blocking import connect, explain_permissions
from agentkit.store.connections.database import Database
from agentkit.store.connections.pool import Pool
from agentkit.store.errors import Contended, Strained, Unavailable
from agentkit.store.migrations.schema import Schema, require_usable
from agentkit.store.threads import in_own_thread
from agentkit.store.transactions import Transactions, Work

T = TypeVar("T")

_LONGEST_NAME = 512
_PATIENCE_SECONDS = 30


class Access(Protocol):
    """An `Attempt` is one."""

    settings: Settings

    async def use_memory(self, work: Work[T], *, writes: bool) -> T: ...


class OwnConnections:
    """For code outside a handler. It connects at its first use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._pool = Pool(Database(settings))
        self._transactions = Transactions(self._pool, settings)
        self._opening = asyncio.Lock()
        self._is_open = self._is_closed = False

    async def use_memory(self, work: Work[T], *, writes: bool) -> T:
        async with self._opening:
            self._require_not_closed()
            if not self._is_open:
                await in_own_thread(self._check)
                self._is_open = True
        try_it = self._transactions.prepare(work, writes=writes)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await try_it()
            except (Unavailable, Contended, Strained) as error:
                self._require_not_closed()
                if time.monotonic() > deadline:
                    raise AgentError("UNAVAILABLE", "The database is unavailable.", 503) from error
                await asyncio.sleep(0.25)

    async def close(self) -> None:
        self._is_closed = True
        await self._pool.close()

    def _require_not_closed(self) -> None:
        if self._is_closed:
            raise RuntimeError("this AgentKitClient is closed; make a new one") from None

    def _check(self) -> None:
        with connect(self.settings) as connection, explain_permissions(self.settings):
            require_usable(connection, Schema.of_memory(self.settings))


def checked_text(text: object, what: str, shortest: int = 1, longest: int = _LONGEST_NAME) -> str:
    if not (isinstance(text, str) and shortest <= len(text) <= longest and values.is_storable_text(text)):
        raise ValueError(f"{what} must be text of {shortest} to {longest:,} characters, without NUL")
    return text


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and not (type(limit) is int and 0 <= limit < 2**63):
        raise ValueError(f"limit must be a whole number from 0 up, not {limit!r:.80}")
    return limit

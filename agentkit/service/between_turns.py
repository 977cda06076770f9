"""What a protocol writes to a session's memory outside any turn. Each write is safe to repeat."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from agentkit.service.conversations import _SECONDS_OF_CONTENTION, Conversations
from agentkit.store.errors import Contended
from agentkit.store.sessions import Reserved

T = TypeVar("T")


class BetweenTurns:
    def __init__(self, conversations: Conversations, session_id: str) -> None:
        self._functions = conversations._store.spare_in_memory
        self._session = (conversations._owner, session_id)

    async def reserve_additions(self, name: str) -> Reserved:
        return await _patiently(lambda: self._functions.reserve_additions(*self._session, name))

    async def end_reservation(self, name: str, is_used: bool) -> None:
        await _patiently(lambda: self._functions.end_reservation(*self._session, name, is_used))

    async def withdraw_interrupts(self, invocation_ids: Sequence[str]) -> None:
        await _patiently(lambda: self._functions.withdraw_interrupts(*self._session, invocation_ids))


async def _patiently(write: Callable[[], Awaitable[T]]) -> T:
    """A running turn locks the session's row whenever it saves."""
    deadline = time.monotonic() + _SECONDS_OF_CONTENTION
    while True:
        try:
            return await write()
        except Contended:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)

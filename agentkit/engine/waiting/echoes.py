"""A woken handler runs from its first line, and emits again what it did before it waited."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from hashlib import blake2b

from agentkit.store.records import Event, Json


class Echoes:
    """Knows those events by their content, since tasks that run side by side may repeat theirs in another order."""

    def __init__(self, read_events: Callable[[int], Awaitable[list[Event]]], last_attempt: int) -> None:
        self._read_events = read_events
        self._last_attempt = last_attempt
        self._ids: defaultdict[bytes, deque[int]] = defaultdict(deque)
        self._read_up_to: int | None = 0
        self._reading = asyncio.Lock()

    async def id_of(self, data: Json) -> int | None:
        """The id under which this event is stored already. Each serves once."""
        digest = _digest(data)
        async with self._reading:
            while not self._ids.get(digest) and self._read_up_to is not None:
                page = await self._read_events(self._read_up_to)
                earlier = [event for event in page if event.attempt <= self._last_attempt]
                for event in earlier:
                    self._ids[_digest(event.data)].append(event.id)
                self._read_up_to = page[-1].id if page and len(earlier) == len(page) else None
            ids = self._ids.get(digest)
            return ids.popleft() if ids else None


def _digest(data: Json) -> bytes:
    return blake2b(data.encode(), digest_size=16).digest()

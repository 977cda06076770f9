"""The results that earlier attempts stored, read a page at a time as a replay comes to them."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

from agentkit.engine.streams.feed import PAGE_BYTES
from agentkit.store.functions import Functions
from agentkit.store.records import Json

_PAGE_STEPS = 1000
_MAX_BYTES_AHEAD = 4 * PAGE_BYTES


class StoredSteps:
    def __init__(self, key: int, read: Callable[[Callable[[Functions], Awaitable[Any]]], Awaitable[Any]]) -> None:
        self._key = key
        self._read = read
        self._unread: dict[str, None] | None = None  # in the order they were stored
        self._ahead: dict[str, Json] = {}
        self._reading = asyncio.Lock()

    async def take(self, name: str) -> Json | None:
        """An attempt asks for each name once."""
        async with self._reading:
            if self._unread is None:
                self._unread = dict.fromkeys(await self._read(lambda reads: reads.read_step_names(self._key)))
            if name in self._unread:
                has_room = sum(map(len, self._ahead.values())) < _MAX_BYTES_AHEAD
                names = [name, *islice((each for each in self._unread if each != name), _PAGE_STEPS * has_room)]
                results = await self._read(lambda reads: reads.read_steps(self._key, names, PAGE_BYTES))
                for each, result in zip(names, results, strict=False):
                    del self._unread[each]
                    self._ahead[each] = result or "null"
            return self._ahead.pop(name, None)

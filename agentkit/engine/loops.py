"""Background work that polls, and that a hint can bring forward."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agentkit.store.errors import StoreError

log = logging.getLogger("agentkit")


class Loop:
    """Runs `round` every `interval()` seconds, and at once when woken. It outlives a round that fails."""

    def __init__(self, round: Callable[[], Awaitable[None]], interval: Callable[[], float]) -> None:
        self._round = round
        self._interval = interval
        self._due = asyncio.Event()

    def wake(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._round()
            except StoreError as error:
                log.debug("%s failed: %s", self._round.__qualname__, error)
            except Exception:
                log.exception("%s failed.", self._round.__qualname__)
            timer = asyncio.get_running_loop().call_later(self._interval(), self.wake)
            try:
                await self._due.wait()
            finally:
                timer.cancel()

"""Background work that polls, and that a hint can bring forward."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agentkit.engine.failures import FailureLog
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
        failures = FailureLog(self._round.__qualname__)
        while True:
            self._due.clear()
            try:
                await self._round()
                failures.note_success()
            except StoreError as error:
                failures.note_failure(error)
            except Exception:
                log.exception("%s failed.", self._round.__qualname__)
            timer = asyncio.get_running_loop().call_later(self._interval(), self.wake)
            try:
                await self._due.wait()
            finally:
                timer.cancel()

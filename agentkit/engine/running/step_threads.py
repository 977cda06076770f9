"""Runs sync steps, so that neither one owner's many steps nor steps that never return keep the others waiting."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from agentkit.engine.running.stuck import SECONDS_TO_STOP, StuckHandlers
from agentkit.store.budgets import Budget, Turn
from agentkit.store.threads import Threads

T = TypeVar("T")


class StepThreads:
    """A thread cannot be cancelled. One whose step runs on is replaced, until there are twice as many as `size`."""

    def __init__(self, size: int, stuck: StuckHandlers) -> None:
        self._threads = Threads(2 * size, "agentkit step")
        self._turns = Budget(size)
        self._stuck = stuck

    async def run(self, function: Callable[[], T]) -> T:
        thread = 0

        def call() -> T:
            nonlocal thread
            thread = threading.get_ident()
            return function()

        def give_up(running: asyncio.Future[Any]) -> None:
            if not running.done():
                self._stuck.add_step(running, thread)
                turn.release()

        turn = Turn(self._turns)
        await turn.take(1)
        job = self._threads.submit(call)
        running = asyncio.wrap_future(job)
        running.add_done_callback(lambda _: turn.release())
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            if not job.cancel():
                running.add_done_callback(asyncio.Future.exception)  # or asyncio would log that nobody took it
                running.get_loop().call_later(SECONDS_TO_STOP, give_up, running)
            raise

    def close(self) -> None:
        self._threads.close()

"""Compares the attempts that this process runs with those that the database has down for it."""

import logging
import time

from agentkit.engine.loops import Loop
from agentkit.engine.running.runner import Runner
from agentkit.engine.running.slots import Slots
from agentkit.store.connections.listener import Listener
from agentkit.store.functions import Functions
from agentkit.store.records import Fence

log = logging.getLogger("agentkit")

_BEATS_BETWEEN_CALLS = 30


class RollCall:
    """Hints normally tell a worker what it has lost, so this reads only when in doubt, and now and then to be sure."""

    def __init__(
        self, worker: str, functions: Functions, slots: Slots, runner: Runner, listener: Listener, beat_seconds: float
    ) -> None:
        self.loop = Loop(self._call_if_due, lambda: beat_seconds)
        self._worker = worker
        self._functions = functions
        self._slots = slots
        self._runner = runner
        self._listener = listener
        self._pause = _BEATS_BETWEEN_CALLS * beat_seconds
        self._due = 0.0

    def bring_forward(self) -> None:
        """To the next round, by when a claim that is on its way here has arrived."""
        self._due = 0.0

    async def _call_if_due(self) -> None:
        if self._listener.hears and time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._pause
        try:
            await self._call()
        except Exception:
            self.bring_forward()
            raise

    async def _call(self) -> None:
        ran_before = set(self._runner.attempts)
        active = {
            Fence(row.key, row.attempt): row.token for row in await self._functions.read_attempts_of(self._worker)
        }
        for fence in ran_before - active.keys():
            self._runner.abandon(fence)
        # One that has finished since the read looks the same as a stray, but its release is then refused.
        strays = [
            fence
            for fence, token in active.items()
            if fence not in self._runner.attempts and token not in self._slots.offers
        ]
        if strays and (released := await self._functions.release_strays(strays)):
            log.warning("%d attempts were down for this worker, which does not run them. They are released.", released)

"""The upkeep that every worker does on behalf of all, so that none has to be the leader."""

import logging
from collections.abc import Callable
from contextlib import suppress

from agentkit.engine.intake import Intake
from agentkit.engine.loops import Loop
from agentkit.settings import Settings
from agentkit.store.batching import MAX_ROWS
from agentkit.store.errors import Contended
from agentkit.store.functions import Chore, Functions

log = logging.getLogger("agentkit")


class Chores:
    def __init__(
        self,
        worker: str,
        settings: Settings,
        functions: Functions,
        intake: Intake,
        can_recover: bool,
        interval: Callable[[], float],
    ) -> None:
        self.loop = Loop(self._do_all, interval)
        self._worker = worker
        self._functions = functions
        self._intake = intake
        self._chores: list[Chore] = ["apply_cancel_requests", "admit_submitted", "fail_overdue", "free_stopped"]
        if not can_recover and settings.concurrency > 0:
            self._chores.append("fail_interrupted")

    async def _do_all(self) -> None:
        if released := await self._functions.release_stale(self._worker, MAX_ROWS):
            log.warning("The heartbeats of %d attempts have stopped. They are released for recovery.", released)
        done = [released]
        for chore in self._chores:
            with suppress(Contended):
                done.append(await self._functions.do_chore(chore, MAX_ROWS))
        if MAX_ROWS in done:
            self.loop.wake()
        else:
            await self._intake.recount(self._functions)

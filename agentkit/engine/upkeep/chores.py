"""The upkeep that every worker does on behalf of all, so that none has to be the leader."""

import logging
from collections.abc import Awaitable, Callable

from agentkit.engine.intake import Intake
from agentkit.engine.loops import Loop
from agentkit.engine.roster import Roster
from agentkit.engine.upkeep.tidying import Tidying
from agentkit.store.batching import MAX_ROWS
from agentkit.store.errors import Contended, Failed
from agentkit.store.functions import Chore
from agentkit.store.store import Store

log = logging.getLogger("agentkit")

_ENDS_AS = {
    "apply_cancel_requests": "cancelled",
    "fail_overdue": "failed",
    "fail_crashing": "failed",
}


class Chores:
    def __init__(
        self,
        worker: str,
        store: Store,
        intake: Intake,
        roster: Roster,
        tidying: Tidying,
        interval: Callable[[], float],
    ) -> None:
        self.loop = Loop(self._do_all, interval)
        self.failure: Failed | None = None
        self._worker = worker
        self._functions = store.control
        self._metrics = store.metrics
        self._intake = intake
        self._chores: list[Chore] = [
            "apply_cancel_requests",
            "admit_submitted",
            "fail_overdue",
            "free_stopped",
            "fail_crashing",
        ]
        self._recovers_all = roster.recovers_all
        self._tidying = tidying

    async def _do_all(self) -> None:
        failures: list[Failed] = []

        async def do(chore: Awaitable[int]) -> int:
            """One chore that fails must not keep the others from being done."""
            try:
                return await chore
            except Failed as error:
                failures.append(error)
            except Contended:
                pass
            return 0

        if released := await do(self._functions.release_stale(self._worker, MAX_ROWS)):
            log.warning("Attempts released for recovery because their heartbeats have stopped: %d.", released)
        done = [released, await do(self._functions.fail_stranded(self._worker, MAX_ROWS))]
        if not self._recovers_all:
            done.append(await do(self._functions.fail_unrecoverable(self._worker, MAX_ROWS)))
        self._metrics.count_finished("failed", sum(done[1:]))
        for chore in self._chores:
            done.append(await do(self._functions.do_chore(chore, MAX_ROWS)))
            if chore in _ENDS_AS:
                self._metrics.count_finished(_ENDS_AS[chore], done[-1])
        self.failure = next(iter(failures), None)
        if max(done) >= MAX_ROWS:
            self.loop.wake()
        else:
            await self._intake.recount_if_due(self._functions)
        # One batch a round, so that a long sweep keeps no takeover waiting.
        if await self._tidying.do_batch():
            self.loop.wake()

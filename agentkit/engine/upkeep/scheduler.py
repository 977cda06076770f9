"""Stores the schedules in this worker's code, and fires the ticks that are due, for all workers."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from agentkit.config.cron import next_tick
from agentkit.engine.loops import Loop
from agentkit.engine.roster import Roster
from agentkit.store.batching import MAX_ROWS
from agentkit.store.errors import Failed
from agentkit.store.schedules import Survey, Tick
from agentkit.store.store import Store

log = logging.getLogger("agentkit")

_POLL_SECONDS = 1.0
_SHORTEST_PAUSE_SECONDS = 0.005


class Scheduler:
    def __init__(self, worker: str, store: Store, roster: Roster) -> None:
        self.loop = Loop(self._round, lambda: min(max(self._seconds_left, _SHORTEST_PAUSE_SECONDS), _POLL_SECONDS))
        self.failure: Failed | None = None
        self._worker = worker
        self._functions = store.control
        self._ticks = store.metrics.ticks
        self._roster = roster
        self._seconds_left = _POLL_SECONDS
        self._unreadable: set[tuple[str, str]] = set()

    async def _round(self) -> None:
        self._seconds_left = _POLL_SECONDS
        try:
            survey = await self._functions.survey_schedules(self._worker, MAX_ROWS)
            await self._store_own(survey)
            await self._fire(survey)
        except Failed as error:
            self.failure = error
        else:
            self.failure = None

    async def _store_own(self, survey: Survey) -> None:
        for name in survey.wanted:
            own = self._roster.schedules[name]
            await self._functions.put_schedule(replace(own, next_at=next_tick(own.cron, own.timezone, survey.now)))

    async def _fire(self, survey: Survey) -> None:
        if ticks := list(self._ticks_of(survey)):
            firings = await self._functions.fire_schedules(ticks)
            self._ticks["fired"].add(firings.fired)
            self._ticks["skipped"].add(firings.skipped)
            self._seconds_left = 0  # the next ticks have changed, and more may be due
        elif survey.next_at:
            self._seconds_left = (survey.next_at - survey.now).total_seconds()

    def _ticks_of(self, survey: Survey) -> Iterator[Tick]:
        """The next tick is the first after now, so downtime is made up for with one invocation."""
        for due in survey.due:
            try:
                next_at = next_tick(due.cron, due.timezone, survey.now)
            except ValueError as error:  # a newer release may know more zones
                if (due.cron, due.timezone) not in self._unreadable:
                    self._unreadable.add((due.cron, due.timezone))
                    log.error("The schedule %r is left to other workers: %s.", due.name, error)
            else:
                yield Tick(due.owner, due.name, due.cron, due.timezone, due.next_at, next_at)

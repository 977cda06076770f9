"""What the console shows of agents and schedules, and who may see it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.service.invocations import Invocations
from agentkit.store.agents import ON_FINISH, WEBHOOK, LiveAgent
from agentkit.store.overview import SCHEDULES_A_PAGE, Load, Loads, OverviewQueries, ScheduleChoice, ScheduleRow

_PATIENCE_SECONDS = 5


@dataclass(frozen=True, slots=True)
class AgentRow:
    name: str
    live: LiveAgent | None  # None if no live worker has it in its code
    active: int
    queued: int
    is_cut: bool  # whether more may be queued than were counted


@dataclass(frozen=True, slots=True)
class SchedulePage:
    schedules: list[ScheduleRow]
    next: ScheduleRow | None


class Overview:
    """Made for each request."""

    def __init__(self, worker: Worker, invocations: Invocations) -> None:
        self._invocations = invocations
        self._worker = worker
        self._queries = OverviewQueries.beside(worker.store.reads)

    async def require_database(self) -> None:
        """It answers before the page gives up, which would blame the server for a frozen database."""
        with suppress(asyncio.TimeoutError):
            if await asyncio.wait_for(asyncio.shield(self._worker.reaches_database()), _PATIENCE_SECONDS):
                return
        raise AgentError("UNAVAILABLE", "The database is unavailable.", 503)

    async def agents(self) -> list[AgentRow]:
        """An operator gets all. Others get their own work, for the public agents or under dev for the program's."""
        invocations = self._invocations
        counts = await self._queries.loads(None if invocations.by_operator else invocations.owner)
        names = {*self._worker.roster.live, *counts.loads}
        if not invocations.by_operator:
            names -= {ON_FINISH, WEBHOOK}  # their backlog is not counted by owner
            names = names if invocations.settings.dev else {live.agent for live in invocations.agents()}
        return [self._agent(name, counts) for name in sorted(names)]

    async def schedules(self, from_owner: str, from_name: str) -> SchedulePage:
        """An operator gets all. Others get what the HTTP API gives them, and under dev also those in code."""
        settings = self._invocations.settings
        own = self._invocations.owner if settings.has_schedule_routes else None
        choice = ScheduleChoice(everybody=self._invocations.by_operator, owner=own, in_code=settings.dev)
        found = await self._queries.schedules(choice, from_owner, from_name)
        following = found.pop() if len(found) > SCHEDULES_A_PAGE else None
        return SchedulePage(found, following)

    def _agent(self, name: str, counts: Loads) -> AgentRow:
        load = counts.loads.get(name, Load())
        return AgentRow(
            name, self._worker.roster.live.get(name), load.active, load.queued, load.is_cut or counts.is_cut
        )

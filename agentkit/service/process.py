"""The running server as a whole: its health, its metrics, and the way to each owner's invocations and schedules."""

from agentkit.databricks.request_auth import UserCredential
from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.service.conversations import Conversations
from agentkit.service.inspection import Inspection
from agentkit.service.invocations import Invocations
from agentkit.service.overview import Overview
from agentkit.service.schedules import Schedules
from agentkit.store.records import Backlog


class Process:
    def __init__(self, worker: Worker) -> None:
        self.metrics = worker.metrics
        self._worker = worker

    @property
    def draining(self) -> bool:
        return self._worker.draining

    def invocations(self, owner: str, credential: UserCredential | None) -> Invocations:
        return Invocations(self._worker, owner, credential)

    def conversations(self, invocations: Invocations) -> Conversations:
        return Conversations(self._worker, invocations.owner, invocations.reply_hold)

    def inspection(self, invocations: Invocations) -> Inspection:
        return Inspection(self._worker, invocations)

    def overview(self, invocations: Invocations) -> Overview:
        return Overview(self._worker, invocations)

    def schedules(self, owner: str) -> Schedules:
        return Schedules(self._worker, owner)

    async def require_ready(self) -> None:
        if self.draining:
            raise AgentError("DRAINING", "This server is shutting down.", 503)
        if self._worker.health.problem:  # anyone may ask, so the cause stays in the log
            raise AgentError("UNAVAILABLE", "This server cannot store, start or finish work. Its log says why.", 503)
        if not await self._worker.reaches_database():
            raise AgentError(
                "UNAVAILABLE", "The database is unreachable, or its schema does not suit this server.", 503
            )

    async def read_backlog(self) -> Backlog | None:
        """None if the database does not answer soon."""
        return await self._worker.vitals.read_backlog()

"""What the console shows of one owner's invocations and sessions beyond the HTTP API, and who may see it."""

from itertools import accumulate
from uuid import UUID

import msgspec

from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.service.invocations import Invocations
from agentkit.store.console_transcript import EntryPage, TranscriptQueries
from agentkit.store.inspection import Descendant, InspectionQueries

# Adding up usage means reading every event, so descendants count only up to these bounds.
_MAX_DESCENDANTS = 10_000
_MAX_EVENTS = 200_000


class Inspection:
    """Made for each request. Steps and tracebacks are the handler's secrets, which its callers must not learn."""

    def __init__(self, worker: Worker, invocations: Invocations) -> None:
        self._invocations = invocations
        self._reads = worker.store.reads
        self._queries = InspectionQueries.beside(self._reads)
        self._sees_secrets = invocations.by_operator or invocations.settings.dev

    async def summary(self, id: UUID) -> msgspec.Raw:
        return await self._queries.summary(await self._key(id), self._sees_secrets)

    async def event_times(self, id: UUID, after: int) -> msgspec.Raw:
        return await self._queries.event_times(await self._key(id), after)

    async def usage(self, id: UUID) -> msgspec.Raw:
        """Its own and its descendants', as far as the bounds allow."""
        key, descendants = await self._key(id), await self._descendants(id)
        events = accumulate(each.events for each in descendants[:_MAX_DESCENDANTS])
        keys = [each.key for each, so_far in zip(descendants, events, strict=False) if so_far <= _MAX_EVENTS]
        return await self._queries.usage(key, keys, is_partial=len(keys) < len(descendants))

    async def tracebacks(self, id: UUID) -> msgspec.Raw:
        return await self._queries.tracebacks(await self._key_for_secrets(id))

    async def steps(self, id: UUID, skipped: int) -> msgspec.Raw:
        return await self._queries.steps(await self._key_for_secrets(id), skipped)

    async def step_result(self, id: UUID, name: str) -> msgspec.Raw:
        key, hold = await self._key_for_secrets(id), self._invocations.reply_hold
        [result] = await self._reads.read_within(hold, lambda reads: reads.read_steps(key, [name], 1))
        if result is None:
            raise AgentError("NOT_FOUND", "The invocation has no step of that name.", 404)
        return msgspec.Raw(result)

    async def owners(self, id: UUID) -> msgspec.Raw:
        """The transport must have checked that the caller is an operator."""
        return await self._queries.owners(id)

    async def transcript(self, session_id: str, before: int, is_whole: bool) -> EntryPage:
        caller = self._invocations
        return await TranscriptQueries.beside(self._reads).read_within(
            caller.reply_hold,
            lambda reads: reads.page(caller.settings.memory_schema, caller.owner, session_id, before, is_whole),
        )

    async def _descendants(self, id: UUID) -> list[Descendant]:
        """Nearest first, and one more than the bound at most. An id can be used again, so parents may form a ring."""
        found: dict[UUID, Descendant] = {}
        parents = [id]
        while parents and (room := _MAX_DESCENDANTS + 1 - len(found)):
            children = await self._queries.children(parents, self._invocations.owner, room)
            new = {child.id: child for child in children if child.id != id}
            found |= new
            parents = list(new)
        return list(found.values())

    async def _key(self, id: UUID) -> int:
        return (await self._invocations.find(id)).key

    async def _key_for_secrets(self, id: UUID) -> int:
        if not self._sees_secrets:
            raise AgentError("FORBIDDEN", "Steps and tracebacks are shown only to operators, and under dev.", 403)
        return await self._key(id)

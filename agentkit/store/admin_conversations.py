"""What the commands ask of the database about conversations, usage and erasure."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar
from uuid import UUID

import msgspec
from psycopg import sql
from psycopg.rows import class_row, scalar_row

from agentkit.store.admin import Admin
from agentkit.store.sessions import PAGE_BYTES, ListedMemory, MemoryListings, SessionFunctions, StoredSession, TurnPage

T = TypeVar("T")

_OWNERS_OF_SESSION = """
    select owner from (
        select owner from _sessions where session_id = {id}
        union select owner from {memory}._sessions where session_id = {id}
        union select unnest(few_owners_of({id}))
    ) known
    where summarize_session(owner, {id}) is not null order by owner limit {limit}
"""
_MEMORIES = """
    select id::text, owner, actor, content, created_at, updated_at from {memory}.memories
    where ({id}::uuid is null or id = {id}) and ({owner}::text is null or owner = {owner})
      and ({actor}::text is null or actor = {actor})
    order by created_at desc, id desc limit {limit}
"""
_USAGE = """
    select to_json(totals)::text from (
        select model, count(*) as calls, sum(input_tokens) as input_tokens, sum(output_tokens) as output_tokens,
               sum(cached_tokens) as cached_tokens, sum(reasoning_tokens) as reasoning_tokens
        from usage
        where ({owner}::text is null or owner = {owner}) and ({session_id}::text is null or session_id = {session_id})
          and ({agent}::text is null or coalesce(agent, '') = {agent})
          and ({age}::interval is null or created_at >= now() - {age}::interval)
        group by model
    ) totals order by model
"""
_HOLDINGS = """
    select (select count(*) from _invocations where owner = {owner}) as invocations,
           (select count(*) from (
               select session_id from _sessions where owner = {owner} and isfinite(used_at)
               union select session_id from {memory}._sessions where owner = {owner}
           ) known) as sessions,
           (select count(*) from {memory}._memories where owner = {owner}) as memories,
           (select count(*) from _schedules where owner = {owner} and digest is null) as schedules
"""


@dataclass(slots=True)
class OwnedMemory(ListedMemory):
    owner: str


@dataclass(slots=True)
class ModelUsage:
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int


@dataclass(slots=True)
class Holdings:
    """How much is stored for an owner."""

    invocations: int
    sessions: int
    memories: int
    schedules: int


class _Functions(SessionFunctions, MemoryListings):
    """The server's own methods, over a command's connection. They block, although they are awaited."""

    def __init__(self, admin: Admin, schema: str) -> None:
        self._admin = admin
        self._schema = schema

    async def _call(self, function: str, reply: msgspec.json.Decoder[T], *arguments: Any) -> T:
        texts = [each if each is None else each.decode() if type(each) is bytes else str(each) for each in arguments]
        name, given = sql.Identifier(self._schema, function), sql.SQL(", ").join(map(sql.Literal, texts))
        [text] = self._admin.fetch(scalar_row, "select to_json({name}({given}))::text", name=name, given=given)
        return reply.decode(text or "null")


@dataclass(frozen=True, slots=True)
class OwnerReads:
    """What loading one owner's session takes."""

    functions: SessionFunctions
    owner: str

    async def read_session(self, session_id: str, before: int, limit: int) -> StoredSession | None:
        return await self.functions.read_session(self.owner, session_id, before, limit, PAGE_BYTES)

    async def read_turns(self, session_id: str, until: int, limit: int) -> TurnPage:
        return await self.functions.read_turns(self.owner, session_id, until, limit, PAGE_BYTES)


class ConversationAdmin:
    """A filter of `None` means any."""

    def __init__(self, admin: Admin) -> None:
        self.runtime: SessionFunctions = _Functions(admin, admin.settings.schema_name)
        self.memory: MemoryListings = _Functions(admin, admin.settings.memory_schema)
        self._fetch = admin.fetch
        self._memory = sql.Identifier(admin.settings.memory_schema)

    def owners_of(self, session_id: str, limit: int) -> list[str]:
        return self._fetch(scalar_row, _OWNERS_OF_SESSION, memory=self._memory, id=session_id, limit=limit)

    def is_cataloguing(self) -> bool:
        """Whether workers have yet to list some of the sessions that format 1 stored."""
        query = "select exists (select from _invocations where key < (select uncatalogued_below from _agent))"
        return bool(self._fetch(scalar_row, query)[0])

    def memories(
        self, limit: int, *, id: UUID | None = None, owner: str | None = None, actor: str | None = None
    ) -> list[OwnedMemory]:
        filters = {"id": id, "owner": owner, "actor": actor}
        return self._fetch(class_row(OwnedMemory), _MEMORIES, memory=self._memory, limit=limit, **filters)

    def usage(
        self, owner: str | None, session_id: str | None, agent: str | None, age: timedelta | None
    ) -> list[ModelUsage]:
        rows = self._fetch(scalar_row, _USAGE, owner=owner, session_id=session_id, agent=agent, age=age)
        return [msgspec.json.decode(row, type=ModelUsage) for row in rows]

    def holdings(self, owner: str) -> Holdings:
        return self._fetch(class_row(Holdings), _HOLDINGS, memory=self._memory, owner=owner)[0]

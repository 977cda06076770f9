"""The functions that list, load, follow and delete conversations, and what they return.

A `Place` says where a page begins. It comes from the page before, and only SQL reads it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from agentkit.store.calling import SchemaCalls
from agentkit.store.records import Event, Json

Place: TypeAlias = dict[str, Any]

LAST_POSITION = 2**62
PAGE_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class SessionSummary:
    owner: str
    session_id: str
    created_at: datetime
    updated_at: datetime
    active_invocation_id: str | None
    interrupts: int
    opening: str | None  # the start of the JSON text that has its first user's message


@dataclass(slots=True)
class SessionPage:
    sessions: list[SessionSummary]
    next: Place | None


@dataclass(slots=True)
class OpenInterrupt:
    id: str
    value: Json
    owner: str
    session_id: str
    invocation_id: str | None
    agent: str | None
    approver: str | None
    created_at: datetime


@dataclass(slots=True)
class InterruptPage:
    interrupts: list[OpenInterrupt]
    next: Place | None


@dataclass(slots=True)
class ListedMemory:
    id: str
    actor: str
    content: str
    created_at: datetime
    updated_at: datetime


@dataclass(slots=True)
class MemoryPage:
    memories: list[ListedMemory]
    next: ListedMemory | None


@dataclass(slots=True)
class TranscriptPart:
    items: list[tuple[int, Json]]  # with their positions, last first
    has_earlier: bool


@dataclass(slots=True)
class StoredSession:
    summary: SessionSummary
    transcript: TranscriptPart
    interrupts: list[OpenInterrupt]
    unrecorded: list[Json]  # the inputs of unfinished turns that the transcript does not have yet
    stream_at: tuple[int, int]  # the position and event id after which its events add to that


@dataclass(slots=True)
class StoredTurn:
    position: int
    retry_of: str | None
    is_retried_next: bool
    http_status: int | None
    input: Json
    result: Json | None  # if it is a chat's
    events: list[Event]  # otherwise those of the type message


@dataclass(slots=True)
class TurnPage:
    turns: list[StoredTurn]  # last first
    earlier: int | None  # the position of the turn before them


@dataclass(slots=True)
class RecentTurn:
    key: int
    id: str
    agent: str | None
    ending: str | None  # its status, once it has finished
    # Its tags of these names, the last two under `protocol.`:
    protocol: str | None
    said: str | None
    request: str | None


@dataclass(slots=True)
class TurnProgress:
    key: int
    position: int
    id: str
    last_event_id: int
    ended: bool


@dataclass(slots=True)
class NextTurns:
    hint: int  # the number by which hints name the session
    used_at: str | None  # changes with each further turn
    turns: list[TurnProgress]


@dataclass(slots=True)
class Additions:
    cover: Json | None
    items: list[tuple[str, Json, str | None]]  # oldest first, each between its id and its reservation's name


@dataclass(slots=True)
class Reserved:
    name: str
    has_lapsed: bool
    items: list[Json]  # oldest first; empty unless the name is the caller's


@dataclass(slots=True)
class Expiry:
    deleted: int
    after: str | None  # where the sweep goes on


_ADDITIONS = msgspec.json.Decoder(Additions)
_BOOLEAN = msgspec.json.Decoder(bool)
_COUNT = msgspec.json.Decoder(int)
_EXPIRY = msgspec.json.Decoder(Expiry)
_INTERRUPTS = msgspec.json.Decoder(InterruptPage)
_KEY: msgspec.json.Decoder[int | None] = msgspec.json.Decoder(int | None)
_MEMORIES = msgspec.json.Decoder(MemoryPage)
_NEXT_TURNS = msgspec.json.Decoder(NextTurns)
_NUMBERS = msgspec.json.Decoder(list[int])
_RECENT_TURNS = msgspec.json.Decoder(list[list[RecentTurn]])
_RESERVED = msgspec.json.Decoder(Reserved)
_SESSION: msgspec.json.Decoder[StoredSession | None] = msgspec.json.Decoder(StoredSession | None)
_SESSIONS = msgspec.json.Decoder(SessionPage)
_TURNS = msgspec.json.Decoder(TurnPage)
_WORD = msgspec.json.Decoder(str)


class SessionFunctions(SchemaCalls):
    """Those of the runtime schema, which asks the memory schema for its part. An owner of `None` means all."""

    async def list_sessions(self, owner: str | None, start: Place | None, limit: int) -> SessionPage:
        return await self._call("list_sessions", _SESSIONS, owner, _encoded(start), limit)

    async def read_session(
        self, owner: str, session_id: str, before: int, limit: int, max_bytes: int
    ) -> StoredSession | None:
        return await self._call("read_session", _SESSION, owner, session_id, before, limit, max_bytes)

    async def read_turns(self, owner: str, session_id: str, until: int, limit: int, max_bytes: int) -> TurnPage:
        return await self._call("read_turns", _TURNS, owner, session_id, until, limit, max_bytes)

    async def read_recent_turns(self, sessions: Sequence[tuple[str, str]], limit: int) -> list[list[RecentTurn]]:
        return await self._call("read_recent_turns", _RECENT_TURNS, msgspec.json.encode(sessions), limit)

    async def read_next_turns(self, owner: str, session_id: str, start: int, limit: int) -> NextTurns:
        return await self._call("read_next_turns", _NEXT_TURNS, owner, session_id, start, limit)

    async def read_session_progress(self, known: Sequence[tuple[str, str, str | None]]) -> list[int]:
        return await self._call("read_session_progress", _NUMBERS, msgspec.json.encode(known))

    async def delete_invocation(self, id: UUID, owner: str, now: bool) -> str:
        return await self._call("delete_invocation", _WORD, id, owner, now)

    async def delete_session(self, owner: str, session_id: str, now: bool) -> str:
        return await self._call("delete_conversation", _WORD, owner, session_id, now)

    async def expire_sessions(self, unused_seconds: float, after: str | None) -> Expiry:
        return await self._call("expire_sessions", _EXPIRY, f"{unused_seconds:f} seconds", after)

    async def erase_batch(self, owner: str, after: int) -> int | None:
        return await self._call("erase_batch", _KEY, owner, after)

    async def drop_purged_sessions(self, limit: int) -> int:
        return await self._call("drop_purged_sessions", _COUNT, limit)

    async def catalogue_sessions(self, limit: int) -> bool:
        return await self._call("catalogue_sessions", _BOOLEAN, limit)


class MemoryListings(SchemaCalls):
    """Those of the memory schema."""

    async def list_interrupts(
        self, owner: str | None, session_id: str | None, start: Place | None, limit: int, max_bytes: int
    ) -> InterruptPage:
        return await self._call("list_interrupts", _INTERRUPTS, owner, session_id, _encoded(start), limit, max_bytes)

    async def list_memories(self, owner: str, actor: str, start: Place | None, limit: int) -> MemoryPage:
        return await self._call("list_memories", _MEMORIES, owner, actor, _encoded(start), limit)

    async def forget_memory(self, owner: str, actor: str, id: UUID) -> bool:
        return await self._call("forget_memory", _BOOLEAN, owner, actor, id)

    async def read_additions(self, owner: str, session_id: str) -> Additions:
        return await self._call("read_additions", _ADDITIONS, owner, session_id)

    async def add_to_session(
        self, owner: str, session_id: str, cover: Json | None, items: list[tuple[str, Json]], max_bytes: int
    ) -> bool:
        encoded = msgspec.json.encode(items)
        return await self._call("add_to_session", _BOOLEAN, owner, session_id, cover, encoded, max_bytes)

    async def drop_additions(self, owner: str, session_id: str, ids: Sequence[str]) -> bool:
        return await self._call("drop_additions", _BOOLEAN, owner, session_id, msgspec.json.encode(ids))

    async def reserve_additions(self, owner: str, session_id: str, name: str) -> Reserved:
        return await self._call("reserve_additions", _RESERVED, owner, session_id, name)

    async def end_reservation(self, owner: str, session_id: str, name: str, is_used: bool) -> bool:
        return await self._call("end_reservation", _BOOLEAN, owner, session_id, name, is_used)

    async def withdraw_interrupts(self, owner: str, session_id: str, invocation_ids: Sequence[str]) -> bool:
        return await self._call("withdraw_interrupts", _BOOLEAN, owner, session_id, msgspec.json.encode(invocation_ids))


def _encoded(place: Place | None) -> bytes:
    return msgspec.json.encode(place or {})

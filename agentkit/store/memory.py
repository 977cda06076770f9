"""The memory schema's functions, and what goes to them and comes back. `sql/memory/` says what each guarantees."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID, uuid4

import msgspec

from agentkit.store.calling import SchemaCalls, array
from agentkit.store.records import GraphRow, Json

Part = Literal["items", "graph"]


class Change:
    """One write. It is encoded at once, so that the caller's values may change while it waits for its commit."""

    __slots__ = ("encoded", "is_costly", "receipt")

    def __init__(self, op: str, *, has_result: bool = False, is_costly: bool = False, **fields: Any) -> None:
        self.encoded = msgspec.Raw(msgspec.json.encode({"op": op, **fields}))
        self.receipt = uuid4() if has_result else None
        """Under which Postgres keeps the result, in case its reply is lost."""
        self.is_costly = is_costly


@dataclass(slots=True)
class Items:
    text: Json
    last_position: int | None


@dataclass(slots=True)
class Interrupt:
    id: str
    name: str  # what the framework calls it, which it may use again for a later question
    answered_by: str | None = None  # a turn, or "withdrawn"
    approver: str | None = None
    value: Json | None = None  # of a new one; it is not read back


@dataclass(slots=True)
class GraphChange:
    added: list[GraphRow]
    dropped: list[int]
    converts: bool  # the thread was read from format 1's tables, which can now forget it
    version: UUID = field(default_factory=uuid4)


@dataclass(slots=True)
class Format1Checkpoint:
    namespace: str
    id: str
    parent: str | None
    checkpoint: Json
    metadata: Json
    blobs: list[tuple[str, str, bytes]]  # channel, type, data
    writes: list[tuple[str, str, int, str, str, bytes]]  # task, its path, index, channel, type, data


@dataclass(slots=True)
class OpenedTurn:
    key: int | None = None
    state: Json | None = None
    interrupts: list[Interrupt] = field(default_factory=list)
    items: Items | None = None
    graph_version: UUID | None = None
    rows: list[GraphRow] | None = None  # left out if the caller has that version
    format_1: list[Format1Checkpoint] | None = None


class StoredMemory(msgspec.Struct, gc=False):
    """A search may read thousands, which must not set off the garbage collector: it would stop the event loop."""

    id: str
    content: str
    created_at: datetime
    updated_at: datetime


class WordedMemory(StoredMemory):
    rank: float | None  # if full-text search has matched it
    terms: tuple[int, ...]  # the places of the query's terms that full-text search has matched


class NearMemory(StoredMemory):
    vector: bytes


@dataclass(slots=True)
class Clues:
    """What Postgres picks a search's candidates by, beside the query's words."""

    terms: list[str]
    pieces: list[str]  # of the terms. ASCII text that has none of these has no term
    sketch: str | None
    model: str | None


@dataclass(slots=True)
class Candidates:
    worded: list[WordedMemory]
    near: list[NearMemory]
    unembedded: list[StoredMemory]


_CANDIDATES = msgspec.json.Decoder(Candidates)
_FORMAT_1: msgspec.json.Decoder[list[Format1Checkpoint] | None] = msgspec.json.Decoder(list[Format1Checkpoint] | None)
_ITEMS = msgspec.json.Decoder(Items)
_OPENED: msgspec.json.Decoder[OpenedTurn | None] = msgspec.json.Decoder(OpenedTurn | None)
_VALUES = msgspec.json.Decoder(list[Any])


class MemoryFunctions(SchemaCalls):
    async def apply_changes(self, changes: Sequence[Change]) -> list[Any]:
        batch = [{"change": change.encoded, "receipt": change.receipt} for change in changes]
        return await self._call("apply_changes", _VALUES, msgspec.json.encode(batch))

    async def open_turn(self, owner: str, session_id: str, include: Sequence[Part], known: UUID | None) -> OpenedTurn:
        return await self._call("open_turn", _OPENED, owner, session_id, array(include), known) or OpenedTurn()

    async def read_items(self, owner: str, session_id: str, limit: int | None = None, turn: str | None = None) -> Items:
        return await self._call("read_items", _ITEMS, owner, session_id, limit, turn)

    async def read_memories(self, owner: str, actor: str, limit: int | None) -> list[Any]:
        return await self._call("read_memories", _VALUES, owner, actor, None, limit)

    async def read_candidates(self, owner: str, actor: str, words: str, limit: int | None, clues: Clues) -> Candidates:
        return await self._call("read_memories", _CANDIDATES, owner, actor, words, limit, msgspec.json.encode(clues))

    async def read_format_1_thread(self, thread: str) -> list[Format1Checkpoint] | None:
        return await self._call("read_format_1_thread", _FORMAT_1, thread)

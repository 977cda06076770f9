"""Long-term memory: short texts about an actor, found again by their words or their meaning."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from agentkit.memory.access import Access, checked_limit, checked_text
from agentkit.memory.search.searching import Search
from agentkit.memory.search.spelling import for_postgres
from agentkit.memory.search.vectors import Embed, EmbeddingFailed
from agentkit.store.memory import Change, StoredMemory

_LONGEST_CONTENT = 20_000
_LONGEST_QUERY = 2_000


@dataclass(frozen=True, slots=True)
class Memory:
    id: str
    actor: str
    content: str
    created_at: datetime
    updated_at: datetime


class Memories:
    """An actor is any name within the owner, such as a customer's id. No call reaches past the actor that it names."""

    def __init__(self, access: Access, owner: str, embed: Embed | None = None) -> None:
        self._access = access
        self._owner = owner
        self._search = Search(access, owner, embed)

    async def add(self, actor: str, content: str) -> Memory:
        """Content that the actor already has is not added again, so a recovery may repeat this."""
        added = await self._change("add_memory", actor, **_stored(content))
        return await self._embedded(_memory(added, actor=actor, content=content))

    async def update(self, actor: str, id: str, content: str) -> Memory | None:
        """Returns the changed memory, or `None` if the actor has no such id."""
        changed = await self._change("update_memory", actor, id=_uuid(id), **_stored(content))
        return await self._embedded(_memory(changed, actor=actor, content=content)) if changed else None

    async def delete(self, actor: str, id: str) -> bool:
        """Returns whether the actor had it."""
        return bool(await self._change("delete_memory", actor, id=_uuid(id)))

    async def list(self, actor: str, limit: int | None = None) -> builtins.list[Memory]:
        """Newest first."""
        actor, limit = checked_text(actor, "actor", shortest=0), checked_limit(limit)
        found = await self._access.read_memory(lambda memory: memory.read_memories(self._owner, actor, limit))
        return [_memory(fields) for fields in found]

    async def search(self, actor: str, query: str, limit: int = 10) -> builtins.list[Memory]:
        """Those that share a word with `query` or, if there is an `embed` function, are near it. Best first."""
        query = checked_text(query, "query", shortest=0, longest=_LONGEST_QUERY)
        found = await self._search.run(checked_text(actor, "actor", shortest=0), query, checked_limit(limit))
        return [Memory(each.id, actor, each.content, each.created_at, each.updated_at) for each in found]

    async def _embedded(self, memory: Memory) -> Memory:
        """The memory is stored first, so that it outlasts a failure of the embedding function."""
        try:
            await self._search.embed([StoredMemory(memory.id, memory.content, memory.created_at, memory.updated_at)])
        except EmbeddingFailed as error:
            raise EmbeddingFailed(f"the memory is stored, but {error}") from error.__cause__
        return memory

    async def _change(self, op: str, actor: str, **fields: Any) -> Any:
        actor = checked_text(actor, "actor", shortest=0)
        return await self._access.change_memory(Change(op, has_result=True, owner=self._owner, actor=actor, **fields))


def _memory(fields: dict[str, Any], **known: str) -> Memory:
    return msgspec.convert(fields | known, Memory)


def _stored(content: str) -> dict[str, str]:
    return {"content": checked_text(content, "content", longest=_LONGEST_CONTENT), "words": for_postgres(content)}


def _uuid(id: str) -> UUID | None:
    """What is no UUID names no memory."""
    try:
        return UUID(str(id).strip())
    except ValueError:
        return None

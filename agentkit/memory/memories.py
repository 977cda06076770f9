"""Long-term memory: short texts about an actor, found again by their words."""

from __future__ import annotations

import builtins
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from agentkit.memory.access import Access, checked_limit, checked_text
from agentkit.store.memory import Change

_LONGEST_CONTENT = 20_000
_LONGEST_QUERY = 2_000
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_WRITTEN_WITHOUT_SPACES = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True, slots=True)
class Memory:
    id: str
    actor: str
    content: str
    created_at: datetime
    updated_at: datetime


class Memories:
    """An actor is any name within the owner, such as a customer's id. No call reaches past the actor that it names."""

    def __init__(self, access: Access, owner: str) -> None:
        self._access = access
        self._owner = owner

    async def add(self, actor: str, content: str) -> Memory:
        """Content that the actor already has is not added again, so a recovery may repeat this."""
        return _memory(await self._change("add_memory", actor, **_stored(content)), actor=actor, content=content)

    async def update(self, actor: str, id: str, content: str) -> Memory | None:
        """Returns the changed memory, or `None` if the actor has no such id."""
        changed = await self._change("update_memory", actor, id=_uuid(id), **_stored(content))
        return _memory(changed, actor=actor, content=content) if changed else None

    async def delete(self, actor: str, id: str) -> bool:
        """Returns whether the actor had it."""
        return bool(await self._change("delete_memory", actor, id=_uuid(id)))

    async def list(self, actor: str, limit: int | None = None) -> builtins.list[Memory]:
        """Newest first."""
        return await self._read(actor, None, checked_limit(limit))

    async def search(self, actor: str, query: str, limit: int = 10) -> builtins.list[Memory]:
        """Those that share a word with `query`, best first. Case, accents and English endings do not count."""
        words = _folded(checked_text(query, "query", shortest=0, longest=_LONGEST_QUERY))
        return await self._read(actor, words, checked_limit(limit))

    async def _read(self, actor: str, words: str | None, limit: int | None) -> builtins.list[Memory]:
        checked_text(actor, "actor", shortest=0)
        found = await self._access.read_memory(lambda memory: memory.read_memories(self._owner, actor, words, limit))
        return [_memory(fields) for fields in found]

    async def _change(self, op: str, actor: str, **fields: Any) -> Any:
        actor = checked_text(actor, "actor", shortest=0)
        return await self._access.change_memory(Change(op, has_result=True, owner=self._owner, actor=actor, **fields))


def _memory(fields: dict[str, Any], **known: str) -> Memory:
    return msgspec.convert(fields | known, Memory)


def _stored(content: str) -> dict[str, str]:
    return {"content": checked_text(content, "content", longest=_LONGEST_CONTENT), "words": _folded(content)}


def _folded(text: str) -> str:
    """Postgres folds case only in some locales, accents only with an extension, and splits words only at spaces."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
    return _WRITTEN_WITHOUT_SPACES.sub(r" \g<0> ", plain.replace("\u2019", "'"))


def _uuid(id: str) -> UUID | None:
    """What is no UUID names no memory."""
    try:
        return UUID(str(id).strip())
    except ValueError:
        return None

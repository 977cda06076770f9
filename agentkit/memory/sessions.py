"""Transcripts: for each session, JSON values in order."""

from __future__ import annotations

import builtins
import json
from collections.abc import Iterable, Mapping
from typing import Any

from agentkit.memory.access import Access, checked_limit, checked_text
from agentkit.store import values
from agentkit.store.memory import Change, Items


class Sessions:
    """A session comes to be with its first item."""

    def __init__(self, access: Access, owner: str) -> None:
        self._access = access
        self._owner = owner

    async def append(self, session_id: str, items: Iterable[Any]) -> None:
        """Adds all of the items, or none."""
        await self._change("append", session_id, items=encode_items(items, self._access))

    async def list(self, session_id: str, limit: int | None = None) -> builtins.list[Any]:
        """The items, oldest first. With `limit`, only that many of the latest."""
        return builtins.list(json.loads((await self._read(session_id, checked_limit(limit))).text))

    async def pop(self, session_id: str) -> Any:
        """Removes the latest item and returns it, or `None` if there is none."""
        while (last := await self._read(session_id, 1)).last_position is not None:
            if await self._change("remove_item", session_id, has_result=True, position=last.last_position):
                return json.loads(last.text)[0]
        return None

    async def clear(self, session_id: str) -> None:
        """Empties a session of its items, its checkpoints and its open interrupts."""
        await self._change("clear", session_id, is_costly=True)

    async def fork(self, session_id: str, new_session_id: str) -> None:
        """Copies the history into an empty session. Open interrupts stay behind, so each is still answered once."""
        new_session_id = checked_text(new_session_id, "session_id")
        if not await self._change("fork", session_id, has_result=True, is_costly=True, new_session_id=new_session_id):
            raise ValueError(f"the session {new_session_id!r:.80} already has items")

    async def delete(self, session_id: str) -> bool:
        """Removes every trace of a session from the store, its id too. Returns whether there was one."""
        return bool(await self._change("delete", session_id, has_result=True, is_costly=True))

    async def _read(self, session_id: str, limit: int | None) -> Items:
        checked_text(session_id, "session_id")
        return await self._access.read_memory(lambda memory: memory.read_items(self._owner, session_id, limit))

    async def _change(self, op: str, session_id: str, **fields: Any) -> Any:
        change = Change(op, owner=self._owner, session_id=checked_text(session_id, "session_id"), **fields)
        return await self._access.change_memory(change)


def encode_items(items: Iterable[Any], access: Access) -> list[str]:
    if isinstance(items, str | bytes | Mapping):
        raise TypeError("items must be a list; write [item] for a single one")
    return [values.encode(item, "An item", access.settings.max_payload_bytes) for item in items]

"""Transcripts: for each session, JSON values in order."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from typing import Any

from psycopg.sql import SQL, Identifier

from agentkit.memory.access import Access, checked_limit, checked_text
from agentkit.store import values
from agentkit.store.migrations import checkpoints
from agentkit.store.transactions import Cursor


class Sessions:
    """A session comes to be with its first item."""

    def __init__(self, access: Access, owner: str) -> None:
        self._access = access
        self._owner = owner

    async def append(self, session_id: str, items: Iterable[Any]) -> None:
        """Adds all of the items, or none."""
        texts = encode_items(items, self._access)

        async def work(db: Cursor) -> None:
            await insert_items(db, await lock_session(db, self._owner, session_id), texts)

        await self._access.use_memory(work, writes=True)

    async def list(self, session_id: str, limit: int | None = None) -> builtins.list[Any]:
        """The items, oldest first. With `limit`, only that many of the latest."""

        async def work(db: Cursor) -> builtins.list[Any]:
            await db.execute(
                """select item from _items
                   where session = (select key from _sessions where session_id = %s and owner = %s)
                   order by position desc limit %s""",
                [checked_text(session_id, "session_id"), self._owner, checked_limit(limit)],
            )
            return [row["item"] for row in reversed(await db.fetchall())]

        return await self._access.use_memory(work, writes=False)

    async def pop(self, session_id: str) -> Any:
        """Removes the latest item and returns it, or `None` if there is none."""

        async def work(db: Cursor) -> Any:
            key = await self._find(db, session_id)
            await db.execute(
                """delete from _items
                   where session = %s and position = (select max(position) from _items where session = %s)
                   returning item""",
                [key, key],
            )
            return (row := await db.fetchone()) and row["item"]

        return await self._access.use_memory(work, writes=True)

    async def clear(self, session_id: str) -> None:
        """Empties a session of its items, its checkpoints and its open interrupts."""

        async def work(db: Cursor) -> None:
            await _empty(db, await self._find(db, session_id))

        await self._access.use_memory(work, writes=True)

    async def fork(self, session_id: str, new_session_id: str) -> None:
        """Copies the history into an empty session. Open interrupts stay behind, so each is still answered once."""

        async def work(db: Cursor) -> None:
            source = await self._find(db, session_id)
            target = await lock_session(db, self._owner, new_session_id)
            if (await db.execute("select from _items where session = %s limit 1", [target])).rowcount:
                raise ValueError(f"the session {new_session_id!r:.80} already has items")
            await _empty(db, target)
            await db.execute(
                """insert into _items (session, created_at, item)
                   select %s, created_at, item from _items where session = %s order by position""",
                [target, source],
            )
            for table in await _checkpoint_tables(db):
                copy = SQL("""insert into {0} select copy.* from {0} original,
                              jsonb_populate_record(original, jsonb_build_object('thread_id', %s::text)) copy
                              where original.thread_id = %s""")
                await db.execute(copy.format(table), [str(target), str(source)])

        await self._access.use_memory(work, writes=True)

    async def delete(self, session_id: str) -> bool:
        """Removes every trace of a session from the store, its id too. Returns whether there was one."""

        async def work(db: Cursor) -> bool:
            await _empty(db, key := await self._find(db, session_id))
            await db.execute("delete from _sessions where key = %s", [key])
            return key is not None

        return await self._access.use_memory(work, writes=True)

    async def _find(self, db: Cursor, session_id: str) -> int | None:
        await db.execute(
            "select key from _sessions where session_id = %s and owner = %s for update",
            [checked_text(session_id, "session_id"), self._owner],
        )
        row = await db.fetchone()
        return row["key"] if row else None


async def lock_session(db: Cursor, owner: str, session_id: str) -> int:
    """Returns the session's key, creating the session if need be."""
    await db.execute(
        """insert into _sessions as s (owner, session_id) values (%s, %s)
           on conflict (session_id, owner) do update set state = s.state returning key""",
        [owner, checked_text(session_id, "session_id")],
    )
    [row] = await db.fetchall()
    return int(row["key"])


def encode_items(items: Iterable[Any], access: Access) -> list[str]:
    if isinstance(items, str | bytes | Mapping):
        raise TypeError("items must be a list; write [item] for a single one")
    return [values.encode(item, "An item", access.settings.max_payload_bytes) for item in items]


async def insert_items(db: Cursor, session: int, texts: list[str], turn: str | None = None) -> None:
    await db.execute(
        """insert into _items (session, turn, item)
           select %s, %s, item::json from unnest(%b::text[]) with ordinality given (item, number) order by number""",
        [session, turn, texts],
    )


async def _empty(db: Cursor, session: int | None) -> None:
    await db.execute(
        """with items as (delete from _items where session = %(key)s),
                interrupts as (delete from _interrupts where session = %(key)s)
           update _sessions set state = null where key = %(key)s""",
        {"key": session},
    )
    for table in await _checkpoint_tables(db):
        await db.execute(SQL("delete from {} where thread_id = %s").format(table), [str(session)])


async def _checkpoint_tables(db: Cursor) -> list[Identifier]:
    """None, unless LangGraph was installed at some migration."""
    await db.execute(
        "select name from unnest(%s::text[]) name where to_regclass(name) is not null", [[*checkpoints.TABLES]]
    )
    return [Identifier(row["name"]) for row in await db.fetchall()]

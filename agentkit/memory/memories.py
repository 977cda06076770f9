"""Long-term memory: short texts about an actor, found again by their words."""

from __future__ import annotations

import builtins
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from agentkit.memory.access import Access, checked_limit, checked_text
from agentkit.store.transactions import Cursor

_LONGEST_CONTENT = 20_000
_LONGEST_QUERY = 2_000
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_WRITTEN_WITHOUT_SPACES = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")

_COLUMNS = "id::text, actor, content, created_at, updated_at"
_THE_ACTORS = "actor = %(actor)s and owner = %(owner)s"
_ADD = f"""
    with known as (select * from _memories where {_THE_ACTORS} and content = %(content)s limit 1),
    added as (
        insert into _memories (owner, actor, content, words)
        select %(owner)s, %(actor)s, %(content)s, to_tsvector('english', %(words)s) where not exists (select from known)
        returning *
    )
    select {_COLUMNS} from known union all select {_COLUMNS} from added
"""
_UPDATE = f"""
    update _memories
    set content = %(content)s, words = to_tsvector('english', %(words)s), updated_at = clock_timestamp()
    where {_THE_ACTORS} and id = %(id)s returning {_COLUMNS}
"""
_DELETE = f"delete from _memories where {_THE_ACTORS} and id = %(id)s returning {_COLUMNS}"
_LIST = f"select {_COLUMNS} from _memories where {_THE_ACTORS} order by created_at desc limit %(limit)s"
# A question has words that the answer lacks, so any word may match, and more of them rank higher.
_SEARCH = f"""
    select {_COLUMNS}
    from _memories, cast(replace(plainto_tsquery('english', %(words)s)::text, ' & ', ' | ') as tsquery) asked
    where {_THE_ACTORS} and words @@ asked
    order by ts_rank(words, asked) desc, updated_at desc limit %(limit)s
"""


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
        [memory] = await self._run(_ADD, actor, writes=True, **_stored(content))
        return memory

    async def update(self, actor: str, id: str, content: str) -> Memory | None:
        """Returns the changed memory, or `None` if the actor has no such id."""
        return next(iter(await self._run(_UPDATE, actor, writes=True, id=_uuid(id), **_stored(content))), None)

    async def delete(self, actor: str, id: str) -> bool:
        """Returns whether the actor had it."""
        return bool(await self._run(_DELETE, actor, writes=True, id=_uuid(id)))

    async def list(self, actor: str, limit: int | None = None) -> builtins.list[Memory]:
        """Newest first."""
        return await self._run(_LIST, actor, writes=False, limit=checked_limit(limit))

    async def search(self, actor: str, query: str, limit: int = 10) -> builtins.list[Memory]:
        """Those that share a word with `query`, best first. Case, accents and English endings do not count."""
        words = _folded(checked_text(query, "query", shortest=0, longest=_LONGEST_QUERY))
        return await self._run(_SEARCH, actor, writes=False, words=words, limit=checked_limit(limit))

    async def _run(self, statement: str, actor: str, *, writes: bool, **given: object) -> builtins.list[Memory]:
        arguments = {"owner": self._owner, "actor": checked_text(actor, "actor", shortest=0), **given}

        async def work(db: Cursor) -> builtins.list[Memory]:
            if statement is _ADD:  # or two at once would each find the content new
                await db.execute("select pg_advisory_xact_lock(hashtextextended(%(content)s, 1))", arguments)
            await db.execute(statement, arguments)
            return [Memory(**row) for row in await db.fetchall()]

        return await self._access.use_memory(work, writes=writes)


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

"""What the console reads of a session's transcript: the items, and where they stand among the stored turns."""

from dataclasses import dataclass
from functools import cache

import msgspec
from psycopg import sql

from agentkit.store.calling import Oversized
from agentkit.store.queries import PlainQueries
from agentkit.store.records import Json
from agentkit.store.sessions import PAGE_BYTES

ITEMS_A_PAGE = 50

# A stray is an item that no stored turn can have added. An adapter's item names its turn, as `turn_of` does. Any other
# item is a stray if no stored turn was under way when it was added. The transaction that ends a turn may store its last
# items and start the next turn, so a turn's span leaves out its start.
_PAGE = """
    with turns as materialized (
        select id, started_at, finished_at,
               coalesce(origin ->> 'key', key::text) || ':' || coalesce(origin ->> 'id', id::text) as name
        from {schema}._invocations join (select key, started_at, finished_at from {schema}._standings) s using (key)
        where session_id || '' = $1 and owner || '' = $2 and started_at is not null
    ), found as (
        select position, created_at, item from {memory}._items
        where session = (select key from {memory}._sessions where session_id = $1 and owner = $2) and position < $3
          and ($4 or case
              when turn is not null then turn not in (select name from turns)
              else (
                  created_at <@ (select range_agg(tstzrange(started_at, finished_at, '(]')) from turns
                                 where (finished_at < started_at) is not true)
              ) is not true
          end)
        order by position desc limit $5 + 1
    ), page as (
        select * from (
            select *, sum(octet_length(item::text)) over later as bytes_after
            from found window later as (order by position desc rows unbounded preceding exclude current row)
        ) measured
        where coalesce(bytes_after, 0) < $6 order by position desc limit $5
    ), size as (
        select coalesce(sum(octet_length(item::text)), 0) as bytes from page
    )
    select case when bytes > $7 then to_json(bytes) else json_build_object(
        'entries', array(
            select json_build_object('position', position, 'item', item::text, 'after', (
                select id from turns where started_at < page.created_at order by started_at desc limit 1
            ))
            from page order by position
        ),
        'has_earlier', (select count(*) from found) > (select count(*) from page)
    ) end
    from size
"""


@dataclass(slots=True)
class Entry:
    position: int
    item: Json
    after: str | None  # the id of the last stored turn that had started when it was added


@dataclass(slots=True)
class EntryPage:
    entries: list[Entry]  # oldest first
    has_earlier: bool


_PAGE_OR_ITS_SIZE: msgspec.json.Decoder[EntryPage | int] = msgspec.json.Decoder(EntryPage | int)


class TranscriptQueries(PlainQueries):
    async def page(self, memory_schema: str, owner: str, session_id: str, before: int, is_whole: bool) -> EntryPage:
        """The last items before a position: the strays, or all of them."""
        arguments = session_id, owner, before, is_whole, ITEMS_A_PAGE, PAGE_BYTES, self._largest_reply
        texts = [None if argument is None else str(argument).encode() for argument in arguments]
        reply = _PAGE_OR_ITS_SIZE.decode(await self._channel.fetch(_statement(self._schema, memory_schema), texts))
        if isinstance(reply, int):
            raise Oversized(reply)
        return reply


@cache
def _statement(schema: str, memory_schema: str) -> bytes:
    return sql.SQL(_PAGE).format(schema=sql.Identifier(schema), memory=sql.Identifier(memory_schema)).as_bytes(None)

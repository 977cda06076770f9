"""Calls a schema's SQL functions, with text for arguments and JSON for the reply."""

from collections.abc import Awaitable, Callable, Iterable
from functools import cache, cached_property
from typing import Any, TypeVar

import msgspec
from psycopg import sql

from agentkit.store.budgets import SMALL_BYTES, Hold
from agentkit.store.connections.database import Channel

T = TypeVar("T")
C = TypeVar("C", bound="SchemaCalls")

# The offset keeps Postgres from calling the function once for each mention of its reply.
_OR_ITS_SIZE = sql.SQL("""
    select case when octet_length(reply::text) > {} then to_json(octet_length(reply::text)) else reply end
    from ({} offset 0) called (reply)
""")


class Oversized(Exception):
    """A reply was not sent, because it is larger than its reader has room for."""

    def __init__(self, size: int) -> None:
        self.size = size


class SchemaCalls:
    """The functions of one schema, called over one channel."""

    def __init__(self, channel: Channel, schema: str, largest_reply: int | None = None) -> None:
        self._channel = channel
        self._largest_reply = largest_reply
        self._schema = schema

    @cached_property
    def small(self: C) -> C:
        """The same, but a read of a list or an object raises `Oversized` if that needs a budget."""
        return type(self)(self._channel, self._schema, 2 * SMALL_BYTES)  # a full page of small events has room

    async def read_within(self: C, hold: Hold, read: Callable[[C], Awaitable[T]]) -> T:
        """A large reply is fetched only once `hold` has room for it."""
        try:
            return await read(self.small)
        except Oversized as reply:
            await hold.take(reply.size)
        return await read(self)

    async def _call(self, function: str, reply: msgspec.json.Decoder[T], *arguments: Any) -> T:
        texts = [item if item is None or type(item) is bytes else str(item).encode() for item in arguments]
        statement = _statement(self._schema, function, len(texts), self._largest_reply)
        text = await self._channel.fetch(statement, texts)
        if self._largest_reply and text[:1].isdigit():
            raise Oversized(int(text))
        return reply.decode(text)


@cache
def _statement(schema: str, function: str, arity: int, largest_reply: int | None) -> bytes:
    placeholders = sql.SQL(", ".join(f"${number + 1}" for number in range(arity)))
    call = sql.SQL("select to_json({}({}))").format(sql.Identifier(schema, function), placeholders)
    return (_OR_ITS_SIZE.format(largest_reply, call) if largest_reply else call).as_bytes(None)


def array(items: Iterable[object]) -> str:
    """For numbers and plain words, which need no quoting."""
    return "{" + ",".join(map(str, items)) + "}"

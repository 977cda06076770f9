"""Plain queries, for what is no function of the schema because it may change with the console that asks it."""

from functools import cache
from typing import TypeVar

import msgspec
from psycopg import sql

from agentkit.store.calling import SchemaCalls

Q = TypeVar("Q", bound="PlainQueries")


class PlainQueries(SchemaCalls):
    @classmethod
    def beside(cls: type[Q], calls: SchemaCalls) -> Q:
        """On the same channel and schema."""
        return cls(calls._channel, calls._schema)

    async def _row(self, query: str, *arguments: object) -> msgspec.Raw:
        """The one row of a query in which `{schema}` stands for the schema, as a JSON object."""
        texts = [str(argument).encode() for argument in arguments]
        return msgspec.Raw(await self._channel.fetch(_statement(self._schema, query), texts))


@cache
def _statement(schema: str, query: str) -> bytes:
    inner = sql.SQL(query).format(schema=sql.Identifier(schema))
    return sql.SQL("select to_json(reply) from ({}) reply").format(inner).as_bytes(None)

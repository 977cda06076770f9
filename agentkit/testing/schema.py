"""A test's own schema, and what the kit does there behind the server's back."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from msgspec.structs import asdict
from psycopg import sql

from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect
from agentkit.store.migrations.migrate import migrate
from agentkit.store.records import Fence

_SURVEY = """
    select exists (select from {0}._letters where number is null) or exists (select from {0}._cancel_requests),
           array(
               select to_json(row) from (
                   select key, id, state, attempt, last_letter, coalesce(waiting_for, '[]') as waiting_for,
                          extract(epoch from least(deadline, (
                              select min(until) from jsonb_to_recordset(waiting_for) as (until timestamptz)
                          )) - clock_timestamp())::float8 as seconds_left
                   from {0}._queue join {0}._invocations using (key) order by key
               ) row
           )
"""

# Postgres's clock cannot be moved, so everything that is still to come is made due sooner.
_BRING_FORWARD = """
    with open_waits as (update {0}._waits set until = until - %(span)s::interval where round is null)
    update {0}._queue
    set wake_at = wake_at - %(span)s::interval, deadline = deadline - %(span)s::interval, waiting_for = (
        select jsonb_agg(wait || jsonb_build_object('until', (wait ->> 'until')::timestamptz - %(span)s::interval))
        from jsonb_array_elements(waiting_for) wait
    )
"""


@dataclass(frozen=True)
class Unfinished:
    key: int
    id: str
    state: str
    attempt: int
    last_letter: int
    waiting_for: list[dict[str, Any]]
    seconds_left: float | None  # until a wait is due, or its timeout

    @property
    def is_due(self) -> bool:
        return self.seconds_left is not None and self.seconds_left <= 0


@dataclass(frozen=True)
class Survey:
    has_mail: bool  # letters and cancels that are yet to be delivered
    unfinished: list[Unfinished]


class Schema:
    def __init__(self, connection: psycopg.Connection, name: str) -> None:
        self._connection = connection
        self._name = sql.Identifier(name)

    def survey(self) -> Survey:
        [(has_mail, rows)] = self._run(_SURVEY)
        return Survey(has_mail, [Unfinished(**row) for row in rows])

    def bring_forward(self, seconds: float) -> None:
        self._run(_BRING_FORWARD, span=f"{seconds:.6f} seconds")

    def release_as_crashed(self, fence: Fence) -> None:
        while True:
            with suppress(psycopg.errors.LockNotAvailable):  # a write of the attempt's is still being committed
                self._run("select {0}.release_strays(%(fences)s)", fences=json.dumps([asdict(fence)]))
                return

    def events_of(self, key: int) -> list[dict[str, Any]]:
        query = "select data from {0}._events where key = %(key)s and not type ^@ 'run.' order by id"
        return [data for (data,) in self._run(query, key=key)]

    def children_of(self, id: str) -> list[str]:
        query = "select id::text from {0}._invocations where parent_id = %(id)s order by key"
        return [child for (child,) in self._run(query, id=id)]

    def _run(self, query: str, **arguments: object) -> list[tuple[Any, ...]]:
        cursor = self._connection.execute(sql.SQL(query).format(self._name), arguments)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def temporary_schema(settings: Settings) -> Iterator[Schema]:
    names = map(sql.Identifier, (settings.schema_name, settings.memory_schema))
    with closing(connect(settings)) as connection:
        connection.autocommit = True
        try:
            migrate(settings)
            yield Schema(connection, settings.schema_name)
        finally:
            connection.execute(sql.SQL("drop schema if exists {}, {} cascade").format(*names))

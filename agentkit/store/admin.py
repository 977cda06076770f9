"""What the commands ask of the database. Unlike a server, they block, and they see every owner's invocations."""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar
from uuid import UUID

import msgspec
import psycopg
from msgspec.structs import asdict
from psycopg import sql
from psycopg.rows import RowFactory, class_row, dict_row, scalar_row, tuple_row

from agentkit.settings import Settings
from agentkit.store.agents import AgentLoad
from agentkit.store.connections.blocking import connect, explain_permissions
from agentkit.store.errors import Contended, classify
from agentkit.store.journals import Signal
from agentkit.store.migrations.schema import Schema, require_usable
from agentkit.store.records import Event, Json, OnBusy, Selection, WaitingFor
from agentkit.store.schedules import MAX_PER_OWNER, Definition, OwnedSchedule

T = TypeVar("T")

_PAGE_BYTES = 1024 * 1024
_LOCK_PATIENCE = 30.0

# Sent in one message with each statement, so nothing outlives it behind a pooler and no lock waits on this process.
_PREAMBLE = """
    set transaction isolation level read committed;
    set local search_path = {schema};
    set local synchronous_commit = on;
    set local datestyle = iso;
    set local jit = off;
"""
_SUMMARY = """
    key, id, owner, session_id, status, attempt, metadata, priority, created_at, started_at, finished_at, heartbeat_at,
    last_event_id, case when status = 'failed' then result::text end as error,
    parent_id, retry_of, waiting_for, agent, (select by_operator from _invocations where key = s.key) as by_operator
"""
_MATCHING = """
    select p_keys as keys, p_key as next_key
    from keys_matching(
        {owner}, {session_id}, {status}, tags_test({tags}), {start}::bigint, {limit}, {parent_id}, {waiting}, {agent}
    )
"""
# With no worker and no slots, this starts nothing. As for submit(), the timeout is that of the last server to start.
_RETRY = """
    select accept_invocations(
        jsonb_build_array(jsonb_build_object(
            'id', {new_id}, 'retry_of', id, 'retried_key', key, 'on_busy', {on_busy}::text, 'priority', 0,
            'owner', owner, 'session_id', session_id, 'input', input::text, 'metadata', metadata,
            'timeout', (select timeout from _agent), 'agent', agent
        )),
        null, {token}, 0, false
    ) #>> array['receipts', '0', 'verdict']
    from _invocations where key = {key}
"""
_SCHEDULES = """
    select owner, name, cron, timezone, input::text, agent, session_id, digest is not null as in_code, next_at,
           (select id::text from _invocations where key = last_key) as last_invocation_id, created_at
    from _schedules where dropped_at is null and ({owner}::text is null or owner = {owner})
    order by owner, name limit {limit}
"""
_LAST_KEY = 2**63 - 1


@dataclass(slots=True)
class Summary:
    key: int
    id: UUID
    owner: str
    session_id: str | None
    status: str
    attempt: int
    metadata: dict[str, str]
    priority: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    heartbeat_at: datetime | None
    last_event_id: int
    error: Json | None
    parent_id: UUID | None
    retry_of: UUID | None
    waiting_for: list[WaitingFor]
    agent: str | None
    by_operator: bool


@dataclass(slots=True)
class AttemptDetails:
    attempt: int
    worker: str
    started_at: datetime
    finished_at: datetime | None
    outcome: str | None
    traceback: str | None
    version: str | None


@dataclass(slots=True)
class StoredStep:
    name: str
    attempt: int
    created_at: datetime


@dataclass(slots=True)
class Child:
    id: UUID
    status: str


@dataclass(slots=True)
class Details(Summary):
    input: Json
    output: Json | None
    attempts: list[AttemptDetails]
    steps: list[StoredStep]
    children: list[Child]


@dataclass(slots=True)
class Expired:
    """How many invocations finished before a moment on the database's clock."""

    before: datetime
    count: int


class Admin:
    def __init__(self, connection: psycopg.Connection, settings: Settings) -> None:
        self.settings = settings
        self._connection = connection

    def newest(self, limit: int, owner: str | None, selection: Selection) -> list[Summary]:
        filters = {**asdict(selection), "owner": owner, "tags": json.dumps(selection.tags)}
        keys: list[int] = []
        start: int | None = _LAST_KEY
        while start is not None and len(keys) < limit:  # one search may stop before it has found enough
            [(found, start)] = self.fetch(tuple_row, _MATCHING, start=start, limit=limit - len(keys), **filters)
            keys += found
        return self._summaries("key = any({keys}::bigint[]) order by key desc", keys=keys)

    def find(self, id: UUID, owner: str | None, limit: int) -> list[Summary]:
        """The invocations with this id: one for each owner that has used it."""
        condition = "id = {id} and ({owner}::text is null or owner = {owner}) order by owner limit {limit}"
        return self._summaries(condition, id=id, owner=owner, limit=limit)

    def details(self, key: int) -> Details | None:
        query = f"""
            select to_json(invocation)::text from (
                select {_SUMMARY}, input::text, case when status = 'completed' then result::text end as output,
                       array(select to_json(a) from _history a where key = {{key}} order by attempt) as attempts,
                       array(
                           select json_build_object('name', name, 'attempt', attempt, 'created_at', created_at)
                           from _steps where key = {{key}} order by created_at, name
                       ) as steps,
                       array(
                           select json_build_object('id', id, 'status', status)
                           from _standings where parent_id = s.id and owner = s.owner order by key
                       ) as children
                from _standings s where key = {{key}}
            ) invocation
        """
        found = self.fetch(scalar_row, query, key=key)
        return msgspec.json.decode(found[0], type=Details) if found else None

    def events(self, key: int, after: int) -> list[Event] | None:
        """The next page of events, or None once the invocation has been purged."""
        query = "select read_events(key, {after}, {bytes})::text from _invocations where key = {key}"
        found = self.fetch(scalar_row, query, key=key, after=after, bytes=_PAGE_BYTES)
        return msgspec.json.decode(found[0], type=list[Event]) if found else None

    def cancel(self, key: int) -> bool:
        """Whether this call ended the invocation."""
        return self.fetch(scalar_row, "select cancel_invocations(array[{key}]::bigint[])", key=key) == [1]

    def max_payload_bytes(self) -> int:
        """That of the server which started last."""
        return int(self.fetch(scalar_row, "select max_payload_bytes from _agent")[0])

    def signal(self, signal: Signal) -> str:
        """Returns the verdict: created, existing, conflict, finished, forbidden, full or unknown."""
        signals = msgspec.json.encode([signal]).decode()
        return str(self.fetch(scalar_row, "select (accept_signals({signals}))[1]", signals=signals)[0])

    def retry(self, key: int, new_id: UUID, on_busy: OnBusy) -> str:
        """`key` has failed or was cancelled. Returns the verdict: created, existing, conflict, busy or purged."""
        found = self.fetch(scalar_row, _RETRY, key=key, new_id=new_id, on_busy=on_busy, token=secrets.randbits(63))
        return str(found[0]) if found else "purged"

    def agents(self) -> list[AgentLoad]:
        return msgspec.convert(self.fetch(dict_row, "select * from agents order by name nulls first"), list[AgentLoad])

    def has_worker(self, agent: str | None) -> bool:
        query = "select exists (select from _live_agents where agent = {agent} and workers > 0)"
        return bool(self.fetch(scalar_row, query, agent=agent or "")[0])

    def schedules(self, owner: str | None, limit: int) -> list[OwnedSchedule]:
        return self.fetch(class_row(OwnedSchedule), _SCHEDULES, owner=owner, limit=limit)

    def put_schedule(self, definition: Definition) -> str:
        """Returns the verdict: stored, full or in_code."""
        query, text = "select put_schedule({schedule}, {limit})", msgspec.json.encode(definition).decode()
        return str(self.fetch(scalar_row, query, schedule=text, limit=MAX_PER_OWNER)[0])

    def delete_schedule(self, owner: str, name: str) -> str:
        """Returns the verdict: deleted, unknown or in_code."""
        return str(self.fetch(scalar_row, "select delete_schedule({owner}, {name})", owner=owner, name=name)[0])

    def expired(self, age: timedelta) -> Expired:
        query = "select now() - {age} as before, count(*) from _results where finished_at < now() - {age}"
        return self.fetch(class_row(Expired), query, age=age)[0]

    def purge(self, before: datetime, limit: int) -> int:
        """Deletes one batch. `before` is fixed, so that a purge ends even while invocations keep ending."""
        query = "select purge_finished(now() - {before}, {limit})"
        return int(self.fetch(scalar_row, query, before=before, limit=limit)[0])

    def _summaries(self, condition: str, **values: Any) -> list[Summary]:
        rows = self.fetch(dict_row, f"select {_SUMMARY} from _standings s where {condition}", **values)
        return msgspec.convert(rows, list[Summary])

    def fetch(self, rows: RowFactory[T], query: str, **values: Any) -> list[T]:
        # Literals, not parameters: a message of several statements takes none.
        statement = sql.SQL(_PREAMBLE + query).format(schema=sql.Identifier(self.settings.schema_name), **values)
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                return self._connection.cursor(row_factory=rows).execute(statement).set_result(-1).fetchall()
            except psycopg.Error as error:
                # The functions give up on a lock within moments, so as never to hold up a server.
                if not isinstance(classify(error), Contended) or time.monotonic() > deadline:
                    raise


@contextmanager
def administer(settings: Settings) -> Iterator[Admin]:
    # Only closed: there is nothing to roll back, and after Ctrl-C in mid-query the attempt would print an error.
    with closing(connect(settings)) as connection, explain_permissions(settings):
        connection.autocommit = True
        require_usable(connection, Schema.of_runtime(settings))
        yield Admin(connection, settings)

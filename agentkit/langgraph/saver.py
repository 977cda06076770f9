"""LangGraph's own Postgres checkpointer, with its statements run as an attempt's transactions."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.types import ERROR, RESUME
from psycopg.rows import DictRow
from psycopg.sql import SQL, Identifier

from agentkit.engine.running.attempt import Attempt
from agentkit.store import values
from agentkit.store.transactions import Cursor

TURN = "agentkit_turn"
"""In a checkpoint's metadata: the turn that wrote it."""

# A session's thread is a number, so the range finds the others by index in any collation. Sweepers claim a thread
# by locking its first checkpoint.
_SWEEP = SQL("""
    with finished as (
        select array(
            select thread_id from checkpoints
            where thread_id > 'turn' and thread_id < 'turo' and checkpoint_ns = '' and parent_checkpoint_id is null
              and not exists (select from {} q where q.key = substring(thread_id from '^turn:([0-9]+):')::bigint)
            order by thread_id limit 16 for update skip locked
        ) as threads
    ),
    blobs as (delete from checkpoint_blobs where thread_id = any((select threads from finished)::text[])),
    writes as (delete from checkpoint_writes where thread_id = any((select threads from finished)::text[]))
    delete from checkpoints where thread_id = any((select threads from finished)::text[])
""")

_ERASE = """
    with erased as (
        delete from checkpoints where thread_id = %s and metadata ->> %s = %s
        returning thread_id, checkpoint_ns, checkpoint_id
    )
    delete from checkpoint_writes where (thread_id, checkpoint_ns, checkpoint_id) in (select * from erased)
"""


@dataclass(frozen=True)
class _Boxed:
    """The saver keeps plain values in `jsonb`, which refuses NUL and NaN. Any other value goes to a blob."""

    value: object


class Saver(AsyncPostgresSaver):
    """For one attempt, whose writes commit only while it is the active one. `session` is a session's key."""

    def __init__(self, attempt: Attempt, turn: str, session: int | None) -> None:
        super().__init__(cast(Any, None))  # `_cursor` is the only user of a connection
        self._attempt = attempt
        self.turn = turn
        self._session = session
        self.thread_id = f"turn:{turn}" if session is None else str(session)

    async def sweep(self) -> None:
        """Deletes some threads of finished turns that had no session. A turn needs its own until its result is in."""
        statement = _SWEEP.format(Identifier(self._attempt.settings.schema_name, "_queue"))

        async def work(db: Cursor) -> None:
            await db.execute(statement)

        await self._attempt.use_memory(work, writes=True)

    async def erase(self, turn: str) -> None:
        """Deletes the checkpoints of the thread's latest turn, which leaves it as it was before that one."""
        async with self._cursor(pipeline=True) as batch:
            await batch.execute(_ERASE, [self.thread_id, TURN, turn])

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        # The saver copies every string in a config into the checkpoint, and that is where graphs are given secrets.
        place = {name: config["configurable"].get(name) for name in ("thread_id", "checkpoint_ns", "checkpoint_id")}
        channels = {name: _boxed(value) for name, value in checkpoint["channel_values"].items()}
        return await super().aput(
            {"configurable": place, "metadata": {TURN: self.turn}},
            {**checkpoint, "channel_values": channels},
            metadata,
            new_versions,
        )

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if any(channel == ERROR for channel, _ in writes):
            # A failed task runs again when another is resumed. If it kept its answer, one approval would serve twice.
            kept = [(channel, value) for channel, value in writes if channel != RESUME]
            writes = [(channel, self._redacted(value) if channel == ERROR else value) for channel, value in kept]
        await super().aput_writes(config, writes, task_id, task_path)

    def _redacted(self, error: BaseException) -> str:
        """The serializer, too, stores an exception as its `repr`."""
        credential = self._attempt.credential
        return credential.redact(repr(error)) if credential else repr(error)

    def _dump_blobs(self, thread_id: str, checkpoint_ns: str, values: dict[str, Any], versions: ChannelVersions) -> Any:
        unboxed = {name: value.value if isinstance(value, _Boxed) else value for name, value in values.items()}
        return super()._dump_blobs(thread_id, checkpoint_ns, unboxed, versions)

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncIterator[Any]:
        """The saver asks for a pipeline when it writes.

        It serializes in a thread while it has the cursor. Sync tools can fill every thread, so a write is gathered
        first, and takes a connection only when it is ready to go.
        """
        async with self.lock:
            if pipeline:
                yield (batch := _Batch())
                await self._attempt.use_memory(lambda db: self._write(db, batch), writes=True)
            else:
                yield _Reader(self._attempt)

    async def _write(self, db: Cursor, batch: "_Batch") -> None:
        if self._session is not None:
            await db.execute("select from _sessions where key = %s for key share", [self._session])
            if not db.rowcount:  # it was deleted meanwhile, and nothing would ever remove these rows
                return
        for query, rows in batch.statements:
            await db.executemany(query, rows)


class _Batch:
    """What the saver needs of a cursor to write."""

    def __init__(self) -> None:
        self.statements: list[tuple[str, Sequence[Any]]] = []

    async def execute(self, query: str, parameters: Any) -> None:
        self.statements.append((query, [parameters]))

    async def executemany(self, query: str, rows: Sequence[Any]) -> None:
        self.statements.append((query, rows))


class _Reader:
    """What the saver needs of a cursor to read."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._rows: list[DictRow] = []

    async def execute(self, query: str, parameters: Any, binary: bool = True) -> None:
        async def work(db: Cursor) -> list[DictRow]:
            return await (await db.execute(query, parameters, binary=binary)).fetchall()

        self._rows = await self._attempt.use_memory(work, writes=False)

    async def fetchone(self) -> DictRow | None:
        return self._rows[0] if self._rows else None

    async def fetchall(self) -> list[DictRow]:
        return self._rows


def _boxed(value: object) -> object:
    is_bad_text = isinstance(value, str) and not values.is_storable_text(value)
    return _Boxed(value) if is_bad_text or (isinstance(value, float) and not math.isfinite(value)) else value

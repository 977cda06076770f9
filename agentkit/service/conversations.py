"""One owner's conversations: listing, loading, following and deleting sessions, and their questions and memories."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias, TypeVar
from uuid import UUID

from agentkit.engine.streams import sessions
from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.service.invocations import not_found
from agentkit.store.budgets import Hold
from agentkit.store.errors import Contended
from agentkit.store.records import Json
from agentkit.store.sessions import (
    PAGE_BYTES,
    Additions,
    InterruptPage,
    MemoryPage,
    OpenInterrupt,
    Place,
    RecentTurn,
    Reserved,
    SessionPage,
    StoredSession,
    TurnPage,
)

Cursor: TypeAlias = sessions.Cursor
SessionSubscription: TypeAlias = sessions.SessionSubscription
T = TypeVar("T")

_INTERRUPTS_A_PAGE = 1000
_SECONDS_TO_WIND_DOWN = 5
_SECONDS_OF_CONTENTION = 15


class Conversations:
    """Made for each request. A listing is given its owner apart, which is `None` for an operator's of everybody's."""

    def __init__(self, worker: Worker, owner: str, hold: Hold) -> None:
        self._store = worker.store
        self._feed = worker.session_feed
        self._recent_turns = worker.recent_turns
        self._metrics = worker.metrics
        self._max_bytes = worker.settings.max_payload_bytes
        self._owner = owner
        self._hold = hold

    async def list_sessions(self, owner: str | None, start: Place | None, limit: int) -> SessionPage:
        return await self._store.reads.read_within(self._hold, lambda reads: reads.list_sessions(owner, start, limit))

    async def read_session(self, session_id: str, before: int, limit: int) -> StoredSession | None:
        return await self._store.reads.read_within(
            self._hold, lambda reads: reads.read_session(self._owner, session_id, before, limit, PAGE_BYTES)
        )

    async def read_turns(self, session_id: str, until: int, limit: int) -> TurnPage:
        return await self._store.reads.read_within(
            self._hold, lambda reads: reads.read_turns(self._owner, session_id, until, limit, PAGE_BYTES)
        )

    async def recent_turns(self, session_id: str) -> list[RecentTurn]:
        return await self._recent_turns.read(self._owner, session_id)

    async def list_interrupts(
        self, owner: str | None, session_id: str | None, start: Place | None, limit: int
    ) -> InterruptPage:
        return await self._store.listings.read_within(
            self._hold, lambda reads: reads.list_interrupts(owner, session_id, start, limit, PAGE_BYTES)
        )

    async def open_interrupts(self, session_id: str) -> list[OpenInterrupt]:
        """All of a session's, whichever agent has asked them."""
        found: list[OpenInterrupt] = []
        start = None
        while True:
            page = await self.list_interrupts(self._owner, session_id, start, _INTERRUPTS_A_PAGE)
            found += page.interrupts
            if (start := page.next) is None:
                return found

    async def list_memories(self, actor: str, start: Place | None, limit: int) -> MemoryPage:
        return await self._store.listings.read_within(
            self._hold, lambda reads: reads.list_memories(self._owner, actor, start, limit)
        )

    async def read_additions(self, session_id: str) -> Additions:
        return await self._store.listings.read_within(
            self._hold, lambda reads: reads.read_additions(self._owner, session_id)
        )

    async def add_to_session(self, session_id: str, cover: Json | None, items: list[tuple[str, Json]]) -> None:
        if not await self._store.spare_in_memory.add_to_session(self._owner, session_id, cover, items, self._max_bytes):
            message = f"The items that wait for the next turn would pass max_payload_bytes ({self._max_bytes})."
            raise AgentError("PAYLOAD_TOO_LARGE", message, 413)

    async def drop_additions(self, session_id: str, ids: list[str]) -> bool:
        return await self._store.spare_in_memory.drop_additions(self._owner, session_id, ids)

    async def reserve_additions(self, session_id: str, name: str) -> Reserved:
        return await _patiently(lambda: self._store.spare_in_memory.reserve_additions(self._owner, session_id, name))

    async def end_reservation(self, session_id: str, name: str, is_used: bool) -> None:
        await _patiently(lambda: self._store.spare_in_memory.end_reservation(self._owner, session_id, name, is_used))

    async def withdraw_interrupts(self, session_id: str, askers: Sequence[str]) -> None:
        """`askers` are invocations' ids."""
        await _patiently(lambda: self._store.spare_in_memory.withdraw_interrupts(self._owner, session_id, askers))

    def follow(self, session_id: str, after: Cursor) -> SessionSubscription:
        """Whoever gets it must `unsubscribe`."""
        self._metrics.session_streams.add(1)
        return self._feed.subscribe(self._owner, session_id, after, self._hold)

    def unsubscribe(self, subscription: SessionSubscription) -> None:
        self._metrics.session_streams.add(-1)
        self._feed.detach(subscription)

    async def delete_session(self, session_id: str) -> None:
        verdict = await delete_gently(lambda now: self._store.spare.delete_session(self._owner, session_id, now))
        if verdict != "deleted":
            raise no_such_session()
        self._metrics.deleted["session"].add()

    async def delete_invocation(self, id: UUID) -> None:
        verdict = await delete_gently(lambda now: self._store.spare.delete_invocation(id, self._owner, now))
        if verdict == "unfinished":
            raise AgentError("NOT_FINISHED", "Only a finished invocation can be deleted. Cancel it first.", 409)
        if verdict != "deleted":
            raise not_found()
        self._metrics.deleted["invocation"].add()

    async def delete_memory(self, actor: str, id: UUID) -> None:
        if not await self._store.spare_in_memory.forget_memory(self._owner, actor, id):
            raise no_such_memory()
        self._metrics.deleted["memory"].add()


async def _patiently(write: Callable[[], Awaitable[T]]) -> T:
    """A running turn locks the session's row whenever it saves."""
    deadline = time.monotonic() + _SECONDS_OF_CONTENTION
    while True:
        try:
            return await write()
        except Contended:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)


async def delete_gently(delete: Callable[[bool], Awaitable[str]]) -> str:
    """Calls `delete_session` or `delete_invocation` until it is done, and returns the verdict.

    For a few seconds it lets cancelled handlers wind down and notices be sent, which need what is to be deleted.
    """
    began = progressed = time.monotonic()
    has_deleted_some = False
    while True:
        try:
            verdict = await delete(time.monotonic() - began > _SECONDS_TO_WIND_DOWN)
        except Contended:
            if time.monotonic() - progressed > _SECONDS_OF_CONTENTION:
                raise
            verdict = "winding_down"
        if verdict == "more":
            has_deleted_some, progressed = True, time.monotonic()
        elif verdict == "winding_down":
            await asyncio.sleep(0.05)
        elif verdict == "unreported":
            raise AgentError("NOT_FINISHED", "The application's on_finish has yet to deal with it. Try later.", 409)
        else:
            return "deleted" if has_deleted_some else verdict


def no_such_session() -> AgentError:
    return AgentError("NOT_FOUND", "There is no session with that id.", 404)


def no_such_memory() -> AgentError:
    return AgentError("NOT_FOUND", "That actor has no memory with that id.", 404)

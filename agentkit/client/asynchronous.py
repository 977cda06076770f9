"""The client for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic

import httpx
from httpx_sse import EventSource

from agentkit.client import conversations, requests
from agentkit.client.calls import Call, Listing, Paging, Plan, Retrying, Scheduling, Signalling, T
from agentkit.client.conversations import (
    Conversing,
    FollowingSession,
    Interrupt,
    Memory,
    Session,
    SessionEvent,
    SessionInfo,
)
from agentkit.client.following import Following, Reading
from agentkit.client.replies import CUTS, AgentInfo, Event, Invocation, Reply, Schedule
from agentkit.client.requests import Auth, Id, Options, Request, RetryOptions, ScheduleOptions
from agentkit.client.retries import Peer

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncClient:
    """`Client` for asyncio. Cancelling a task stops its waiting, never the invocation."""

    def __init__(
        self,
        url: str = requests.DEFAULT_URL,
        *,
        token: str | None = None,
        auth: Auth | None = None,
        headers: Mapping[str, str] | None = None,
        retry_for: float = 60,
        owner: str | None = None,
    ) -> None:
        """With `owner`, an operator acts for that owner in every call."""
        self._http = httpx.AsyncClient(**requests.connection(url, token, auth, headers, owner))
        self._peer = Peer(self._http.base_url, retry_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def invoke(self, input: Any, **options: Unpack[Options]) -> Invocation:
        """Runs the agent and returns the completed invocation. Raises if it fails or is cancelled."""
        call = Call(self._peer, requests.id_of(options))
        return await self._run(call, call.invoke(requests.post(call.id, input, options)))

    def stream(self, input: Any, **options: Unpack[Options]) -> AsyncStream:
        """Runs the agent once the loop over the stream starts. A failure is its last event, not an exception."""
        id = requests.id_of(options)
        return AsyncStream(self._http, Following(self._peer, id, post=requests.post(id, input, options, stream=True)))

    async def submit(self, input: Any, **options: Unpack[Options]) -> Invocation:
        """Returns as soon as the invocation is stored."""
        call = Call(self._peer, requests.id_of(options))
        return await self._run(call, call.submit(requests.post(call.id, input, options, background=True)))

    def events(self, id: Id, after: int = 0) -> AsyncStream:
        """The stored events with ids above `after`, then live ones."""
        return AsyncStream(self._http, Following(self._peer, requests.canonical(id), after))

    async def get(self, id: Id, include: str | Iterable[str] = ()) -> Invocation:
        """The invocation as it is now, failed or not. `include` takes "input" and "attempts"."""
        call = Call(self._peer, requests.canonical(id))
        return await self._run(call, call.get(include))

    async def wait(self, id: Id, timeout: float | None = None) -> Invocation:
        """Returns the completed invocation. Raises if it fails, is cancelled, or `timeout` seconds pass."""
        call = Call(self._peer, requests.canonical(id), timeout)
        return await self._run(call, call.wait())

    async def cancel(self, id: Id) -> Invocation:
        """Stops the invocation and returns it. A finished one stays as it is."""
        call = Call(self._peer, requests.canonical(id))
        return await self._run(call, call.cancel())

    async def signal(self, id: Id, name: str, value: Any = None, *, signal_id: Id | None = None) -> str:
        """Sends a value to the invocation's `wait_for(name)`, and returns the signal's id once it is stored."""
        call = Signalling(self._peer, id, signal_id)
        return await self._run(call, call.signal(name, value))

    async def retry(
        self, id: Id, *, new_id: Id | None = None, background: bool = False, **options: Unpack[RetryOptions]
    ) -> Invocation:
        """Runs a failed or cancelled invocation as a new one, as `invoke` does or, with `background`, as `submit`."""
        call = Retrying(self._peer, new_id)
        return await self._run(call, call.retry(id, options, background))

    async def list(
        self,
        *,
        session_id: str | None = None,
        status: str | None = None,
        metadata: Mapping[str, str] | None = None,
        include: str | Iterable[str] = (),
        limit: int | None = None,
        parent_id: Id | None = None,
        waiting: bool | None = None,
        agent: str | None = None,
        all_owners: bool = False,
    ) -> AsyncIterator[Invocation]:
        """The matching invocations, newest first and at most `limit`. `include` takes "input" and "output"."""
        listing = Listing(
            self._peer,
            metadata,
            parent_id,
            include,
            limit,
            session_id=session_id,
            status=status,
            waiting=waiting,
            agent=agent,
            all_owners=all_owners or None,
        )
        while not listing.ended:
            for invocation in await self._run(listing, listing.next_page()):
                yield invocation

    async def agents(self) -> Sequence[AgentInfo]:
        """Those that a request may name."""
        call = Scheduling(self._peer)
        return await self._run(call, call.agents())

    async def put_schedule(self, name: str, cron: str, **options: Unpack[ScheduleOptions]) -> Schedule:
        """Creates the caller's schedule of this name, or replaces it."""
        call = Scheduling(self._peer)
        return await self._run(call, call.one(requests.put_schedule(name, cron, options)))

    async def get_schedule(self, name: str) -> Schedule:
        call = Scheduling(self._peer)
        return await self._run(call, call.one(requests.schedule("GET", name)))

    async def delete_schedule(self, name: str) -> None:
        call = Scheduling(self._peer)
        await self._run(call, call.delete(requests.schedule("DELETE", name)))

    async def schedules(self) -> Sequence[Schedule]:
        """All of the caller's, by name."""
        call = Scheduling(self._peer)
        return await self._run(call, call.all())

    async def delete(self, id: Id) -> None:
        """Deletes a finished invocation, and all that was stored for it."""
        call = Call(self._peer, requests.canonical(id), advice="Call again to make sure that it is deleted.")
        await self._run(call, call.delete(Request("DELETE", f"/{call.id}")))

    def sessions(self, *, limit: int | None = None, all_owners: bool = False) -> AsyncIterator[SessionInfo]:
        """The most recently used first, and at most `limit`."""
        return self._entries(conversations.sessions(self._peer, limit, all_owners))

    async def get_session(self, session_id: str, *, limit: int | None = None, cursor: str | None = None) -> Session:
        """With its last `limit` messages or, given an earlier page's `next_cursor`, those before that page."""
        call = Conversing(self._peer)
        return await self._run(call, call.get_session(session_id, limit, cursor))

    def session_events(self, session_id: str, after: str | None = None) -> AsyncSessionStream:
        """The events of all its turns, past and to come. `after` is an event's id, or a session's `event_cursor`."""
        return AsyncSessionStream(self._http, FollowingSession(self._peer, session_id, after))

    async def delete_session(self, session_id: str) -> None:
        """Cancels its work, and deletes its invocations, its messages and its checkpoints."""
        call = Conversing(self._peer)
        await self._run(call, call.delete_session(session_id))

    def interrupts(
        self, *, session_id: str | None = None, limit: int | None = None, all_owners: bool = False
    ) -> AsyncIterator[Interrupt]:
        """The questions that wait for an answer."""
        return self._entries(conversations.interrupts(self._peer, session_id, limit, all_owners))

    def memories(self, *, actor: str | None = None, limit: int | None = None) -> AsyncIterator[Memory]:
        return self._entries(conversations.memories(self._peer, actor, limit))

    async def delete_memory(self, id: str, *, actor: str | None = None) -> None:
        call = Conversing(self._peer)
        await self._run(call, call.delete_memory(id, actor))

    async def _entries(self, paging: Paging[T]) -> AsyncIterator[T]:
        while not paging.ended:
            for entry in await self._run(paging, paging.next_page()):
                yield entry

    async def _run(self, call: Call, plan: Plan[T]) -> T:
        reply = None
        with call.naming_errors():
            while True:
                try:
                    step = plan.send(reply)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                reply = await self._perform(step)

    async def _perform(self, step: Request | float) -> Reply | None:
        if not isinstance(step, Request):
            await asyncio.sleep(step)
            return None
        try:
            return await self._http.request(**step.arguments())
        except CUTS as cut:
            return cut


class _Events(Generic[T]):
    def __init__(self, http: httpx.AsyncClient, following: Reading[T]) -> None:
        self._http = http
        self._following = following

    async def __aiter__(self) -> AsyncGenerator[T, None]:
        following = self._following
        following.restart()
        with following.naming_errors():
            while not following.ended:
                reply: Reply
                try:
                    async with self._http.stream(**following.request().arguments()) as reply:
                        if following.opens(reply):
                            async with aclosing(EventSource(reply).aiter_sse()) as frames:
                                async for frame in frames:
                                    if event := following.take(frame):
                                        yield event
                        else:
                            await reply.aread()
                except CUTS as cut:
                    reply = cut
                await asyncio.sleep(following.pause_after(reply))


class AsyncStream(_Events[Event]):
    """An invocation's events, each once and in order. A second loop goes on where the first one stopped."""

    def __init__(self, http: httpx.AsyncClient, following: Following) -> None:
        super().__init__(http, following)
        self.invocation_id: str = following.id


class AsyncSessionStream(_Events[SessionEvent]):
    """A session's events, each once and in order. It has no end, and a second loop goes on where the first stopped."""

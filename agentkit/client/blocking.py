"""The client for code that is not async."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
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


class Client:
    """Calls an AgentKit server, and rides out `retry_for` seconds without progress. Threads may share one."""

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
        self._http = httpx.Client(**requests.connection(url, token, auth, headers, owner))
        self._peer = Peer(self._http.base_url, retry_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def invoke(self, input: Any, **options: Unpack[Options]) -> Invocation:
        """Runs the agent and returns the completed invocation. Raises if it fails or is cancelled."""
        call = Call(self._peer, requests.id_of(options))
        return self._run(call, call.invoke(requests.post(call.id, input, options)))

    def stream(self, input: Any, **options: Unpack[Options]) -> Stream:
        """Runs the agent once the loop over the stream starts. A failure is its last event, not an exception."""
        id = requests.id_of(options)
        return Stream(self._http, Following(self._peer, id, post=requests.post(id, input, options, stream=True)))

    def submit(self, input: Any, **options: Unpack[Options]) -> Invocation:
        """Returns as soon as the invocation is stored."""
        call = Call(self._peer, requests.id_of(options))
        return self._run(call, call.submit(requests.post(call.id, input, options, background=True)))

    def events(self, id: Id, after: int = 0) -> Stream:
        """The stored events with ids above `after`, then live ones."""
        return Stream(self._http, Following(self._peer, requests.canonical(id), after))

    def get(self, id: Id, include: str | Iterable[str] = ()) -> Invocation:
        """The invocation as it is now, failed or not. `include` takes "input" and "attempts"."""
        call = Call(self._peer, requests.canonical(id))
        return self._run(call, call.get(include))

    def wait(self, id: Id, timeout: float | None = None) -> Invocation:
        """Returns the completed invocation. Raises if it fails, is cancelled, or `timeout` seconds pass."""
        call = Call(self._peer, requests.canonical(id), timeout)
        return self._run(call, call.wait())

    def cancel(self, id: Id) -> Invocation:
        """Stops the invocation and returns it. A finished one stays as it is."""
        call = Call(self._peer, requests.canonical(id))
        return self._run(call, call.cancel())

    def signal(self, id: Id, name: str, value: Any = None, *, signal_id: Id | None = None) -> str:
        """Sends a value to the invocation's `wait_for(name)`, and returns the signal's id once it is stored."""
        call = Signalling(self._peer, id, signal_id)
        return self._run(call, call.signal(name, value))

    def retry(
        self, id: Id, *, new_id: Id | None = None, background: bool = False, **options: Unpack[RetryOptions]
    ) -> Invocation:
        """Runs a failed or cancelled invocation as a new one, as `invoke` does or, with `background`, as `submit`."""
        call = Retrying(self._peer, new_id)
        return self._run(call, call.retry(id, options, background))

    def list(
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
    ) -> Iterator[Invocation]:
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
            yield from self._run(listing, listing.next_page())

    def agents(self) -> Sequence[AgentInfo]:
        """Those that a request may name."""
        call = Scheduling(self._peer)
        return self._run(call, call.agents())

    def put_schedule(self, name: str, cron: str, **options: Unpack[ScheduleOptions]) -> Schedule:
        """Creates the caller's schedule of this name, or replaces it."""
        call = Scheduling(self._peer)
        return self._run(call, call.one(requests.put_schedule(name, cron, options)))

    def get_schedule(self, name: str) -> Schedule:
        call = Scheduling(self._peer)
        return self._run(call, call.one(requests.schedule("GET", name)))

    def delete_schedule(self, name: str) -> None:
        call = Scheduling(self._peer)
        self._run(call, call.delete(requests.schedule("DELETE", name)))

    def schedules(self) -> Sequence[Schedule]:
        """All of the caller's, by name."""
        call = Scheduling(self._peer)
        return self._run(call, call.all())

    def delete(self, id: Id) -> None:
        """Deletes a finished invocation, and all that was stored for it."""
        call = Call(self._peer, requests.canonical(id), advice="Call again to make sure that it is deleted.")
        self._run(call, call.delete(Request("DELETE", f"/{call.id}")))

    def sessions(self, *, limit: int | None = None, all_owners: bool = False) -> Iterator[SessionInfo]:
        """The most recently used first, and at most `limit`."""
        return self._entries(conversations.sessions(self._peer, limit, all_owners))

    def get_session(self, session_id: str, *, limit: int | None = None, cursor: str | None = None) -> Session:
        """With its last `limit` messages or, given an earlier page's `next_cursor`, those before that page."""
        call = Conversing(self._peer)
        return self._run(call, call.get_session(session_id, limit, cursor))

    def session_events(self, session_id: str, after: str | None = None) -> SessionStream:
        """The events of all its turns, past and to come. `after` is an event's id, or a session's `event_cursor`."""
        return SessionStream(self._http, FollowingSession(self._peer, session_id, after))

    def delete_session(self, session_id: str) -> None:
        """Cancels its work, and deletes its invocations, its messages and its checkpoints."""
        call = Conversing(self._peer)
        self._run(call, call.delete_session(session_id))

    def interrupts(
        self, *, session_id: str | None = None, limit: int | None = None, all_owners: bool = False
    ) -> Iterator[Interrupt]:
        """The questions that wait for an answer."""
        return self._entries(conversations.interrupts(self._peer, session_id, limit, all_owners))

    def memories(self, *, actor: str | None = None, limit: int | None = None) -> Iterator[Memory]:
        return self._entries(conversations.memories(self._peer, actor, limit))

    def delete_memory(self, id: str, *, actor: str | None = None) -> None:
        call = Conversing(self._peer)
        self._run(call, call.delete_memory(id, actor))

    def _entries(self, paging: Paging[T]) -> Iterator[T]:
        while not paging.ended:
            yield from self._run(paging, paging.next_page())

    def _run(self, call: Call, plan: Plan[T]) -> T:
        reply = None
        with call.naming_errors():
            while True:
                try:
                    step = plan.send(reply)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                reply = self._perform(step)

    def _perform(self, step: Request | float) -> Reply | None:
        if not isinstance(step, Request):
            time.sleep(step)
            return None
        try:
            return self._http.request(**step.arguments())
        except CUTS as cut:
            return cut


class _Events(Generic[T]):
    def __init__(self, http: httpx.Client, following: Reading[T]) -> None:
        self._http = http
        self._following = following

    def __iter__(self) -> Generator[T, None, None]:
        following = self._following
        following.restart()
        with following.naming_errors():
            while not following.ended:
                reply: Reply
                try:
                    with self._http.stream(**following.request().arguments()) as reply:
                        if following.opens(reply):
                            yield from filter(None, map(following.take, EventSource(reply).iter_sse()))
                        else:
                            reply.read()
                except CUTS as cut:
                    reply = cut
                time.sleep(following.pause_after(reply))


class Stream(_Events[Event]):
    """An invocation's events, each once and in order. A second loop goes on where the first one stopped."""

    def __init__(self, http: httpx.Client, following: Following) -> None:
        super().__init__(http, following)
        self.invocation_id: str = following.id


class SessionStream(_Events[SessionEvent]):
    """A session's events, each once and in order. It has no end, and a second loop goes on where the first stopped."""

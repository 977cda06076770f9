"""Each operation as a plan, which both clients follow.

A plan is a generator. It yields a request and is sent the reply, or yields a number of seconds to sleep.
"""

import math
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

import httpx

from agentkit.client import replies, requests
from agentkit.client.replies import AgentInfo, Invocation, Schedule, Setback
from agentkit.client.requests import Id, Request, RetryOptions
from agentkit.client.retries import Peer, Retries
from agentkit.errors import CallError

T = TypeVar("T")
Plan = Generator[Request | float, Any, T]

_PAST_ALL_EVENTS = 2**53
_PAGE_SIZE = 100
_WATCH_SECONDS = 10.0  # under the server's keep-alive interval, or a read would never time out
_SECONDS_BETWEEN_LOOKS = 1.0


class Call:
    """One operation on one invocation, over as many requests as it takes."""

    def __init__(self, peer: Peer, id: str, timeout: float | None = None, advice: str | None = None) -> None:
        self.id = id
        self._peer = peer
        self._advice = advice or (id and f"The invocation may be running; call again with the id {id} to resume.")
        self._retries = Retries(peer, self._advice)
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except CallError as error:
            error.invocation_id = self.id or None
            raise

    def invoke(self, post: Request) -> Plan[Invocation]:
        """The answer always comes from the POST: only that compares the input and tells a failure's status."""
        while setback := replies.setback_of(reply := (yield from self._try(post))):
            silent = isinstance(reply, httpx.ReadTimeout)  # a long invocation is silent too, so this need be no fault
            if not silent:
                yield from self._pause(setback)
            if setback.error.status != 429 and not (yield from self._outwait()) and silent:
                yield from self._pause(setback)
        return replies.read(reply, Invocation)

    def submit(self, post: Request) -> Plan[Invocation]:
        return replies.read((yield from self._send(post)), Invocation)

    def get(self, include: str | Iterable[str] = ()) -> Plan[Invocation]:
        response = yield from self._send(Request("GET", f"/{self.id}", requests.including(include)))
        return replies.read(response, Invocation)

    def cancel(self) -> Plan[Invocation]:
        return replies.read((yield from self._send(Request("POST", f"/{self.id}/cancel"))), Invocation)

    def delete(self, request: Request) -> Plan[None]:
        may_be_gone = False
        while setback := replies.setback_of(reply := (yield from self._try(request))):
            may_be_gone |= setback.connected  # only the reply may have been lost
            yield from self._pause(setback)
        if not (reply.status_code == 204 or (reply.status_code == 404 and may_be_gone)):
            raise replies.error_of(reply)

    def wait(self) -> Plan[Invocation]:
        invocation = yield from self._watch((yield from self.get()))
        if invocation.status != "completed":
            raise replies.failure_of(invocation)
        return invocation

    def _outwait(self) -> Plan[bool]:
        """Waits for the end, if the server has the invocation and is still at it. Says whether that was so."""
        response = yield from self._send(Request("GET", f"/{self.id}"))
        if response.status_code == 404:
            return False
        invocation = replies.read(response, Invocation)
        yield from self._watch(invocation)
        return invocation.finished_at is None

    def _watch(self, invocation: Invocation) -> Plan[Invocation]:
        """Polls the invocation. Between polls it waits on an empty stream, which the server closes at the end."""
        next_look = 0.0
        while invocation.finished_at is None:
            self._retries.note_progress()
            if (early := next_look - time.monotonic()) > 0:  # a proxy that closes streams at once must not make us spin
                yield min(early, self._time_left())
            patience = min(_WATCH_SECONDS, self._time_left())
            next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            reply = yield replace(requests.events(self.id, _PAST_ALL_EVENTS), patience=patience)
            if (setback := replies.setback_of(reply)) and setback.retry_after:
                yield from self._pause(setback)
            invocation = yield from self.get()
        return invocation

    def _send(self, request: Request) -> Plan[httpx.Response]:
        while setback := replies.setback_of(reply := (yield from self._try(request))):
            yield from self._pause(setback)
        response: httpx.Response = reply
        return response

    def _try(self, request: Request) -> Plan[Any]:
        self._retries.note_try()
        if (left := self._deadline - time.monotonic()) < requests.SILENCE_SECONDS:
            request = replace(request, patience=max(left, _SECONDS_BETWEEN_LOOKS))  # even timeout=0 gets one look
        reply = yield request
        self._peer.reached |= isinstance(reply, httpx.Response)
        return reply

    def _pause(self, setback: Setback) -> Plan[None]:
        yield min(self._retries.pause_after(setback), self._time_left())

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise CallError("WAIT_TIMEOUT", f"Stopped waiting for the invocation {self.id}. It is not cancelled.", 408)
        return left


class Signalling(Call):
    """One signal. It has the same id on every try, so the server stores it once."""

    def __init__(self, peer: Peer, id: Id, signal_id: Id | None) -> None:
        self._signal_id = requests.given_or_new(signal_id, "signal_id")
        advice = f"The signal may be stored; call again with the signal_id {self._signal_id} to send it only once."
        super().__init__(peer, requests.canonical(id), advice=advice)

    def signal(self, name: str, value: Any) -> Plan[str]:
        response = yield from self._send(requests.signal(self.id, self._signal_id, name, value))
        return replies.read(response, replies.StoredSignal).id


class Retrying(Call):
    """A new invocation that goes on from an old one. Its errors name the new one."""

    def __init__(self, peer: Peer, new_id: Id | None) -> None:
        id = requests.given_or_new(new_id, "new_id")
        super().__init__(peer, id, advice=f"The retry may be running; call again with the new_id {id} to resume.")

    def retry(self, old_id: Id, options: RetryOptions, background: bool) -> Plan[Invocation]:
        post = requests.retry(self.id, old_id, options, background)
        return self.submit(post) if background else self.invoke(post)


class Paging(Call, Generic[T]):
    """A listing, page by page. It is about no single invocation, so its id is empty."""

    def __init__(self, peer: Peer, root: str, page: type, limit: int | None, **filters: object) -> None:
        """`page` has `next_cursor`, and the entries under the last word of `root`."""
        super().__init__(peer, "")
        self._root = root
        self._page = page
        self._params = requests.query(**filters)
        self._wanted = math.inf if limit is None else limit
        self.ended = limit == 0

    def next_page(self) -> Plan[list[T]]:
        self._retries.note_progress()
        request = Request("GET", params={**self._params, "limit": min(self._wanted, _PAGE_SIZE)}, root=self._root)
        page: Any = replies.read((yield from self._send(request)), self._page)
        entries: list[T] = getattr(page, self._root.rpartition("/")[2])
        self._params["cursor"] = page.next_cursor
        self._wanted -= len(entries)
        self.ended = page.next_cursor is None or self._wanted <= 0
        return entries


class Listing(Paging[Invocation]):
    def __init__(
        self,
        peer: Peer,
        metadata: Mapping[str, str] | None,
        parent_id: Id | None,
        include: str | Iterable[str],
        limit: int | None,
        **filters: object,
    ) -> None:
        tags = [f"{name}:{value}" for name, value in (metadata or {}).items()]
        parent = None if parent_id is None else requests.canonical(parent_id, "parent_id")
        filters |= {"metadata": tags, "parent_id": parent, **requests.including(include)}
        super().__init__(peer, requests.PATH, replies.Page, limit, **filters)


class Scheduling(Call):
    """Calls about agents and schedules. They are about no invocation, so the id is empty."""

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer, "")

    def agents(self) -> Plan[Sequence[AgentInfo]]:
        return replies.read((yield from self._send(Request("GET", root=requests.AGENTS))), replies.AgentList).agents

    def one(self, request: Request) -> Plan[Schedule]:
        return replies.read((yield from self._send(request)), Schedule)

    def all(self) -> Plan[Sequence[Schedule]]:
        found: list[Schedule] = []
        cursor: str | None = ""
        while cursor is not None:
            request = Request("GET", params={"cursor": cursor, "limit": _PAGE_SIZE}, root=requests.SCHEDULES)
            page = replies.read((yield from self._send(request)), replies.SchedulePage)
            found, cursor = found + page.schedules, page.next_cursor
        return found

"""Following a stream of events over as many connections as it takes."""

import json
from abc import ABC, abstractmethod
from typing import Generic

import httpx
from httpx_sse import ServerSentEvent

from agentkit.client import replies, requests
from agentkit.client.calls import Call, T
from agentkit.client.replies import Event, Reply, Setback
from agentkit.client.requests import Request
from agentkit.client.retries import Peer, Retries
from agentkit.errors import CallError
from agentkit.store.records import FINAL_EVENTS


class Reading(Call, Generic[T], ABC):
    """A place in a stream of events, kept from one connection to the next."""

    ended = False

    def restart(self) -> None:
        """Each loop over the stream has a budget of its own, so one that gave up can be run again."""
        self._retries = Retries(self._peer, self._advice)

    def request(self) -> Request:
        self._retries.note_try()
        return self._next_request()

    def opens(self, response: httpx.Response) -> bool:
        self._peer.reached = True
        if not replies.is_stream(response):
            return False
        self._retries.note_progress()
        return True

    def take(self, frame: ServerSentEvent) -> T | None:
        if not frame.data:  # how httpx-sse reports a keep-alive
            return None
        try:
            return self._read(frame)
        except (ValueError, LookupError, TypeError):
            raise CallError("BAD_REPLY", "The stream has an event that is not an AgentKit server's.", 502) from None

    def pause_after(self, reply: Reply) -> float:
        """The seconds until the next connection, now that this one is over. Raises if it was refused."""
        if self.ended:
            return 0
        if setback := replies.setback_of(reply):
            return self._retries.pause_after(setback)
        if isinstance(reply, httpx.Response) and not replies.is_stream(reply):
            raise replies.error_of(reply)
        return self._retries.pause_after(Setback(replies.unreachable("The stream closed before its final event")))

    @abstractmethod
    def _next_request(self) -> Request: ...

    @abstractmethod
    def _read(self, frame: ServerSentEvent) -> T:
        """Returns the event, and moves the place past it."""


class Following(Reading[Event]):
    """A place in an invocation's events."""

    def __init__(self, peer: Peer, id: str, after: int = 0, post: Request | None = None) -> None:
        super().__init__(peer, id)
        self._after = after
        self._post = post

    def opens(self, response: httpx.Response) -> bool:
        self.ended = response.status_code == 204 and not self._post
        if is_open := super().opens(response):
            self._post = None  # it is stored, and another POST would stream from the start
        return is_open

    def _next_request(self) -> Request:
        return self._post or requests.events(self.id, self._after)

    def _read(self, frame: ServerSentEvent) -> Event:
        event = Event(int(frame.id), frame.event, json.loads(frame.data))
        self._after, self.ended = event.id, event.type in FINAL_EVENTS
        return event

"""The calls about sessions, their open questions and memories, and what those return."""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from urllib.parse import quote

from httpx_sse import ServerSentEvent

from agentkit.client import replies, requests
from agentkit.client.calls import Call, Paging, Plan
from agentkit.client.following import Reading
from agentkit.client.requests import Request
from agentkit.client.retries import Peer

_SESSIONS = "/api/sessions"
_INTERRUPTS = "/api/interrupts"
_MEMORIES = "/api/memories"


@dataclass(frozen=True, slots=True)
class Interrupt:
    """A question that waits for its answer."""

    id: str
    value: Any
    session_id: str | None = None
    invocation_id: str | None = None
    agent: str | None = None
    approver: str | None = None  # operator, if nobody else may answer
    created_at: datetime | None = None
    owner: str | None = None  # with all_owners


@dataclass(frozen=True, slots=True)
class SessionInfo:
    session_id: str
    title: str | None
    created_at: datetime
    updated_at: datetime
    active_invocation_id: str | None
    interrupts: int
    owner: str | None = None  # with all_owners


@dataclass(frozen=True, slots=True)
class Session:
    """A session with one page of its messages, oldest first."""

    session_id: str
    title: str | None
    created_at: datetime
    updated_at: datetime
    active_invocation_id: str | None
    interrupts: list[Interrupt]
    messages: list[dict[str, Any]]
    next_cursor: str | None  # to older messages
    event_cursor: str | None  # from where to follow its events


@dataclass(frozen=True, slots=True)
class SessionEvent:
    id: str  # a cursor
    type: str
    data: dict[str, Any]
    invocation_id: str


@dataclass(frozen=True, slots=True)
class Memory:
    id: str
    actor: str
    content: str
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True, slots=True)
class _SessionPage:
    sessions: list[SessionInfo]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class _InterruptPage:
    interrupts: list[Interrupt]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class _MemoryPage:
    memories: list[Memory]
    next_cursor: str | None


def sessions(peer: Peer, limit: int | None, all_owners: bool) -> Paging[SessionInfo]:
    return Paging(peer, _SESSIONS, _SessionPage, limit, all_owners=all_owners or None)


def interrupts(peer: Peer, session_id: str | None, limit: int | None, all_owners: bool) -> Paging[Interrupt]:
    return Paging(peer, _INTERRUPTS, _InterruptPage, limit, session_id=session_id, all_owners=all_owners or None)


def memories(peer: Peer, actor: str | None, limit: int | None) -> Paging[Memory]:
    return Paging(peer, _MEMORIES, _MemoryPage, limit, actor=actor)


class Conversing(Call):
    """Calls about one session or one memory. They are about no invocation, so the id is empty."""

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer, "")

    def get_session(self, session_id: str, limit: int | None, cursor: str | None) -> Plan[Session]:
        params = requests.query(limit=limit, cursor=cursor)
        request = Request("GET", _segment(session_id, "session_id"), params, root=_SESSIONS)
        return replies.read((yield from self._send(request)), Session)

    def delete_session(self, session_id: str) -> Plan[None]:
        return self.delete(Request("DELETE", _segment(session_id, "session_id"), root=_SESSIONS))

    def delete_memory(self, id: str, actor: str | None) -> Plan[None]:
        return self.delete(Request("DELETE", _segment(id, "id"), requests.query(actor=actor), root=_MEMORIES))


class FollowingSession(Reading[SessionEvent]):
    """A place in a session's events, which have no end."""

    def __init__(self, peer: Peer, session_id: str, after: str | None) -> None:
        super().__init__(peer, "")
        self._request = Request("GET", f"{_segment(session_id, 'session_id')}/events", root=_SESSIONS)
        self._after = after

    def _next_request(self) -> Request:
        return replace(self._request, params=requests.query(after=self._after))

    def _read(self, frame: ServerSentEvent) -> SessionEvent:
        data = json.loads(frame.data)
        event = SessionEvent(frame.id, frame.event, data, data["invocation_id"])
        self._after = event.id
        return event


def _segment(text: str, what: str) -> str:
    """Dots are encoded too, or the ids `.` and `..` would lead to other routes."""
    if not (isinstance(text, str) and text):
        raise requests.invalid(f"{what} must be text, and not empty: {text!r:.80}")
    return "/" + quote(requests.encodable(text, what), safe="").replace(".", "%2E")

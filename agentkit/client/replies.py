"""Reads what came back: an invocation, an event, a refusal, or a setback that is worth another try."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar, cast

import httpx

from agentkit.errors import CallError
from agentkit.store.records import Status

T = TypeVar("T")

# The other transport errors, such as a header that cannot be sent, would only happen again.
CUTS = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)
Reply = httpx.Response | httpx.TransportError

_PASSING_STATUSES = (429, 502, 503, 504)


@dataclass(frozen=True, slots=True)
class Invocation:
    """An invocation as the server last described it. `submit` fills in only `id` and `status`."""

    id: str
    status: Status
    session_id: str | None = None
    attempt: int = 0
    metadata: dict[str, str] = field(default_factory=dict)
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    output: Any = None
    error: dict[str, Any] | None = None
    input: Any = None
    attempts: list[dict[str, Any]] | None = None
    parent_id: str | None = None
    retry_of: str | None = None
    waiting_for: list[dict[str, Any]] = field(default_factory=list)
    agent: str | None = None
    owner: str | None = None  # in a listing with all_owners


@dataclass(frozen=True, slots=True)
class Event:
    id: int
    type: str
    data: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Page:
    invocations: list[Invocation]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class StoredSignal:
    id: str


@dataclass(frozen=True, slots=True)
class AgentInfo:
    name: str | None  # None for the application's own handlers
    max_active: int | None
    max_active_per_owner: int | None
    workers: int


@dataclass(frozen=True, slots=True)
class AgentList:
    agents: list[AgentInfo]


@dataclass(frozen=True, slots=True)
class Schedule:
    name: str
    cron: str
    timezone: str
    input: Any
    agent: str | None
    session_id: str | None
    in_code: bool
    next_at: datetime | None
    last_invocation_id: str | None
    created_at: datetime


@dataclass(frozen=True, slots=True)
class SchedulePage:
    schedules: list[Schedule]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class Setback:
    """A try that may go better next time."""

    error: CallError
    retry_after: float = 0
    connected: bool = True


def as_invocation(document: Any) -> Invocation:
    invocation: Invocation = _validator(Invocation)(document)
    return invocation


@cache
def _validator(shape: type) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter  # as slow to import as all the rest of the client

    # `json` does the parsing, because pydantic's parser refuses lone surrogates.
    return TypeAdapter(shape).validate_python


def read(response: httpx.Response, shape: type[T]) -> T:
    if response.is_success:
        with suppress(ValueError):
            return cast(T, _validator(cast(type, shape))(response.json()))
    raise error_of(response)


def is_stream(response: httpx.Response) -> bool:
    return response.status_code == 200 and "text/event-stream" in response.headers.get("content-type", "")


def setback_of(reply: Reply) -> Setback | None:
    if isinstance(reply, httpx.TransportError):
        error = unreachable(str(reply) or type(reply).__name__)
        error.__cause__ = reply
        return Setback(error, connected=not isinstance(reply, httpx.ConnectError | httpx.ConnectTimeout))
    if reply.status_code not in _PASSING_STATUSES or reply.headers.get("x-should-retry") == "false":
        return None
    error = error_of(reply)
    # A gateway may drop the header, but a reply that holds the failed invocation is final all the same.
    return None if error.invocation else Setback(error, _retry_after(reply))


def unreachable(reason: str) -> CallError:
    return CallError("UNREACHABLE", f"{reason.rstrip('.')}.", 503)


def error_of(response: httpx.Response) -> CallError:
    try:
        document = response.json()
        error = CallError(document["error"]["code"], document["error"]["message"], response.status_code)
    except (ValueError, LookupError, TypeError):
        return _foreign(response)
    with suppress(ValueError):
        error.invocation = as_invocation(document)
    return error


def failure_of(invocation: Invocation) -> CallError:
    """The error of an invocation that was read with GET, which does not tell the status that a handler chose."""
    stored = invocation.error or {"code": "CANCELLED", "message": "The invocation was cancelled."}
    error = CallError(stored["code"], stored["message"], {"CANCELLED": 409, "TIMEOUT": 504}.get(stored["code"], 500))
    error.invocation = invocation
    return error


def _foreign(response: httpx.Response) -> CallError:
    """A reply from a gateway, a login page or another program."""
    message = f"The reply, {response.status_code} {response.reason_phrase}, is not an AgentKit server's."
    if response.has_redirect_location:
        message += f" It redirects to {response.headers['location'].partition('?')[0]!r:.200}."
    if response.status_code not in _PASSING_STATUSES:
        message += " Check the URL and the credentials."
    return CallError("BAD_REPLY", message, response.status_code if response.is_error else 502)


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("retry-after", "0")
    with suppress(ValueError):
        return max(0, float(text))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return 0

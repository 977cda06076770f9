"""Turns a caller's arguments into what is sent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict
from uuid import UUID, uuid4

import httpx

from agentkit.errors import CallError
from agentkit.store.records import OnBusy

DEFAULT_URL = "http://127.0.0.1:8000"
PATH = "/api/invocations"

SILENCE_SECONDS = 45.0  # three of the server's keep-alives
_CONNECT_SECONDS = 5.0

Id = str | UUID
Auth = httpx.Auth | tuple[str, str]


class Options(TypedDict, total=False):
    """What `invoke`, `stream` and `submit` take besides the input."""

    id: Id | None
    session_id: str | None
    on_busy: OnBusy
    timeout: float | None
    priority: int
    metadata: Mapping[str, str] | None


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str = ""
    params: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    patience: float | None = None  # how many seconds to wait for the server, if not SILENCE_SECONDS

    def arguments(self) -> dict[str, Any]:
        """For httpx's `request` and `stream`."""
        patience = self.patience or SILENCE_SECONDS
        return {
            "method": self.method,
            "url": PATH + self.path,
            "params": self.params,
            "headers": self.headers,
            "content": self.body,
            "timeout": httpx.Timeout(patience, connect=min(patience, _CONNECT_SECONDS)),
        }


def connection(url: str, token: str | None, auth: Auth | None, headers: Mapping[str, str] | None) -> dict[str, Any]:
    """The arguments of httpx's client."""
    sent = httpx.Headers(headers)
    if token := (token or "").strip():
        if auth is not None:
            raise ValueError("give a token or an auth, not both")
        if not (token.isascii() and token.isprintable()):  # httpx would say so too, but quote the token
            raise ValueError("the token has a character that an HTTP header cannot hold")
        sent["Authorization"] = f"Bearer {token}"
    # A waiting call holds a connection, so any cap would make later calls, a cancel too, wait for earlier ones.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    return {"base_url": _base_url(url), "auth": auth, "headers": sent, "limits": limits}


def _base_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip().rstrip("/").removesuffix(PATH))
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or (url.port or 0) > 65535:
        raise ValueError(f"the URL must be http:// or https:// and an address, with no query, like {DEFAULT_URL}")
    return url


def canonical(id: Id) -> str:
    try:
        return str(UUID(str(id).strip()))
    except ValueError:
        raise _invalid(f"id must be a UUID, not {id!r:.80}.") from None


def id_of(options: Options) -> str:
    given = options.get("id")
    return str(uuid4()) if given is None else canonical(given)


def post(id: str, input: Any, options: Options, **mode: bool) -> Request:
    """Encodes the input once, so that every retry sends the same bytes whatever the caller does to it meanwhile."""
    from agentkit.store import values  # it loads pydantic, which is as slow to import as all the rest of the client

    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    fields = {name: value for name, value in options.items() if value is not None}
    if metadata := options.get("metadata"):
        fields["metadata"] = dict(metadata)
    try:
        # The input is encoded by itself, because the limit on nesting counts from the input, not from the body.
        rest, text = values.encode({**fields, **mode, "id": id}, "An option"), values.encode(input, "input")
    except values.InvalidValue as error:
        raise _invalid(str(error)) from error
    body = f'{rest[:-1]}, "input": {text}}}'.encode()
    return Request("POST", headers={"Content-Type": "application/json"}, body=body)


def events(id: str, after: int) -> Request:
    # Only the header makes the server say 204 past the end, which tells a finished stream from a cut one.
    return Request("GET", f"/{id}/events", {"after": after}, {"Last-Event-ID": str(after)})


def including(parts: str | Iterable[str]) -> dict[str, str]:
    joined = parts if isinstance(parts, str) else ",".join(parts)
    return {"include": joined} if joined else {}


def _invalid(message: str) -> CallError:
    return CallError("INVALID_REQUEST", message, 422)

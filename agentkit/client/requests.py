"""Turns a caller's arguments into what is sent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypedDict
from urllib.parse import quote
from uuid import UUID, uuid4

import httpx

from agentkit.config.owners import OWNER_HEADER, owner_to_header
from agentkit.errors import CallError
from agentkit.store.records import OnBusy
from agentkit.telemetry import spans

DEFAULT_URL = "http://127.0.0.1:8000"
PATH = "/api/invocations"
AGENTS = "/api/agents"
SCHEDULES = "/api/schedules"

SILENCE_SECONDS = 45.0  # three of the server's keep-alives
_CONNECT_SECONDS = 5.0

Id = str | UUID
Auth = httpx.Auth | tuple[str, str]


class RetryOptions(TypedDict, total=False):
    """The options that a retry does not get from the old invocation."""

    on_busy: OnBusy
    timeout: float | None
    priority: int
    run_at: datetime | str | None
    webhook: str | None


class Options(RetryOptions, total=False):
    """What `invoke`, `stream` and `submit` take besides the input."""

    id: Id | None
    session_id: str | None
    metadata: Mapping[str, str] | None
    agent: str | None


class ScheduleOptions(TypedDict, total=False):
    timezone: str
    input: Any
    agent: str | None
    session_id: str | None


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str = ""
    params: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    patience: float | None = None  # how many seconds to wait for the server, if not SILENCE_SECONDS
    root: str = PATH

    def arguments(self) -> dict[str, Any]:
        """For httpx's `request` and `stream`."""
        patience = self.patience or SILENCE_SECONDS
        return {
            "method": self.method,
            "url": self.root + self.path,
            "params": self.params,
            "headers": self.headers,
            "content": self.body,
            "timeout": httpx.Timeout(patience, connect=min(patience, _CONNECT_SECONDS)),
        }


def connection(
    url: str, token: str | None, auth: Auth | None, headers: Mapping[str, str] | None, owner: str | None
) -> dict[str, Any]:
    """The arguments of httpx's client."""
    sent = httpx.Headers(headers)
    if token := (token or "").strip():
        if auth is not None:
            raise ValueError("give a token or an auth, not both")
        if not (token.isascii() and token.isprintable()):  # httpx would say so too, but quote the token
            raise ValueError("the token has a character that an HTTP header cannot hold")
        sent["Authorization"] = f"Bearer {token}"
    if owner is not None:
        sent[OWNER_HEADER] = owner_to_header(owner)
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


def canonical(id: Id, what: str = "id") -> str:
    try:
        return str(UUID(str(id).strip()))
    except ValueError:
        raise invalid(f"{what} must be a UUID, not {id!r:.80}.") from None


def given_or_new(id: Id | None, what: str = "id") -> str:
    return str(uuid4()) if id is None else canonical(id, what)


def id_of(options: Options) -> str:
    return given_or_new(options.get("id"))


def post(id: str, input: Any, options: Options, **mode: bool) -> Request:
    fields = _given(options, Options.__optional_keys__)
    if metadata := options.get("metadata"):
        fields["metadata"] = dict(metadata)
    return _posting("", {**fields, **mode, "id": id}, input=input)


def retry(id: str, old_id: Id, options: RetryOptions, background: bool) -> Request:
    fields = _given(options, RetryOptions.__optional_keys__)
    return _posting("", {**fields, "background": background, "id": id, "retry_of": canonical(old_id)})


def signal(id: str, signal_id: str, name: str, value: Any) -> Request:
    return _posting(f"/{id}/signals", {"id": signal_id, "name": name}, value=value)


def put_schedule(name: str, cron: str, options: ScheduleOptions) -> Request:
    fields = {"cron": cron, **_given(options, ScheduleOptions.__optional_keys__)}
    fields.pop("input", None)
    posting = _posting(schedule("PUT", name).path, fields, input=options.get("input", []))
    return replace(posting, method="PUT", root=SCHEDULES)


def schedule(method: str, name: str) -> Request:
    if (
        not name.strip(".") or "/" in name or not name.isprintable()
    ):  # the URL would lead elsewhere, or could not be encoded
        raise invalid(f"A schedule's name must be printable, without a slash, and not only dots: {name!r:.80}")
    return Request(method, f"/{quote(name, safe='')}", root=SCHEDULES)


def events(id: str, after: int) -> Request:
    # Only the header makes the server say 204 past the end, which tells a finished stream from a cut one.
    return Request("GET", f"/{id}/events", {"after": after}, {"Last-Event-ID": str(after)})


def including(parts: str | Iterable[str]) -> dict[str, str]:
    joined = parts if isinstance(parts, str) else ",".join(parts)
    return {"include": joined} if joined else {}


def query(**params: object) -> dict[str, Any]:
    """The parameters that are not None."""
    given = {name: value for name, value in params.items() if value is not None}
    return {name: encodable(value, name) if isinstance(value, str) else value for name, value in given.items()}


def encodable(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise invalid(f"{what} has a lone surrogate, which a URL cannot hold.") from None
    return text


def _given(options: Mapping[str, Any], known: frozenset[str]) -> dict[str, Any]:
    if unknown := options.keys() - known:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {name: value for name, value in options.items() if value is not None}


def _posting(path: str, fields: dict[str, Any], **payloads: Any) -> Request:
    """Encodes the body once, so that every try sends the same bytes whatever the caller does to a value meanwhile."""
    from agentkit.store import values  # it loads pydantic, which is as slow to import as all the rest of the client

    try:
        opening = values.encode(fields, "An option")[:-1]
        # A payload is encoded by itself, because the limit on nesting counts from the payload, not from the body.
        rest = "".join(f', "{name}": {values.encode(value, name)}' for name, value in payloads.items())
    except values.InvalidValue as error:
        raise invalid(str(error)) from error
    headers = {"Content-Type": "application/json", **(spans.current_context() or {})}
    return Request("POST", path, headers=headers, body=f"{opening}{rest}}}".encode())


def invalid(message: str) -> CallError:
    return CallError("INVALID_REQUEST", message, 422)

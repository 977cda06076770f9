"""Who may call, and as which owner. The application decides on each request, so any ASGI server will do."""

import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from litestar import Request, WebSocket
from litestar.config.cors import CORSConfig
from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send
from litestar.utils import is_async_callable
from pydantic import SecretStr

from agentkit.api.peers import address_of, in_process, is_loopback, peer_of
from agentkit.config.owners import MAX_OWNER_BYTES, OWNER_HEADER, is_owner, owner_from_header
from agentkit.databricks.request_auth import UserCredential
from agentkit.errors import AgentError, SetupError
from agentkit.settings import Settings


@dataclass(frozen=True, slots=True)
class Caller:
    """What `authenticate` may return in place of the owner alone. An operator may act for any owner."""

    owner: str
    operator: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.operator, bool):  # a claim such as "false" must not count as true
            raise TypeError(f"a Caller's operator must be True or False, not {type(self.operator).__name__}")


Authenticate = Callable[[Request[Any, Any, Any]], Awaitable[str | Caller]]
"""Returns an owner or a `Caller`, or raises `AgentError`. On a WebSocket route it is given the `WebSocket`."""

OPEN = "agentkit_open"
"""A route with `opt={OPEN: True}` is served to anyone, and has no owner."""

_ANONYMOUS = Caller("")
_CALLER = "agentkit.caller"
_CREDENTIAL = "agentkit.credential"
_OWNER_HEADER = OWNER_HEADER.lower().encode()
_HEADERS = frozenset({b"host", b"origin", b"authorization", b"x-forwarded-for", b"x-forwarded-user", _OWNER_HEADER})
_LOOPBACK_HOST = r"(?:(?:[a-z0-9-]+\.)*localhost\.?|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?"
_WHO_IS_AN_OPERATOR = "An operator has the operator_token as its bearer, or is made one by authenticate=."
_OPTIONS = (
    "To serve other callers, set api_token (AGENTKIT_API_TOKEN), trust_proxy or authenticate=; "
    "allowed_origins admits a web page, and no_auth admits everyone."
)

_Headers = dict[bytes, bytes]


def access_middleware(
    settings: Settings, authenticate: Authenticate | None, *, needs_credential: bool
) -> Callable[..., ASGIApp]:
    """The middleware that refuses a caller by raising `AgentError`, or records its owner for `owner_of`."""
    rules = _Rules(settings, authenticate, needs_credential)
    if authenticate is not None and not is_async_callable(authenticate):
        raise SetupError("authenticate= must be an async function of the request.")
    return partial(_guard, rules=rules)


def owner_of(scope: Scope) -> str:
    """The owner that the caller of this request acts as."""
    return cast("dict[str, Caller]", scope)[_CALLER].owner


def is_operator(scope: Scope) -> bool:
    """Whether the caller of this request is an operator. On an `OPEN` route nobody is."""
    return cast("dict[str, Caller]", scope).get(_CALLER, _ANONYMOUS).operator


def require_operator(scope: Scope, action: str) -> None:
    if not is_operator(scope):
        raise _forbidden(f"Only an operator may {action}. {_WHO_IS_AN_OPERATOR}")


def listed_owner(scope: Scope, all_owners: bool) -> str | None:
    """The owner whose things a listing shows, or None for everybody's."""
    if not all_owners:
        return owner_of(scope)
    require_operator(scope, "list with all_owners")
    return None


def credential_of(scope: Scope) -> UserCredential | None:
    """The caller's access token, for one invocation, if user authorization is on and it acts for itself."""
    secret = cast("dict[str, SecretStr]", scope).get(_CREDENTIAL)
    return None if secret is None else UserCredential(secret.get_secret_value())


def cors_config(settings: Settings, authenticate: Authenticate | None = None) -> CORSConfig | None:
    """Admit `allowed_origins` and, while nothing else is configured, pages served from this machine."""
    local = _is_local_only(settings, authenticate)
    if not local and not settings.allowed_origins:
        return None
    return CORSConfig(
        allow_origins=list(settings.allowed_origins),
        allow_origin_regex=f"https?://{_LOOPBACK_HOST}" if local else None,
        expose_headers=[
            "Location",
            "Retry-After",
            "X-Should-Retry",
            *(["Mcp-Session-Id"] if "mcp" in settings.protocols else []),
        ],
    )


def _guard(app: ASGIApp, rules: "_Rules") -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["route_handler"].opt.get(OPEN):
            await rules.admit(scope, receive, send)
        await app(scope, receive, send)

    return guarded


class _Rules:
    def __init__(self, settings: Settings, authenticate: Authenticate | None, needs_credential: bool) -> None:
        self._needs_credential = needs_credential
        self._authenticate = authenticate
        self._api_secret = _bytes_of(settings.api_token)
        self._operator_secret = _bytes_of(settings.operator_token)
        self._on_apps = settings.on_databricks_apps
        self._proxies = settings.trust_proxy
        self._local_only = _is_local_only(settings, authenticate)
        self._cors = cors_config(settings, authenticate)

    async def admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Record the caller and its credential in the scope, or raise."""
        headers = _read_headers(scope)
        if self._operator_secret is not None and _has_bearer(headers, self._operator_secret):
            user = self._user_behind_token(scope, receive, headers)
            caller = Caller(user or "", operator=True)
        else:
            caller = await self._identify(scope, receive, send, headers)
            user = caller.owner
        if _OWNER_HEADER in headers:
            caller = _acting_for(scope, caller)
        cast("dict[str, Caller]", scope)[_CALLER] = caller
        # A credential is that of the user who calls, so it is never lent to another owner's invocation.
        if self._needs_credential and caller.owner == user:
            cast("dict[str, SecretStr]", scope)[_CREDENTIAL] = self._credential(scope, receive, headers)

    async def _identify(self, scope: Scope, receive: Receive, send: Send, headers: _Headers) -> Caller:
        if self._local_only:
            self._require_local(scope, _peer(scope, receive, headers), headers)
            return _ANONYMOUS
        if self._api_secret is not None and not _has_bearer(headers, self._api_secret):
            raise _unauthenticated("Send this server's api_token in the header Authorization: Bearer <token>.")
        if self._authenticate is not None:
            return await _authenticated(self._authenticate, scope, receive, send)
        if self._is_forwarded(scope, receive, headers):
            return Caller(_forwarded_user(scope))
        if self._proxies and self._api_secret is None:
            raise _forbidden("This server answers only through the proxies listed in trust_proxy.")
        return _ANONYMOUS

    def _user_behind_token(self, scope: Scope, receive: Receive, headers: _Headers) -> str | None:
        """The operator's token names nobody, but a trusted proxy may."""
        if (
            self._authenticate is None
            and b"x-forwarded-user" in headers
            and self._is_forwarded(scope, receive, headers)
        ):
            return _forwarded_user(scope)
        return None

    def _is_forwarded(self, scope: Scope, receive: Receive, headers: _Headers) -> bool:
        return self._on_apps or (bool(self._proxies) and self._is_proxy(scope, receive, headers))

    def _credential(self, scope: Scope, receive: Receive, headers: _Headers) -> SecretStr:
        """Return the access token that a trusted proxy has forwarded, or raise."""
        if not (self._on_apps or self._is_proxy(scope, receive, headers)):
            raise _unauthenticated(
                "This agent acts as its user, and takes X-Forwarded-Access-Token only from the proxies in trust_proxy."
            )
        given = _only_header(scope, b"x-forwarded-access-token")
        if not re.fullmatch(rb"[!-~]+", given):
            raise _unauthenticated(
                "This agent acts as its user, so the proxy must send exactly one X-Forwarded-Access-Token, with the "
                "token alone. On Databricks Apps, turn on user authorization for the app."
            )
        return SecretStr(given.decode())

    def _require_local(self, scope: Scope, peer: str, headers: _Headers) -> None:
        # A web page reaches loopback too: from its own origin, or by pointing its own host name at 127.0.0.1.
        if not (is_loopback(peer) and _is_loopback_host(headers.get(b"host", b""))) and not in_process(scope, peer):
            raise _forbidden(f"This server answers only callers on its own machine, at localhost. {_OPTIONS}")
        origin = headers.get(b"origin")
        if origin is not None and not (self._cors and self._cors.is_origin_allowed(origin.decode("latin-1"))):
            raise _forbidden(f"This server does not answer pages from that Origin. {_OPTIONS}")

    def _is_proxy(self, scope: Scope, receive: Receive, headers: _Headers) -> bool:
        peer = _peer(scope, receive, headers)
        address = address_of(peer)
        return (address is not None and any(address in proxy for proxy in self._proxies)) or in_process(scope, peer)


def _is_local_only(settings: Settings, authenticate: Authenticate | None) -> bool:
    return not (
        settings.api_token or settings.trust_proxy or settings.on_databricks_apps or settings.no_auth or authenticate
    )


def _read_headers(scope: Scope) -> _Headers:
    """The headers that matter here. A repeated one is joined with commas, which no check below accepts."""
    headers: _Headers = {}
    for name, value in scope["headers"]:
        if name in _HEADERS:
            headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


def _peer(scope: Scope, receive: Receive, headers: _Headers) -> str:
    return peer_of(scope, receive, headers.get(b"x-forwarded-for"))


def _bytes_of(secret: SecretStr | None) -> bytes | None:
    return secret.get_secret_value().encode() if secret else None


def _has_bearer(headers: _Headers, secret: bytes) -> bool:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), secret)


def _only_header(scope: Scope, wanted: bytes) -> bytes:
    """Empty if the header is missing or repeated."""
    values = [value for name, value in scope["headers"] if name == wanted]
    return values[0].strip() if len(values) == 1 else b""


def _forwarded_user(scope: Scope) -> str:
    user = _only_header(scope, b"x-forwarded-user").decode(errors="surrogateescape")
    if not user or not is_owner(user):
        raise _unauthenticated(
            f"The proxy must send exactly one X-Forwarded-User, of 1 to {MAX_OWNER_BYTES} bytes of UTF-8."
        )
    return user


async def _authenticated(authenticate: Authenticate, scope: Scope, receive: Receive, send: Send) -> Caller:
    connection: Any = Request if scope["type"] == ScopeType.HTTP else WebSocket
    found = await authenticate(connection(scope, receive, send))
    caller = found if isinstance(found, Caller) else Caller(found)
    if not is_owner(caller.owner):
        raise ValueError(
            f"authenticate= must return text of at most {MAX_OWNER_BYTES} UTF-8 bytes without NUL, or a Caller with "
            "such an owner, or raise AgentError"
        )
    return caller


def _acting_for(scope: Scope, caller: Caller) -> Caller:
    """The caller of a request that has the owner's header."""
    if not caller.operator:
        raise _forbidden(f"Only an operator may send {OWNER_HEADER}. {_WHO_IS_AN_OPERATOR}")
    named = [owner_from_header(value.strip()) for name, value in scope["headers"] if name == _OWNER_HEADER]
    if len(named) > 1 or named[0] is None:
        message = f"Send one {OWNER_HEADER}, with at most {MAX_OWNER_BYTES} bytes of percent-encoded UTF-8 and no NUL."
        raise AgentError("INVALID_REQUEST", message, 422)
    return Caller(named[0], operator=True)


_is_loopback_host = re.compile(_LOOPBACK_HOST.encode(), re.IGNORECASE).fullmatch


def _forbidden(message: str) -> AgentError:
    return AgentError("FORBIDDEN", message, 403)


def _unauthenticated(message: str) -> AgentError:
    return AgentError("UNAUTHENTICATED", message, 401)

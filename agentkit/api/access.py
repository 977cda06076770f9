"""Who may call, and as which owner. The application decides on each request, so any ASGI server will do."""

import hmac
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, cast

from litestar import Request, WebSocket
from litestar.config.cors import CORSConfig
from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send
from litestar.utils import is_async_callable
from pydantic import SecretStr

from agentkit.databricks.request_auth import UserCredential
from agentkit.errors import AgentError, SetupError
from agentkit.settings import Settings

Authenticate = Callable[[Request[Any, Any, Any]], Awaitable[str]]
"""Returns the caller's owner or raises `AgentError`. On a WebSocket route it is given the `WebSocket`."""

OPEN = "agentkit_open"
"""A route with `opt={OPEN: True}` is served to anyone, and has no owner."""

MAX_OWNER_BYTES = 512

_OWNER = "agentkit.owner"
_CREDENTIAL = "agentkit.credential"
_HEADERS = frozenset({b"host", b"origin", b"authorization", b"x-forwarded-for"})
_LOOPBACK_HOST = r"(?:(?:[a-z0-9-]+\.)*localhost\.?|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?"
_LITESTAR_TEST_CLIENT = "testclient"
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
    return cast("dict[str, str]", scope)[_OWNER]


def credential_of(scope: Scope) -> UserCredential | None:
    """The caller's access token, for one invocation, if user authorization is on."""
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
        expose_headers=["Location", "Retry-After", "X-Should-Retry"],
    )


def _guard(app: ASGIApp, rules: "_Rules") -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["route_handler"].opt.get(OPEN):
            cast("dict[str, str]", scope)[_OWNER] = await rules.admit(scope, receive, send)
            if rules.needs_credential:
                cast("dict[str, SecretStr]", scope)[_CREDENTIAL] = rules.credential(scope, receive)
        await app(scope, receive, send)

    return guarded


class _Rules:
    def __init__(self, settings: Settings, authenticate: Authenticate | None, needs_credential: bool) -> None:
        self.needs_credential = needs_credential
        self._authenticate = authenticate
        self._api_secret = settings.api_token.get_secret_value().encode() if settings.api_token else None
        self._on_apps = settings.on_databricks_apps
        self._proxies = settings.trust_proxy
        self._local_only = _is_local_only(settings, authenticate)
        self._cors = cors_config(settings, authenticate)

    async def admit(self, scope: Scope, receive: Receive, send: Send) -> str:
        """Return the caller's owner, or raise."""
        headers = _read_headers(scope)
        if self._local_only:
            self._require_local(scope, _peer(scope, receive, headers), headers)
            return ""
        if self._api_secret is not None:
            _require_secret(headers, self._api_secret)
        if self._authenticate is not None:
            return await _authenticated_owner(self._authenticate, scope, receive, send)
        if self._on_apps or (self._proxies and self._is_proxy(scope, receive, headers)):
            return _forwarded_user(scope)
        if self._proxies and self._api_secret is None:
            raise _forbidden("This server answers only through the proxies listed in trust_proxy.")
        return ""

    def credential(self, scope: Scope, receive: Receive) -> SecretStr:
        """Return the access token that a trusted proxy has forwarded, or raise."""
        if not (self._on_apps or self._is_proxy(scope, receive, _read_headers(scope))):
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
        if not (_is_loopback(peer) and _is_loopback_host(headers.get(b"host", b""))) and not _in_process(scope, peer):
            raise _forbidden(f"This server answers only callers on its own machine, at localhost. {_OPTIONS}")
        origin = headers.get(b"origin")
        if origin is not None and not (self._cors and self._cors.is_origin_allowed(origin.decode("latin-1"))):
            raise _forbidden(f"This server does not answer pages from that Origin. {_OPTIONS}")

    def _is_proxy(self, scope: Scope, receive: Receive, headers: _Headers) -> bool:
        peer = _peer(scope, receive, headers)
        address = _address(peer)
        return (address is not None and any(address in proxy for proxy in self._proxies)) or _in_process(scope, peer)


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


def _require_secret(headers: _Headers, secret: bytes) -> None:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), secret):
        raise _unauthenticated("Send this server's api_token in the header Authorization: Bearer <token>.")


def _only_header(scope: Scope, wanted: bytes) -> bytes:
    """Empty if the header is missing or repeated."""
    values = [value for name, value in scope["headers"] if name == wanted]
    return values[0].strip() if len(values) == 1 else b""


def _forwarded_user(scope: Scope) -> str:
    user = _only_header(scope, b"x-forwarded-user").decode(errors="surrogateescape")
    if not user or not _is_owner(user):
        raise _unauthenticated(
            f"The proxy must send exactly one X-Forwarded-User, of 1 to {MAX_OWNER_BYTES} bytes of UTF-8."
        )
    return user


async def _authenticated_owner(authenticate: Authenticate, scope: Scope, receive: Receive, send: Send) -> str:
    connection: Any = Request if scope["type"] == ScopeType.HTTP else WebSocket
    owner = await authenticate(connection(scope, receive, send))
    if not _is_owner(owner):
        raise ValueError(
            f"authenticate= must return text of at most {MAX_OWNER_BYTES} UTF-8 bytes without NUL, or raise AgentError"
        )
    return owner


def _is_owner(value: object) -> bool:
    try:
        return isinstance(value, str) and "\0" not in value and len(value.encode()) <= MAX_OWNER_BYTES
    except UnicodeEncodeError:
        return False


def _peer(scope: Scope, receive: Receive, headers: _Headers) -> str:
    """The address at the other end of the socket, or "" if that cannot be known."""
    client = scope.get("client")
    forwarded = headers.get(b"x-forwarded-for")
    if client and forwarded and client[0].encode("latin-1", "replace") in forwarded:
        # Plain uvicorn may have copied the client from that header, which the caller wrote. The scope keeps no
        # trace of the real one, but uvicorn's `receive` is a method of the object that holds the socket.
        transport = getattr(getattr(receive, "__self__", None), "transport", None)
        if transport is None:
            return ""
        client = transport.get_extra_info("peername")
    if client:
        return client[0]
    server = scope.get("server")
    return "::1" if server and server[1] is None else ""  # a Unix socket is as local as loopback


def _in_process(scope: Scope, peer: str) -> bool:
    """Whether a test client built this scope: it names its base URL as the server, where a socket has an address."""
    if peer == _LITESTAR_TEST_CLIENT:
        return True
    server = scope.get("server")
    if peer != "127.0.0.1" or not server:
        return False
    address = _address(server[0])
    return address is None or not (address.is_loopback or address.is_unspecified)


@lru_cache(maxsize=1024)
def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=1024)
def _is_loopback(peer: str) -> bool:
    address = _address(peer)
    return address is not None and address.is_loopback


_is_loopback_host = re.compile(_LOOPBACK_HOST.encode(), re.IGNORECASE).fullmatch


def _forbidden(message: str) -> AgentError:
    return AgentError("FORBIDDEN", message, 403)


def _unauthenticated(message: str) -> AgentError:
    return AgentError("UNAUTHENTICATED", message, 401)

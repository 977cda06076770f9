"""Lets any session id stand in a path. Litestar routes by the decoded path, where a slash in an id would divide it."""

import re
from collections.abc import Container
from urllib.parse import unquote

from litestar.types import ASGIApp, Receive, Scope, Send

from agentkit.service.conversations import no_such_session

SESSIONS = "/api/sessions"
_WITH_ID = re.compile(rf"(.*?){SESSIONS}/([^/]+)(/events)?/?")


def keeping_ids_encoded(app: ASGIApp, prefix: str, routes: Container[tuple[str, str]]) -> ASGIApp:
    """`routes` are the built-in ones, each as its method and what follows the id. Others get the path as usual.

    `prefix` is the application's own path.
    """

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if SESSIONS in scope["path"] and (found := _WITH_ID.fullmatch(_raw_path(scope))):
            start, id, end = found.groups("")
            is_ours = unquote(start).removeprefix(scope.get("root_path", "")) == prefix.rstrip("/")
            if is_ours and (scope.get("method"), end) in routes:
                scope["path"] = f"{unquote(start)}{SESSIONS}/{id}{end}"
        await app(scope, receive, send)

    return route


def decoded_id(encoded: str) -> str:
    """What no request could have given as a session_id names no session."""
    try:
        id = unquote(encoded, errors="strict")
    except UnicodeDecodeError:
        raise no_such_session() from None
    if "\0" in id or len(id) > 512:
        raise no_such_session()
    return id


def _raw_path(scope: Scope) -> str:
    # Test clients leave the query on it.
    return (scope.get("raw_path") or b"").partition(b"?")[0].decode(errors="replace")

"""Lets any session id stand in a path. Litestar routes by the decoded path, where a slash in an id would divide it."""

import re
from collections.abc import Callable
from urllib.parse import unquote

from litestar import Litestar
from litestar.types import Receive, Scope, Send

from agentkit.service.conversations import no_such_session


def keep_ids_encoded(app: Litestar, collection: str, is_built_in: Callable[[str, str], bool]) -> None:
    """For the routes in which an id follows the path `collection`. They must read it with `decoded_id`.

    `is_built_in` is given a method and what follows the id. A route of the program's own gets the path as usual.
    """
    inner, with_id = app.asgi_handler, re.compile(rf"(.*?){re.escape(collection)}/([^/]+)(/.+?)?/?")

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if collection in scope["path"] and (found := with_id.fullmatch(_raw_path(scope))):
            start, id, end = found.groups("")
            is_ours = unquote(start).removeprefix(scope.get("root_path", "")) == app.path.rstrip("/")
            if is_ours and is_built_in(str(scope.get("method")), end):
                scope["path"] = f"{unquote(start)}{collection}/{id}{unquote(end)}"
        await inner(scope, receive, send)

    app.asgi_handler = route


def root_of(scope: Scope) -> str:
    """The prefix that a proxy has taken off the path. It never ends with a slash, so a path can follow it."""
    return scope.get("root_path", "").rstrip("/")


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

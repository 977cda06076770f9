"""Serves the console. Its files are open to anyone and hold no data: the page asks for that as any caller would."""

from functools import cache
from pathlib import Path

from litestar import Litestar, Response, Router, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

from agentkit.api import yielding
from agentkit.api.access import OPEN
from agentkit.api.console import chat, overview, private, runs
from agentkit.api.parsing import AnyRequest

_PRIVATE_ROUTES = [private.me, chat.transcript, *overview.ROUTES, *runs.ROUTES]

_FOLDER = Path(__file__).with_name("static")
# Not `mimetypes`, which on Windows may call a script text/plain.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


def router() -> Router:
    return Router("/console", route_handlers=[_page, _file], opt={OPEN: True}, include_in_schema=False)


def register(app: Litestar) -> None:
    """Adds the routes that give way to a program's own."""
    yielding.register_where_free(app, [_bare_address, _vendored_file, *_PRIVATE_ROUTES])


@get("/", opt={OPEN: True}, include_in_schema=False)
async def _bare_address(request: AnyRequest) -> Response[bytes]:
    # An application that is mounted at /agent is also asked for without the slash after it.
    folder = _last_segment(request)
    return _redirect(f"./{folder}/console/" if folder else "console/")


@get()
async def _page(request: AnyRequest) -> Response[bytes]:
    # The page's links are relative, so that it works under any proxy's prefix, and they count from the last slash.
    return _redirect("console/") if _last_segment(request) else _reply("index.html")


@get("/{name:str}")
async def _file(name: FromPath[str]) -> Response[bytes]:
    return _reply(name)


@get("/console/vendor/{name:path}", opt={OPEN: True}, include_in_schema=False)
async def _vendored_file(name: FromPath[str]) -> Response[bytes]:
    return _reply(f"vendor{name}")


def _last_segment(request: AnyRequest) -> str:
    return request.scope["raw_path"].partition(b"?")[0].rpartition(b"/")[2].decode("latin-1")


def _redirect(location: str) -> Response[bytes]:
    return Response(b"", status_code=307, media_type="text/plain", headers={"Location": location})


def _reply(name: str) -> Response[bytes]:
    if name not in _files():
        raise NotFoundException
    return Response(_files()[name], media_type=_TYPES.get(Path(name).suffix, "text/plain"), headers=_HEADERS)


@cache
def _files() -> dict[str, bytes]:
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in _FOLDER.rglob("*") if path.is_file()}

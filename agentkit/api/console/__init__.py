"""Serves the console's static files. They hold no data: the page asks the HTTP API, as any other caller would."""

from pathlib import Path

from litestar import Response, Router, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

from agentkit.api.access import OPEN
from agentkit.api.parsing import AnyRequest

_FOLDER = Path(__file__).with_name("static")
# Not `mimetypes`, which on Windows may call a script text/plain.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


def router() -> Router:
    files = {path.name: path.read_bytes() for path in _FOLDER.iterdir() if path.suffix in _TYPES}

    def reply(name: str) -> Response[bytes]:
        if name not in files:
            raise NotFoundException
        return Response(files[name], media_type=_TYPES[Path(name).suffix], headers=_HEADERS)

    @get()
    async def page(request: AnyRequest) -> Response[bytes]:
        # The page's links are relative, so that it works under any proxy's prefix, and they count from the last slash.
        if not request.scope["raw_path"].partition(b"?")[0].endswith(b"/"):
            return Response(b"", status_code=307, media_type="text/plain", headers={"Location": "console/"})
        return reply("index.html")

    @get("/{name:str}")
    async def file(name: FromPath[str]) -> Response[bytes]:
        return reply(name)

    return Router("/console", route_handlers=[page, file], opt={OPEN: True}, include_in_schema=False)

"""One server for a whole module of tests that do not disturb each other."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from tests.support.calls import script
from tests.support.postgres import Postgres
from tests.support.servers import Server, Servers

MAX_PAYLOAD_BYTES = 1_000_000


@contextmanager
def shared_server(postgres: Postgres, directory: Path) -> Iterator[tuple[Server, str]]:
    """The test agent on a database of its own, and that database's URL."""
    url = postgres.create_database()
    with closing(Servers(directory, url)) as servers:
        yield servers(max_payload_bytes=MAX_PAYLOAD_BYTES), url
    postgres.drop_database(url)


def python(*lines: str) -> dict:
    """Input that makes these lines the handler's body."""
    return script(("python", "\n".join(lines)))


def error_of(reply: httpx.Response, status: int, code: str) -> str:
    """Checks the shape that every error reply has, and returns its message."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/json"
    document = reply.json()
    assert document["error"] == {"code": code, "message": document["detail"]}
    assert document["detail"]
    return document["detail"]

"""A receiver of webhooks on loopback, which verifies them as a user's would."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from standardwebhooks import Webhook

SECRET = "whsec_c2VjcmV0IGZvciB0aGUgdGVzdHMgb2YgQWdlbnRLaXQ="


@dataclass(frozen=True)
class Post:
    path: str
    headers: dict[str, str]
    body: Any


class Receiver(ThreadingHTTPServer):
    """A path answers with its `statuses` one by one, and then with 204. One under /slow waits for `released`."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts: list[Post] = []
        self.statuses: dict[str, list[int]] = {}
        self.released = threading.Event()

    def posts_for(self, id: str) -> list[Post]:
        return [post for post in self.posts if post.body["data"]["id"] == id]


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = Webhook(SECRET).verify(self.rfile.read(int(headers["content-length"])), headers)
        self.server.posts.append(Post(self.path, headers, body))
        if self.path.startswith("/slow"):
            self.server.released.wait()
        with suppress(ConnectionError):
            self.send_response((self.server.statuses.get(self.path) or [204]).pop(0))
            self.send_header("location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def receiving() -> Iterator[Receiver]:
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.released.set()
            receiver.shutdown()

"""An unreliable receiver of webhooks, on loopback. It verifies each post, and records it with how it answered."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from threading import Lock, Thread
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.receiver import SECRET

from .records import WEBHOOK, Delivery, Outcome

MOST_REFUSALS = 2
"""For one notice. Each doubles the wait for its next post, and the run must end."""


class Receiver(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts: list[Delivery] = []
        self.unverified: list[str] = []
        self._dice = Random(f"receiver {seed}")
        self._tries: Counter[str] = Counter()
        self._lock = Lock()

    def take(self, body: bytes, headers: dict[str, str]) -> HTTPStatus | None:
        """Returns the answer, or None to hang up without one."""
        id, now = headers.get("webhook-id", ""), time.time()
        try:
            data = Webhook(SECRET).verify(body, headers)["data"]
        except WebhookVerificationError:
            self.unverified.append(id)
            return HTTPStatus.GONE
        with self._lock:
            self._tries[id] += 1
            accepted = self._tries[id] > MOST_REFUSALS or self._dice.random() < 0.75
            outcome = Outcome(data["status"], data.get("output"), data.get("error"))
            self.posts.append(Delivery(WEBHOOK, id, data["id"], outcome, now, accepted))
            return HTTPStatus.NO_CONTENT if accepted else self._dice.choice([HTTPStatus.INTERNAL_SERVER_ERROR, None])


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def handle(self) -> None:
        with suppress(ConnectionError):  # the replica was killed
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if not body or len(body) < length:  # the replica was killed
            return
        if status := self.server.take(body, {name.lower(): value for name, value in self.headers.items()}):
            self.send_response(status)
            self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def receiving(seed: int) -> Iterator[Receiver]:
    with Receiver(seed) as receiver:
        Thread(target=receiver.serve_forever, daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()

"""An HTTP gateway in front of a real server, which fails the requests that a test tells it to."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer


@dataclass
class Answer:
    """The gateway replies by itself."""

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b"<html>A gateway's page</html>"


@dataclass
class Cut:
    """The server gets the request. Its reply's body stops after the text `after` or, with none, nothing comes."""

    after: bytes | None = None


class Gateway:
    """Takes one fault per request from `faults`, and passes on the rest. No header but Content-Type gets back."""

    def __init__(self, server):
        self.faults = deque()
        self.posted_ids = []
        self.requests = 0
        self._server = server
        self._listener = HTTPServer(("127.0.0.1", 0), _Handler)
        self._listener.gateway = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        self._thread = threading.Thread(target=self._listener.serve_forever, args=[0.01])
        self._thread.start()

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()
        self._thread.join()

    def answer(self, method, path, headers, body):
        self.requests += 1
        if body:
            self.posted_ids.append(json.loads(body)["id"])
        fault = self.faults.popleft() if self.faults else None
        if isinstance(fault, Answer):
            return fault
        reply = self._server.http.request(method, path, headers=headers, content=body)
        if fault and fault.after is None:
            return None
        content = b"".join(reply.content.partition(fault.after)[:2]) if fault else reply.content
        return Answer(reply.status_code, {"Content-Type": reply.headers.get("content-type", "")}, content)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if answer := self.server.gateway.answer(self.command, self.path, dict(self.headers), body):
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)

    do_POST = do_GET

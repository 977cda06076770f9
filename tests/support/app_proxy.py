"""The proxy in front of a deployed app.

Its rules follow docs.databricks.com/aws/en/dev-tools/databricks-apps/connect-local ("the page"). That page names no
statuses, so those are guesses.
"""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class AppProxy:
    """A context manager. `behind()` returns the app's own URL, or None while it is starting."""

    def __init__(self, workspace):
        self.behind = lambda: None
        self.strangers = set()  # users without CAN_USE
        self.passed_on = []  # methods
        self.users = workspace.users
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        reply = self._reply(self.server.proxy, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        with suppress(ConnectionError):  # the caller may have stopped waiting
            self.send_response(reply.status_code)
            for name in {"content-type", "location"} & set(reply.headers):
                self.send_header(name, reply.headers[name])
            self.end_headers()
            self.wfile.write(reply.content)

    def _reply(self, proxy, body):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        user = proxy.users.get(token)
        # A caller needs an OAuth token, a route under /api/ and CAN_USE (the page).
        if user is None or token.startswith("dapi") or not self.path.startswith("/api/"):
            return httpx.Response(302, headers={"location": "/login"})
        if user in proxy.strangers:
            return httpx.Response(403)
        if (url := proxy.behind()) is None:
            return httpx.Response(502, text="App Not Available")
        proxy.passed_on.append(self.command)
        headers = {"X-Forwarded-User": user, "X-Forwarded-Access-Token": token, "Content-Type": "application/json"}
        try:
            options = {"timeout": 60, "trust_env": False, "verify": False}
            return httpx.request(self.command, url + self.path, content=body, headers=headers, **options)
        except httpx.TransportError:
            return httpx.Response(502)

    do_GET = do_HEAD = do_POST = serve

    def log_message(self, *_):
        pass

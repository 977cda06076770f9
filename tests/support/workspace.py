"""A loopback stand-in for a Databricks workspace: sign-in, errors and routing. Each API adds its own routes."""

import base64
import json
import re
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.replies import Raw, Refusal
from tests.support.serving import Serving


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes
    user: str | None

    @property
    def json(self):
        return json.loads(self.body)


class Workspace:
    """A context manager. `calls` records every request, and `serving` holds its models."""

    def __init__(self):
        self.calls = []
        self.users = {}  # by token
        self._principals = {}  # by "client id:secret"
        self._routes = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler_for(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.route("GET", "/.well-known/databricks-config", lambda _: {"oidc_endpoint": f"{self.url}/oidc"})
        self.route("GET", "/oidc/.well-known/oauth-authorization-server", self._describe_oauth)
        self.route("POST", "/oidc/v1/token", self._issue_token)
        self.route("GET", "/api/2.0/preview/scim/v2/Me", lambda call: {"userName": call.user})
        self.serving = Serving(self)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def route(self, method, pattern, answer):
        """`answer(call, *groups)` returns the reply's JSON or a `Raw`, or raises `Refusal`. A later route wins."""
        self._routes.insert(0, (method, re.compile(pattern), answer))

    def token_for(self, user):
        token = f"token-{secrets.token_hex(16)}"
        self.users[token] = user
        return token

    def person_environment(self, user="first@example.com"):
        """Variables that sign the SDK in. They name the kind of credential, so that it tries no other."""
        return {"DATABRICKS_HOST": self.url, "DATABRICKS_AUTH_TYPE": "pat", "DATABRICKS_TOKEN": self.token_for(user)}

    def principal_environment(self, client_id):
        """The same for a service principal, as an app has."""
        secret = secrets.token_hex(16)
        self._principals[f"{client_id}:{secret}"] = client_id
        return {
            "DATABRICKS_HOST": self.url,
            "DATABRICKS_AUTH_TYPE": "oauth-m2m",
            "DATABRICKS_CLIENT_ID": client_id,
            "DATABRICKS_CLIENT_SECRET": secret,
        }

    def answer(self, call):
        self.calls.append(call)
        if call.path.startswith(("/api/", "/ai-gateway/", "/serving-endpoints/")) and call.user is None:
            raise Refusal(401, "UNAUTHENTICATED", "Invalid access token.")
        for method, pattern, answer in self._routes:
            if method == call.method and (match := pattern.fullmatch(call.path)):
                return answer(call, *match.groups())
        raise Refusal(404, "ENDPOINT_NOT_FOUND", f"No API found for '{call.method} {call.path}'")

    def _describe_oauth(self, call):
        return {
            "authorization_endpoint": f"{self.url}/oidc/v1/authorize",
            "token_endpoint": f"{self.url}/oidc/v1/token",
        }

    def _issue_token(self, call):
        given = base64.b64decode(call.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if given not in self._principals:
            raise Refusal(401, "invalid_client", "Client authentication failed")
        return {"access_token": self.token_for(self._principals[given]), "token_type": "Bearer", "expires_in": 3600}


def page(call, name, items, size=2):
    """One page of a listing. Pages are small, so that a caller who reads only the first is found out."""
    start = int(call.query.get("page_token") or 0)
    more = {"next_page_token": str(start + size)} if start + size < len(items) else {}
    return {name: items[start : start + size], **more}


def _handler_for(workspace):
    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            user = workspace.users.get(self.headers.get("Authorization", "").removeprefix("Bearer "))
            call = Call(self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, body, user)
            try:
                status, reply = 200, workspace.answer(call)
            except Refusal as refusal:
                status, reply = refusal.status, refusal.body
            if not isinstance(reply, Raw):
                reply = Raw(status, "application/json", json.dumps(reply or {}).encode())
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.media_type)
            self.send_header("Content-Length", str(len(reply.content)))
            self.end_headers()
            with suppress(ConnectionError):  # the caller may have stopped waiting
                self.wfile.write(reply.content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

        def log_message(self, *_):
            pass

    return Handler

"""A real MCP server on loopback, at the paths where a workspace serves its managed tools."""

import secrets
import socket
import threading

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import JSONResponse

from tests.support.waiting import wait_until

AGENT_TOML = """
[[tools]]
name = "mine"
kind = "sql"
auth = "user"

[[tools]]
name = "ours"
kind = "uc-function"
target = "main.shop.tax"
auth = "app"
"""


class ManagedTools:
    """A context manager. Every path has the one tool `whoami`, which tells who called it, and at which path."""

    def __init__(self):
        self._users = {}
        self.failures = {}
        """For a path, the status with which it fails."""
        server = MCPServer("managed")

        @server.tool()
        def whoami(context: Context) -> str:
            """Tells who is calling."""
            return f"{self._user(context.headers['authorization'])} at {context.headers['x-path']}"

        self._mcp = server.streamable_http_app()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._server = uvicorn.Server(uvicorn.Config(self._app, interface="asgi3", log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.environment = {
            "DATABRICKS_HOST": self.url,
            "DATABRICKS_AUTH_TYPE": "pat",
            "DATABRICKS_TOKEN": self.token_for("the app"),
        }

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.should_exit = True
        self._thread.join(10)

    def token_for(self, user):
        token = f"token-{secrets.token_hex(16)}"
        self._users[token] = user
        return token

    def _user(self, authorization):
        return self._users.get(authorization.removeprefix("Bearer "))

    async def _app(self, scope, receive, send):
        app = self._mcp
        if scope["type"] == "http":
            if not scope["path"].startswith(("/api/2.0/mcp/", "/ai-gateway/mcp-services/")):
                app = JSONResponse({"error_code": "ENDPOINT_NOT_FOUND", "message": "No such API."}, 404)
            elif scope["path"] in self.failures:
                app = JSONResponse({"message": "It failed."}, self.failures[scope["path"]])
            elif not self._user(dict(scope["headers"]).get(b"authorization", b"").decode()):
                app = JSONResponse({"error_code": "UNAUTHENTICATED", "message": "Invalid access token."}, 401)
            scope = {**scope, "path": "/mcp", "headers": [*scope["headers"], (b"x-path", scope["path"].encode())]}
        await app(scope, receive, send)

"""A real MCP server on loopback, at the paths where a workspace serves its managed tools."""

import asyncio
import re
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

# Each route, and the scopes of which a user's token needs one.
_ROUTES = {
    # The scopes genie, sql and vector-search are Apps' own (docs.databricks.com, "Configure authorization in a
    # Databricks app"); that each is enough for its server is inferred. The mcp.* scopes are from
    # github.com/natefleming/dao-ai, pull request 113, and the supervisor-api skill of databricks/app-templates.
    "/api/2.0/mcp/genie/[^/]+": ("genie", "mcp.genie"),
    "/api/2.0/mcp/sql": ("sql",),
    "/api/2.0/mcp/ai-search(/[^/]+){3}": ("vector-search", "mcp.vectorsearch"),
    "/api/2.0/mcp/functions(/[^/]+){3}": ("mcp.functions",),
    # docs.databricks.com, "Genie One MCP server". This replaced the bare /api/2.0/mcp/genie, which ended on 30 November
    # 2026 (Azure Databricks' release notes, "What's coming"). They do not say with which status it fails.
    "/ai-gateway/mcp-services/[^/]+": ("ai-gateway",),
}


def as_released(project):
    """Takes from a new project's `agent.toml` the key that the release's projects lack."""
    file = project.folder / "agent.toml"
    file.write_text(file.read_text().replace('unavailable_tools = "skip"', ""))
    return project


class ManagedTools:
    """A context manager. Every path has the one tool `whoami`, which tells who called it, and at which path."""

    def __init__(self):
        self._users = {}
        self._scopes = {}
        self.failures = {}
        """For a path, the status with which it fails, or "silence" for as long as that stays here, or "cut"."""
        self.holding = False
        """While this is true, a call that has begun does not end."""
        self.calls = 0
        server = MCPServer("managed")

        @server.tool()
        async def whoami(context: Context) -> str:
            """Tells who is calling."""
            self.calls += 1
            while self.holding:
                await asyncio.sleep(0.02)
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
        self.failures.clear()
        self.holding = False
        self._server.should_exit = True
        self._thread.join(10)

    def token_for(self, user, scopes=None):
        """With `scopes`, it is a token that Apps forwards for a user. Without, it has every scope."""
        token = f"token-{secrets.token_hex(16)}"
        self._users[token] = user
        self._scopes[token] = scopes
        return token

    def _user(self, authorization):
        return self._users.get(authorization.removeprefix("Bearer "))

    def _refusal(self, path, authorization):
        needed = next((scopes for route, scopes in _ROUTES.items() if re.fullmatch(route, path)), None)
        if needed is None:
            return JSONResponse({"error_code": "ENDPOINT_NOT_FOUND", "message": "No such API."}, 404)
        if status := self.failures.get(path):
            return JSONResponse({"message": "It failed."}, status)
        if not self._user(authorization):
            return JSONResponse({"error_code": "UNAUTHENTICATED", "message": "Invalid access token."}, 401)
        scopes = self._scopes[authorization.removeprefix("Bearer ")]
        if scopes is not None and not set(scopes) & set(needed):
            # The words are from github.com/databrickslabs/ontos, pull request 288.
            return JSONResponse({"message": f"Provided OAuth token does not have required scopes: {needed[0]}"}, 403)
        return None

    async def _app(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._mcp(scope, receive, send)
        path = scope["path"]
        while self.failures.get(path) == "silence":
            await asyncio.sleep(0.02)
        if self.failures.get(path) == "cut":  # uvicorn closes the connection of a reply that is left unfinished
            headers = [(b"content-type", b"application/json"), (b"content-length", b"100")]
            return await send({"type": "http.response.start", "status": 200, "headers": headers})
        app = self._refusal(path, dict(scope["headers"]).get(b"authorization", b"").decode()) or self._mcp
        headers = [*scope["headers"], (b"x-path", path.encode())]
        return await app({**scope, "path": "/mcp", "headers": headers}, receive, send)

"""How an attempt reaches the MCP servers of the tools in `agent.toml`. Needs `httpx2`, which `mcp` brings."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

import httpx2

from agentkit.config.project import Tool, find_project
from agentkit.databricks.request_auth import RequestAuth
from agentkit.databricks.tools import path_of
from agentkit.errors import AgentError

if TYPE_CHECKING:
    from databricks.sdk.config import Config

log = logging.getLogger("agentkit")

CALL_SECONDS = 300
"""For one call of a tool. A warehouse may have to start first."""
_LONGEST_NAME = 64


class _Named(Protocol):
    name: str


_C = TypeVar("_C")
_T = TypeVar("_T", bound=_Named)


@dataclass(frozen=True)
class McpServer:
    name: str
    url: str
    auth: httpx2.Auth


@asynccontextmanager
async def mcp_tools(
    request_auth: RequestAuth, connect: Callable[[McpServer], AbstractAsyncContextManager[tuple[_C, Sequence[_T]]]]
) -> AsyncIterator[list[tuple[str, _C, _T]]]:
    """Connects to all of the servers at once, as the caller or as the app, until the block ends.

    `connect` gives a framework's client and its tools. Each tool is yielded after a name of its own and its client.
    """

    async def load(entry: Tool) -> list[tuple[str, _C, _T]]:
        config = (await asyncio.to_thread(request_auth.client_for, entry.auth)).config
        server = McpServer(entry.name, config.host + path_of(entry), auth := _Auth(config))
        try:
            client, tools = await connections.enter_async_context(connect(server))
        except Exception as error:
            log.warning("Cannot load the tool %s.", entry.name, exc_info=error)
            raise _unavailable(entry, auth.status) from None
        return [(entry.name, client, tool) for tool in tools]

    async with AsyncExitStack() as connections:
        found = []
        # Every one must have ended before the stack closes those that connected.
        for loaded in await asyncio.gather(*map(load, _tools()), return_exceptions=True):
            if isinstance(loaded, BaseException):
                raise loaded
            found += loaded
        uses = Counter(tool.name for _, _, tool in found)
        yield [
            (f"{prefix}_{tool.name}"[:_LONGEST_NAME] if uses[tool.name] > 1 else tool.name, client, tool)
            for prefix, client, tool in found
        ]


def _unavailable(entry: Tool, status: int | None) -> AgentError:
    """Quotes neither the server nor the framework, which might repeat the token."""
    if status in (401, 403):
        problem = f"its server refused the {entry.auth}'s credentials (HTTP {status})"
    elif status is None or status >= 500:  # the Agents SDK raises on a 5xx before `_Auth` can see it
        problem = "its server is down or cannot be reached"
    else:
        problem = f"its server did not list its tools (HTTP {status})"
    return AgentError("TOOL_UNAVAILABLE", f'The tool "{entry.name}" in agent.toml is unavailable: {problem}.', 424)


@cache
def _tools() -> tuple[Tool, ...]:
    return find_project().tools


class _Auth(httpx2.Auth):
    """Keeps no token: the app's is renewed, and a user's is withdrawn when the attempt ends."""

    def __init__(self, config: "Config") -> None:
        self._config = config
        self.status: int | None = None
        """Of the answer to the latest POST. The frameworks' errors do not keep it."""

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers.update(await asyncio.to_thread(self._config.authenticate))
        if request.method != "POST":
            yield request
            return
        self.status = None
        self.status = (yield request).status_code

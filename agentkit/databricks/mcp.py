"""How an attempt reaches the MCP servers of the tools in `agent.toml`. Needs `httpx2`, which `mcp` brings."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import httpx2

from agentkit.databricks.request_auth import RequestAuth
from agentkit.databricks.tools import path_of
from agentkit.project import Tool, find_project

if TYPE_CHECKING:
    from databricks.sdk.config import Config


@dataclass(frozen=True)
class McpServer:
    name: str
    url: str
    auth: httpx2.Auth


async def mcp_servers(request_auth: RequestAuth) -> list[McpServer]:
    """One for each tool, signed in as the caller or as the app."""
    servers = []
    for tool in _tools():
        config = (await asyncio.to_thread(request_auth.client_for, tool.auth)).config
        servers.append(McpServer(tool.name, config.host + path_of(tool), _Auth(config)))
    return servers


@cache
def _tools() -> tuple[Tool, ...]:
    return find_project().tools


class _Auth(httpx2.Auth):
    """Keeps no token: the app's is renewed, and a user's is withdrawn when the attempt ends."""

    def __init__(self, config: "Config") -> None:
        self._config = config

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers.update(await asyncio.to_thread(self._config.authenticate))
        yield request

"""Long-term memory and the tools of `agent.toml`, as the SDK's tools."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import Tool, function_tool
from agents.mcp import MCPServerManager, MCPServerStreamableHttp, MCPUtil

from agentkit.context import InvocationContext
from agentkit.databricks.mcp import McpServer, mcp_servers
from agentkit.memory.tools import memory_functions

# The SDK allows 5 s, in which a warehouse does not even start.
_CALL_SECONDS = 300
_CONNECT_SECONDS = 60
_LONGEST_NAME = 64


def memory_tools(context: InvocationContext, actor: str = "") -> list[Tool]:
    """Tools to save, search, list, update and delete the memories of one of the caller's actors."""
    return [function_tool(function) for function in memory_functions(context, actor)]


@asynccontextmanager
async def managed_tools(context: InvocationContext) -> AsyncIterator[list[Tool]]:
    """The tools of the MCP servers in `agent.toml`. A name that several have gets its server's name in front."""
    servers = [_client_of(server) for server in await mcp_servers(context.request_auth)]
    if not servers:
        yield []
        return
    async with MCPServerManager(
        servers, strict=True, connect_in_parallel=True, connect_timeout_seconds=_CONNECT_SECONDS
    ):
        listings = await asyncio.gather(*(server.list_tools() for server in servers))
        uses = Counter(tool.name for listing in listings for tool in listing)
        yield [
            MCPUtil.to_function_tool(
                tool,
                server,
                convert_schemas_to_strict=False,
                tool_name_override=f"{server.name}_{tool.name}"[:_LONGEST_NAME] if uses[tool.name] > 1 else None,
            )
            for server, listing in zip(servers, listings, strict=True)
            for tool in listing
        ]


def _client_of(server: McpServer) -> MCPServerStreamableHttp:
    return MCPServerStreamableHttp(
        {"url": server.url, "auth": server.auth, "timeout": _CONNECT_SECONDS, "sse_read_timeout": _CALL_SECONDS},
        name=server.name,
        client_session_timeout_seconds=_CALL_SECONDS,
    )

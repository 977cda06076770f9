"""Long-term memory and the tools of `agent.toml`, as LangChain's tools."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.tools import BaseTool, StructuredTool

from agentkit.context import InvocationContext
from agentkit.databricks.mcp import McpServer, mcp_servers
from agentkit.memory.tools import memory_functions

if TYPE_CHECKING:
    from langchain.mcp import MCPAdapter

_CALL_SECONDS = 300
_LONGEST_NAME = 64


def memory_tools(context: InvocationContext, actor: str = "") -> list[BaseTool]:
    """Tools with which the model saves, searches, lists, updates and deletes the memories of one actor."""
    return [StructuredTool.from_function(coroutine=function) for function in memory_functions(context, actor)]


@asynccontextmanager
async def managed_tools(context: InvocationContext) -> AsyncIterator[list[BaseTool]]:
    """The tools of the MCP servers in `agent.toml`, connected until the block ends."""
    found: list[tuple[str, BaseTool]] = []
    async with AsyncExitStack() as connections:
        for server in await mcp_servers(context.request_auth):
            adapter = await connections.enter_async_context(await asyncio.to_thread(_adapter_for, server))
            found += [(server.name, tool) for tool in await adapter.list_tools()]
        uses = Counter(tool.name for _, tool in found)
        for server_name, tool in found:
            if uses[tool.name] > 1:
                tool.name = f"{server_name}_{tool.name}"[:_LONGEST_NAME]
        yield [tool for _, tool in found]


def _adapter_for(server: McpServer) -> "MCPAdapter":
    # These imports take about a second, which an agent without such tools need not spend.
    from fastmcp import Client

    with suppress_langchain_beta_warning():
        from langchain.mcp import MCPAdapter

    return MCPAdapter(Client(server.url, auth=server.auth, timeout=_CALL_SECONDS))

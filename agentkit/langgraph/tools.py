"""Long-term memory and the tools of `agent.toml`, as LangChain's tools."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.tools import BaseTool, StructuredTool

from agentkit.context import InvocationContext
from agentkit.databricks.mcp import CALL_SECONDS, McpServer, mcp_tools
from agentkit.memory.search.vectors import Embed
from agentkit.memory.tools import memory_functions

if TYPE_CHECKING:
    from langchain.mcp import MCPAdapter


def memory_tools(context: InvocationContext, actor: str = "", *, embed: Embed | None = None) -> list[BaseTool]:
    """Tools with which the model saves, searches, lists, updates and deletes the memories of one actor."""
    return [StructuredTool.from_function(coroutine=function) for function in memory_functions(context, actor, embed)]


@asynccontextmanager
async def managed_tools(context: InvocationContext) -> AsyncIterator[list[BaseTool]]:
    """The tools of the MCP servers in `agent.toml`, connected until the block ends."""
    async with mcp_tools(context, _connect) as found:
        yield [tool.model_copy(update={"name": name}) for name, _, tool in found]


@asynccontextmanager
async def _connect(server: McpServer) -> AsyncIterator[tuple["MCPAdapter", list[BaseTool]]]:
    async with await asyncio.to_thread(_adapter_for, server) as adapter:
        yield adapter, [_noting_failures(tool, server) for tool in await adapter.list_tools()]


def _noting_failures(tool: Any, server: McpServer) -> Any:
    async def call(**arguments: Any) -> Any:
        try:
            return await tool.coroutine(**arguments)
        except Exception as error:
            await server.note_failure(error)
            raise

    return tool.model_copy(update={"coroutine": call})


def _adapter_for(server: McpServer) -> "MCPAdapter":
    # These imports take about a second, which an agent without such tools need not spend.
    from fastmcp import Client

    with suppress_langchain_beta_warning():
        from langchain.mcp import MCPAdapter

    return MCPAdapter(Client(server.url, auth=server.auth, timeout=CALL_SECONDS))

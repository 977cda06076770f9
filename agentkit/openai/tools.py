"""Long-term memory and the tools of `agent.toml`, as the SDK's tools."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from agents import Tool, function_tool
from agents.mcp import MCPServerManager, MCPServerStreamableHttp, MCPUtil
from mcp.types import CallToolResult
from mcp.types import Tool as McpTool

from agentkit.context import InvocationContext
from agentkit.databricks.mcp import CALL_SECONDS, McpServer, mcp_tools
from agentkit.memory.search.vectors import Embed
from agentkit.memory.tools import memory_functions

_CONNECT_SECONDS = 60

log = logging.getLogger("agentkit")


def memory_tools(context: InvocationContext, actor: str = "", *, embed: Embed | None = None) -> list[Tool]:
    """Tools to save, search, list, update and delete the memories of one of the caller's actors."""
    return [function_tool(function) for function in memory_functions(context, actor, embed)]


@asynccontextmanager
async def managed_tools(context: InvocationContext) -> AsyncIterator[list[Tool]]:
    """The tools of the MCP servers in `agent.toml`, connected until the block ends."""
    async with mcp_tools(context, _connect) as found:
        yield [
            MCPUtil.to_function_tool(
                tool,
                client,
                convert_schemas_to_strict=False,
                tool_name_override=name,
                failure_error_function=partial(_report_failure, name),
            )
            for name, client, tool in found
        ]


def _report_failure(name: str, _: object, error: Exception) -> str:
    """A run's `tool_error_formatter` is not asked about MCP tools."""
    log.error("The tool %s failed.", name, exc_info=error)
    return "The tool failed with an error."


class _Client(MCPServerStreamableHttp):
    def __init__(self, server: McpServer) -> None:
        super().__init__(
            {"url": server.url, "auth": server.auth, "timeout": _CONNECT_SECONDS, "sse_read_timeout": CALL_SECONDS},
            name=server.name,
            client_session_timeout_seconds=CALL_SECONDS,
        )
        self._note_failure = server.note_failure

    async def call_tool(self, *listed: Any, **named: Any) -> CallToolResult:
        try:
            return await super().call_tool(*listed, **named)
        except Exception as error:
            await self._note_failure(error)
            raise


@asynccontextmanager
async def _connect(server: McpServer) -> AsyncIterator[tuple[_Client, list[McpTool]]]:
    client = _Client(server)
    # "In parallel" gives the connection a task of its own, so that any other task can close it.
    async with MCPServerManager(
        [client], strict=True, connect_in_parallel=True, connect_timeout_seconds=_CONNECT_SECONDS
    ):
        yield client, await client.list_tools()

"""Checks of the tools in `agent.toml`. They connect to each tool's MCP server and list, and call nothing."""

import asyncio
from typing import TYPE_CHECKING

from agentkit.config.project import Project, Tool
from agentkit.databricks.tools import check_scopes, path_of, user_scopes
from agentkit.doctor.checks import Caution
from agentkit.errors import SetupError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

_NAMED = 5


def scopes(project: Project) -> str:
    check_scopes(project)
    asked = user_scopes(project)
    return f"Users will be asked for {', '.join(asked)}" if asked else "Users will be asked for no further scope"


def check(client: "WorkspaceClient", tool: Tool) -> str:
    """Acts as whoever has signed in, whatever the tool's `auth`."""
    try:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        from agentkit.databricks.mcp import CALL_SECONDS, McpAuth
    except ImportError:
        raise Caution("Checking it takes an MCP client. Run: pip install 'mcp>=2.2'") from None

    async def list_names() -> list[str]:
        async with (
            httpx2.AsyncClient(auth=auth, timeout=CALL_SECONDS) as http,
            mcp.Client(streamable_http_client(url, http_client=http)) as server,
        ):
            return [each.name for each in (await server.list_tools()).tools]

    url, auth = client.config.host + path_of(tool), McpAuth(client.config)
    try:
        names = asyncio.run(list_names())
    except Exception:  # the client's failures have no common class, and none of them keeps the status
        raise SetupError(_explain(url, auth.status)) from None
    if not names:
        raise Caution(f"{url} lists no tools. Check its target in agent.toml, and that you may use that.")
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return f"{url} lists {', '.join(names[:_NAMED])}{more}"


def _explain(url: str, status: int | None) -> str:
    """An attempt's message would blame the app's or the user's credentials, and here they are neither."""
    if status is None:
        return f"{url} cannot be reached. Try again later, and check your network."
    if status in (401, 403):
        cure = "Have the owner of the tool's target let you use it, or sign in as somebody else with --profile."
    elif status >= 500 or status == 429:
        cure = "Try again later."
    else:
        cure = "Check its kind and target in agent.toml, and that the workspace has this feature turned on."
    return f"{url} did not list its tools (HTTP {status}). {cure}"

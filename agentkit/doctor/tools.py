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
        import mcp

        from agentkit.databricks.mcp import _Auth, _unavailable
    except ImportError:
        raise Caution("Checking it takes an MCP client. Run: pip install 'mcp>=2.2'") from None

    async def list_names() -> list[str]:
        async with mcp.Client(url, auth=auth) as server:
            return [each.name for each in (await server.list_tools()).tools]

    url, auth = client.config.host + path_of(tool), _Auth(client.config)
    try:
        names = asyncio.run(list_names())
    except Exception:  # the client's failures have no common class, and none of them keeps the status
        raise SetupError(f"{_unavailable(tool, auth.status).message} {_cure(auth.status, url)}") from None
    if not names:
        raise Caution(f"{url} lists no tools. Check its target in agent.toml, and that you may use that.")
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return f"{url} lists {', '.join(names[:_NAMED])}{more}"


def _cure(status: int | None, url: str) -> str:
    if status in (401, 403):
        return f"Have the owner of what is behind {url} let you use it, or sign in as somebody else with --profile."
    if status is None or status >= 500 or status == 429:
        return f"Try again later, and check that {url} can be reached from here."
    return f"Check its kind and target, which lead to {url}, and that the workspace has this feature turned on."

"""Where each kind of managed tool is served, and which scopes it needs to act as a user."""

from dataclasses import dataclass
from urllib.parse import quote

from agentkit.config.project import Project, Tool


@dataclass(frozen=True)
class _Service:
    path: str
    scope: str


_SERVICES = {
    "genie": _Service("/api/2.0/mcp/genie", "genie"),
    "sql": _Service("/api/2.0/mcp/sql", "sql"),
    "ai-search": _Service("/api/2.0/mcp/ai-search", "ai-search"),
    "uc-function": _Service("/api/2.0/mcp/functions", "unity-catalog"),
    "mcp": _Service("/ai-gateway/mcp-services", "ai-gateway"),
    "sandbox": _Service("/ai-gateway/mcp-services/system.ai.sandbox", "ai-gateway"),
}


def path_of(tool: Tool) -> str:
    """The tool's MCP server, under the workspace's host."""
    segments = [] if tool.target is None else [tool.target] if tool.kind == "mcp" else tool.target.split(".")
    return "/".join([_SERVICES[tool.kind].path, *(quote(segment, safe="") for segment in segments)])


def scopes_of(tool: Tool) -> tuple[str, ...]:
    if tool.auth == "app":
        return ()
    return (_SERVICES[tool.kind].scope,) if tool.scopes is None else tool.scopes


def user_scopes(project: Project) -> list[str]:
    """Every scope that the app asks its users for."""
    of_tools = {scope for tool in project.tools for scope in scopes_of(tool)}
    return sorted(of_tools | set(project.auth.user.additional_api_scopes))

"""Where each kind of managed tool is served, and which scopes it needs to act as a user."""

from dataclasses import dataclass
from urllib.parse import quote

from agentkit.config.project import FILE_NAME, Project, Tool
from agentkit.errors import SetupError


@dataclass(frozen=True)
class _Service:
    path: str
    scope: str


# The scopes are those that Databricks Apps accepts. The pages on the servers themselves name OAuth scopes for other
# clients, such as unity-catalog, and an app cannot ask for all of those.
_SERVICES = {
    "genie": _Service("/api/2.0/mcp/genie", "genie"),
    "genie-one": _Service("/ai-gateway/mcp-services/system.ai.genie_one_mcp", "ai-gateway"),
    "sql": _Service("/api/2.0/mcp/sql", "sql"),
    "ai-search": _Service("/api/2.0/mcp/ai-search", "vector-search"),
    "uc-function": _Service("/api/2.0/mcp/functions", "mcp.functions"),
    "mcp": _Service("/ai-gateway/mcp-services", "ai-gateway"),
    "sandbox": _Service("/ai-gateway/mcp-services/system.ai.sandbox", "ai-gateway"),
}

# Scopes that Apps has been seen to refuse, each with its cure. The scopes that it accepts grow in number, so a list of
# those would lock out new ones.
_REFUSED = {
    "unity-catalog": "Use mcp.functions for a function, or a scope such as catalog.tables:read for the catalog.",
    "catalog.volumes": "Use files.",
    "dashboards": "Use sql, or genie for a Genie space.",
    "apps.apps": "Use apps.",
    "vector-search.search": "Use vector-search.",
    "iam.access-control:read": "Remove it: every app has it without asking.",
    "iam.current-user:read": "Remove it: every app has it without asking.",
}


def _service_of(tool: Tool) -> _Service:
    """Genie without a space is another product, Genie One."""
    return _SERVICES["genie-one" if tool.kind == "genie" and tool.target is None else tool.kind]


def path_of(tool: Tool) -> str:
    """The tool's MCP server, under the workspace's host."""
    segments = [] if tool.target is None else [tool.target] if tool.kind == "mcp" else tool.target.split(".")
    return "/".join([_service_of(tool).path, *(quote(segment, safe="") for segment in segments)])


def scopes_of(tool: Tool) -> tuple[str, ...]:
    if tool.auth == "app":
        return ()
    return (_service_of(tool).scope,) if tool.scopes is None else tool.scopes


def user_scopes(project: Project) -> list[str]:
    """Every scope that the app asks its users for."""
    of_tools = {scope for tool in project.tools for scope in scopes_of(tool)}
    return sorted(of_tools | set(project.auth.user.additional_api_scopes))


def check_scopes(project: Project) -> None:
    """Raises `SetupError`, naming every scope of the project's that Databricks Apps is known to refuse."""
    places = {f'the scopes of the tool "{tool.name}"': scopes_of(tool) for tool in project.tools}
    places["auth.user.additional_api_scopes"] = project.auth.user.additional_api_scopes
    problems = [
        f'Databricks Apps refuses the scope "{scope}", which {FILE_NAME} has in {place}. {cure}'
        for place, scopes in places.items()
        for scope in scopes
        if (cure := _cure_for(scope))
    ]
    if problems:
        raise SetupError(" ".join(problems))


def _cure_for(scope: str) -> str | None:
    plain = scope.lower().replace("_", "-")
    is_misspelt = plain != scope and any(plain == service.scope for service in _SERVICES.values())
    return f"Write it as {plain}." if is_misspelt else _REFUSED.get(plain)

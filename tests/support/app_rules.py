"""What the Apps API refuses in a request. Each rule follows the source beside it, and none is taken from our code."""

import re

from tests.support.workspace import Refusal

_SCOPES = {
    # What a workspace admin can choose from, as quoted in github.com/databricks/appkit/issues/515.
    *("sql", "sql:restricted-query", "genie", "postgres", "model-serving", "files", "ai-gateway", "vector-search"),
    *("catalog.catalogs:read", "catalog.schemas:read", "catalog.tables:read", "catalog.connections"),
    *("workspace.workspace", "mcp.external"),
    # Accepted by a live workspace, says github.com/natefleming/dao-ai/pull/113. The dotted ones are older names.
    *("mcp.functions", "mcp.genie", "mcp.vectorsearch"),
    *("sql.warehouses", "dashboards.genie", "files.files", "serving.serving-endpoints"),
}

# The service's own list, as quoted in github.com/databricks/cli/pull/5042. It lacks forward_user_access_token, which
# some workspaces refuse (issue 6496 there), and which the CLI therefore stopped sending (pull 6510).
_UPDATABLE = (
    *("description", "budget_policy_id", "usage_policy_id", "resources", "user_api_scopes", "compute_size"),
    *("compute_min_instances", "compute_max_instances", "git_repository", "telemetry_export_destinations"),
)


def require_valid_name(name):
    # The characters are from the SDK's `App.name`, and the 30 from databricks/cli, acceptance/acceptance_test.go.
    if not re.fullmatch(r"[a-z0-9-]{2,30}", name):
        raise _invalid("The app's name is not valid.")


def require_known_scopes(app):
    for scope in app.get("user_api_scopes") or ():
        if scope not in _SCOPES:
            raise _invalid(f"The specified scope {scope} is not a valid scope.")


def require_updatable(mask):
    if not set(mask) <= set(_UPDATABLE):
        raise _invalid(f"Invalid update mask. Only {', '.join(_UPDATABLE)} are allowed.")


def _invalid(message):
    return Refusal(400, "INVALID_PARAMETER_VALUE", message)

"""A client for the workspace, as this process's own identity."""

from typing import TYPE_CHECKING

from agentkit.errors import SetupError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

# The SDK's own limit is five minutes, which it also spends on a host that does not exist.
RETRY_SECONDS = 20


def workspace_client(profile: str | None = None) -> "WorkspaceClient":
    """A client with the app's credentials on Databricks Apps, and with yours elsewhere. It blocks, like the SDK."""
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.config import Config

    try:
        return WorkspaceClient(config=Config(profile=profile, retry_timeout_seconds=RETRY_SECONDS))
    except ValueError as error:
        raise SetupError(
            f"No Databricks credentials were found: {error} Run `databricks auth login` and name the profile with "
            "--profile or DATABRICKS_CONFIG_PROFILE, or set DATABRICKS_HOST and DATABRICKS_TOKEN."
        ) from None

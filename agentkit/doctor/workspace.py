"""The check of signing in to Databricks. Only it loads the SDK, and only if something calls for Databricks."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from agentkit.config.project import Project
from agentkit.databricks.workspace import HOW_TO_SIGN_IN, workspace_client
from agentkit.doctor.checks import first_line
from agentkit.errors import SetupError
from agentkit.settings import read_variable

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

_REACH_THE_WORKSPACE = "Check that the workspace in DATABRICKS_HOST, or in your profile, can be reached."
IF_SILENT = f"{_REACH_THE_WORKSPACE} If a login waits in a browser, run `databricks auth login` by itself first."
SECRET_VARIABLES = ("DATABRICKS_TOKEN", "DATABRICKS_CLIENT_SECRET", "DATABRICKS_PASSWORD", "ARM_CLIENT_SECRET")


def is_called_for(project: Project) -> bool:
    """A file of profiles does not count: whoever has one may still work on an agent that has nothing to do with it."""
    chosen = read_variable("DATABRICKS_HOST") or read_variable("DATABRICKS_CONFIG_PROFILE")
    return bool(chosen or project.tools or project.acts_as_user or os.environ.get("DATABRICKS_APP_NAME"))


def sign_in(hide: Callable[[str], None]) -> tuple["WorkspaceClient", str]:
    """The client, and whom it acts as. Only a call shows that the workspace accepts the credentials."""
    from databricks.sdk.errors import PermissionDenied, Unauthenticated

    client = workspace_client()
    try:
        hide(client.config.authenticate().get("Authorization", "").removeprefix("Bearer "))
        return client, str(client.current_user.me().user_name)
    except SetupError:
        raise
    except Exception as error:  # the SDK's failures have no common class, and a failed OAuth sign-in is a ValueError
        is_refused = isinstance(error, Unauthenticated | PermissionDenied | ValueError)
        reason = first_line(error).partition(" Config: ")[0].rstrip(".")
        cure = HOW_TO_SIGN_IN if is_refused else _REACH_THE_WORKSPACE
        raise SetupError(f"Cannot sign in to {client.config.host}: {reason}. {cure}") from None

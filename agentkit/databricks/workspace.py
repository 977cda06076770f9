"""A client for the workspace, as this process's own identity."""

import configparser
import os
from typing import TYPE_CHECKING, Any

from agentkit.config import signing_in
from agentkit.errors import SetupError
from agentkit.settings import read_env_file

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.config import Config

# The SDK's own limit is five minutes, which it also spends on a host that does not exist.
RETRY_SECONDS = 20
HOW_TO_SIGN_IN = (
    "Run `databricks auth login` and name the profile with --profile or DATABRICKS_CONFIG_PROFILE, "
    "or set DATABRICKS_HOST and DATABRICKS_TOKEN."
)


def workspace_client(profile: str | None = None) -> "WorkspaceClient":
    """A client with the app's credentials on Databricks Apps, and with yours elsewhere. It blocks, like the SDK."""
    return sign_in(profile=profile)


def sign_in(**options: Any) -> "WorkspaceClient":
    """`options` are those of the SDK's `Config`. Neither this nor a later renewal waits without limit."""
    from databricks.sdk import WorkspaceClient

    from agentkit.databricks.credentials import LimitedCredentials

    given = {name: value for name, value in options.items() if value}
    given["credentials_strategy"] = LimitedCredentials()
    try:
        return WorkspaceClient(config=signing_in.outcome(signing_in.begin(lambda: load_config(**given))))
    except ValueError as error:
        raise SetupError(f"No Databricks credentials were found: {str(error).rstrip('.')}. {HOW_TO_SIGN_IN}") from None


def load_config(**options: Any) -> "Config":
    """The SDK's settings: `options`, else the environment, else `.env`, else a profile. It calls the host."""
    from databricks.sdk.config import Config

    saved = {} if options.get("profile") else _saved_variables()
    given: dict[str, Any] = {each.name: saved[each.env] for each in Config.attributes() if each.env in saved}
    try:
        return Config(retry_timeout_seconds=RETRY_SECONDS, **(given | options))
    except configparser.Error:  # its text quotes the faulty line, which may be a token
        raise SetupError(
            "The file of Databricks profiles (~/.databrickscfg, or DATABRICKS_CONFIG_FILE) is malformed. It needs each "
            "[profile] once, with key = value lines below it, in UTF-8 without a byte-order mark."
        ) from None


def _saved_variables() -> dict[str, str]:
    """What `.env` adds to the environment. Nothing if that chooses another workspace, which would get our token."""
    saved = read_env_file()
    host = os.environ.get("DATABRICKS_HOST")
    if os.environ.get("DATABRICKS_CONFIG_PROFILE") or (host and saved.get("DATABRICKS_HOST", host) != host):
        return {}
    return {name: value for name, value in saved.items() if not os.environ.get(name)}

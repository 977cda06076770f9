"""Signs httpx requests with a workspace client's credentials."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import httpx

from agentkit.errors import SetupError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient


class WorkspaceAuth(httpx.Auth):
    """Asks for the headers at every request, so a token that expires during a long stream is renewed."""

    def __init__(self, workspace: "WorkspaceClient") -> None:
        self._config = workspace.config

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        try:
            request.headers.update(self._config.authenticate())
        except (ValueError, OSError) as error:
            raise SetupError(f"Cannot sign in to {self._config.host}: {error}") from None
        yield request

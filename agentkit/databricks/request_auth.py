"""Workspace clients for a handler: one that acts as its caller, and one that acts as the app."""

import copy
import logging
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from agentkit.databricks.workspace import load_config, workspace_client
from agentkit.errors import AttemptEnded, SetupError
from agentkit.settings import Settings

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.config import Config

log = logging.getLogger("agentkit")

# Anything shorter is no secret, and hiding it would garble ordinary words.
_SHORTEST_SECRET = 8
_ENDED = "this attempt has ended, and its right to act as the user or the app with it"


class UserCredential:
    """A caller's access token, for one invocation. It has no printable form."""

    __slots__ = ("_configs", "_lock", "_text")

    def __init__(self, text: str) -> None:
        self._text = text
        self._configs: list[Config] | None = []
        self._lock = threading.Lock()  # a step may ask for a client from its thread

    def lend_to(self, config: "Config") -> None:
        with self._lock:
            if self._configs is None:
                raise AttemptEnded(_ENDED)
            config.token = self._text
            self._configs.append(config)

    def withdraw(self) -> None:
        """Takes the token back from every client. It is still known well enough to be kept out of the log."""
        with self._lock:
            for config in self._configs or ():
                config.token = ""
            self._configs = None

    def erase(self) -> None:
        """Tasks and clients that a handler leaves behind keep this object alive, so dropping it is not enough."""
        self.withdraw()
        self._text = ""

    def copy(self) -> "UserCredential":
        return UserCredential(self._text)

    def redact(self, text: str) -> str:
        secret = self._text
        return text.replace(secret, "[access token]") if len(secret) >= _SHORTEST_SECRET else text


class RequestAuth:
    """Gives one attempt its clients for the Databricks workspace."""

    def __init__(self, credential: UserCredential | None, settings: Settings, is_running: Callable[[], bool]) -> None:
        self._credential = credential
        self._settings = settings
        self._is_running = is_running
        self._user_client: WorkspaceClient | None = None

    def client_for(self, identity: Literal["user", "app"]) -> "WorkspaceClient":
        """A client that acts as the caller or as the app. The caller's stops working when the attempt ends.

        A client's calls block, so make them in a step or in `asyncio.to_thread`.
        """
        if identity not in ("user", "app"):
            raise ValueError(f'client_for takes "user" or "app", not {identity!r:.80}')
        if not self._is_running():
            raise AttemptEnded(_ENDED)
        if identity == "app" or developer_is_the_user(self._settings):
            return _own_client()
        if self._credential is None:
            raise RuntimeError(
                'client_for("user") needs the caller\'s access token, and this invocation has none. Either it was '
                "submitted through SQL, or user authorization is off: set required = true under [auth.user] in "
                "agent.toml."
            )
        if self._user_client is None:
            self._user_client = _client_with(self._credential)
        return self._user_client


def developer_is_the_user(settings: Settings) -> bool:
    # On Apps the local credentials are the app's, which must never pass for a user's.
    return settings.dev and not settings.on_databricks_apps


def prepare_user_clients() -> None:
    """Does the slow part of `client_for("user")` ahead of time: it loads the SDK and asks the host about itself."""
    try:
        _blank_config()
    except SetupError as error:
        log.warning("%s", error)


@cache
def _own_client() -> "WorkspaceClient":
    return workspace_client()


def _client_with(credential: UserCredential) -> "WorkspaceClient":
    from databricks.sdk import WorkspaceClient

    config = copy.deepcopy(_blank_config())  # a new Config would call the host again
    config.init_auth()  # type: ignore[no-untyped-call]
    credential.lend_to(config)
    return WorkspaceClient(config=config)


@cache
def _blank_config() -> "Config":
    """The workspace's address, without any of the credentials that the environment has for the app."""
    from databricks.sdk.config import Config
    from databricks.sdk.credentials_provider import credentials_strategy

    blanks: dict[str, Any] = {attribute.name: "" for attribute in Config.attributes() if attribute.auth}
    strategy = credentials_strategy("pat", ["host"])(_bearer)
    try:
        return load_config(auth_type="pat", credentials_strategy=strategy, **blanks)
    except ValueError as error:
        raise SetupError(
            f'client_for("user") cannot tell which workspace to call. Set DATABRICKS_HOST. The SDK says: {error}'
        ) from None


def _bearer(config: "Config") -> Callable[[], dict[str, str]]:
    """Reads the token anew for each call, where the SDK's own strategy would keep a copy."""

    def headers() -> dict[str, str]:
        if not (credential := config.token):
            raise AttemptEnded(_ENDED)
        return {"Authorization": f"Bearer {credential}"}

    return headers

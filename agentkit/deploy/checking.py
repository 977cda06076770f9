"""One real call to a deployed app, as the person who deployed it."""

import time
from contextlib import suppress
from typing import Any

import httpx
from databricks.sdk import WorkspaceClient
from databricks.sdk.service.apps import App

from agentkit.client import Client
from agentkit.client.requests import PATH
from agentkit.databricks.http import WorkspaceAuth
from agentkit.deploy.apps import where_the_log_is
from agentkit.deploy.steps import OutOfPatience, wait_for
from agentkit.errors import CallError, SetupError

SECONDS_TO_COME_UP = 180.0
SECONDS_FOR_A_TURN = 120.0

_GREETING = "Reply with the word OK."
_TEMPLATE_PATH = "/api/chat"
_NOT_UP = (502, 503, 504)
_ONLY_OAUTH = "Sign in with `databricks auth login` and --profile, or as a service principal"
_OTHER_INPUT = "If the agent takes another input, give one with --check-input."


class Check:
    """`input` holds the call's input, or is empty for a greeting. `path` is where a custom server takes it."""

    def __init__(self, client: WorkspaceClient, server: str, input: list[Any], path: str | None) -> None:
        self._auth, self._is_custom = WorkspaceAuth(client), server == "custom"
        if path is not None and not self._is_custom:
            raise SetupError('--check-path is for server = "custom". Leave it out.')
        self._path = "/" + (path or _TEMPLATE_PATH).strip().lstrip("/") if self._is_custom else PATH
        if "://" in self._path or not self._path.isprintable():
            raise SetupError(f"--check-path takes the part of an address after its host, such as {_TEMPLATE_PATH}.")
        greeting = {"messages": [{"role": "user", "content": _GREETING}]} if self._is_custom else _GREETING
        self._input = input[0] if input else greeting
        self._hint = "" if input else f" {_OTHER_INPUT}"
        # An OAuth token may stand in DATABRICKS_TOKEN too, so the token's own prefix is what tells.
        if client.config.authenticate().get("Authorization", "").startswith(("Bearer dapi", "Basic ")):
            raise SetupError(
                f"An app takes only OAuth tokens, so --check cannot call it with a personal access token or a "
                f"password. {_ONLY_OAUTH}, or leave out --check."
            )
        self.text = f"Check it with one call to {self._path}"

    def run(self, app: App) -> None:
        url = str(app.url).rstrip("/")
        try:
            with httpx.Client(base_url=url, auth=self._auth) as http:
                self._wait_until_up(http)
                if self._is_custom:
                    self._post(http)
                else:
                    self._invoke(url)
        except SetupError as error:
            raise SetupError(
                f"{app.name} is deployed, but its check failed. {error}\n{where_the_log_is(app)}"
            ) from None

    def _wait_until_up(self, http: httpx.Client) -> None:
        """Asks with HEAD, which runs nothing and has no body, so that the call itself is made only once."""
        last = ""

        def answer() -> httpx.Response | None:
            nonlocal last
            try:
                response = http.head(self._path, timeout=20)
            except httpx.TransportError as error:
                last = str(error) or type(error).__name__
                return None
            last = _status(response)
            return None if response.status_code in _NOT_UP else response

        try:
            response = wait_for("the app to answer", answer, SECONDS_TO_COME_UP)
        except OutOfPatience as error:
            raise SetupError(f"{error} The last try got: {last.rstrip('.')}.") from None
        # Apps sends a caller whom it does not know to a login page.
        if response.status_code in (302, 401, 403):
            raise SetupError(
                f"The call was turned away with {last}. An app takes only Databricks' OAuth tokens, on routes under "
                f"/api/, from callers with CAN_USE on it. {_ONLY_OAUTH}. A server with its own api_token or "
                "authenticate= may refuse those too."
            )

    def _invoke(self, url: str) -> None:
        with Client(url, auth=self._auth, retry_for=20) as client:
            try:
                # The server ends it at the limit, so nothing stays running whatever becomes of this command.
                id = client.submit(self._input, timeout=SECONDS_FOR_A_TURN, metadata={"agentkit": "check"}).id
            except CallError as error:
                raise SetupError(f"The call was refused. {error}") from None
            try:
                client.wait(id, timeout=SECONDS_FOR_A_TURN)
            except CallError as error:
                if error.code not in ("WAIT_TIMEOUT", "TIMEOUT"):
                    raise SetupError(f"The invocation {id} failed. {str(error).rstrip('.')}.{self._hint}") from None
                with suppress(CallError):
                    client.cancel(id)
                raise SetupError(f"The invocation {id} did not end within {SECONDS_FOR_A_TURN:g} s.") from None

    def _post(self, http: httpx.Client) -> None:
        deadline, start = time.monotonic() + SECONDS_FOR_A_TURN, ""
        try:
            with http.stream("POST", self._path, json=self._input, timeout=SECONDS_FOR_A_TURN) as response:
                for text in response.iter_text():
                    start = (start + text)[:300]
                    if time.monotonic() > deadline:  # a stream that never ends is never silent for long
                        raise SetupError(f"The reply did not end within {SECONDS_FOR_A_TURN:g} s.")
        except httpx.HTTPError as error:
            raise SetupError(f"The call got no whole reply: {str(error) or type(error).__name__}.") from None
        if response.status_code in (404, 405):
            raise SetupError(f"The server takes no POST at {self._path}. Name its route with --check-path.")
        if not response.is_success:
            raise SetupError(f"The reply was {_status(response)}: {' '.join(start.split())}{self._hint}")


def _status(response: httpx.Response) -> str:
    return f"{response.status_code} {response.reason_phrase}"

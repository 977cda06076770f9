"""The SDK's own ways to sign in, with a limit on every renewal of a token."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from databricks.sdk.config import Config
from databricks.sdk.credentials_provider import (
    CredentialsProvider,
    CredentialsStrategy,
    DefaultCredentials,
    OAuthCredentialsProvider,
)
from databricks.sdk.oauth import Refreshable

from agentkit.config import signing_in


class _EarlyRenewals:
    """Takes the place of the SDK's executor, in which a renewal that hangs would keep the process from ending."""

    submit = staticmethod(signing_in.begin)


# The SDK's only setting for this turns early renewal off, and then a short outage at a token's expiry fails requests.
Refreshable._EXECUTOR = _EarlyRenewals()  # type: ignore[assignment]


class LimitedCredentials(CredentialsStrategy):
    def __init__(self) -> None:
        self._default = DefaultCredentials()

    def auth_type(self) -> str:
        return self._default.auth_type()

    def __call__(self, cfg: Config) -> CredentialsProvider:
        provider = self._default(cfg)
        if self.auth_type() == "pat":  # there is nothing to renew
            return provider
        renewals = _Renewals(provider, lambda: self._default(cfg))

        def headers() -> dict[str, str]:
            return dict(renewals.ask("__call__"))

        if isinstance(provider, OAuthCredentialsProvider):
            return OAuthCredentialsProvider(headers, lambda: renewals.ask("oauth_token"))
        return headers


class _Renewals:
    """Callers share the question that is under way, so a hang costs one thread however many of them wait."""

    def __init__(self, provider: CredentialsProvider, replace: Callable[[], CredentialsProvider]) -> None:
        self._provider: CredentialsProvider | None = provider
        self._replace = replace
        self._lock = threading.Lock()
        self._asking: dict[str, Future[Any]] = {}

    def ask(self, method: str) -> Any:
        with self._lock:
            asking = self._asking.get(method)
            if asking is None or asking.done():
                asking = self._asking[method] = signing_in.begin(lambda: self._call(method))
        try:
            return signing_in.outcome(asking)
        finally:
            with self._lock:
                if not asking.done() and self._asking.get(method) is asking:
                    # The renewal that hangs holds its provider's lock, perhaps for ever.
                    self._provider, self._asking = None, {}

    def _call(self, method: str) -> Any:
        provider = self._provider = self._provider or self._replace()
        return getattr(provider, method)()

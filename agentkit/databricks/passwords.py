"""Keeps a valid Lakebase password at hand, for every thread and event loop of the process."""

import functools
import logging
import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from agentkit.databricks.lakebase import Password, find_endpoint, mint_password
from agentkit.databricks.workspace import HOW_TO_SIGN_IN, sign_in
from agentkit.errors import SetupError

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

log = logging.getLogger("agentkit")

_SECONDS_BETWEEN_MINTS = 1.0
_REQUEST_SECONDS = 10
# A mint is several requests, each with a limit of its own. After this long, new callers start another.
_SECONDS_UNTIL_LOST = 60.0
# Shares of a password's lifetime.
_RENEW_AFTER = 0.5
_RETRY_AFTER = 0.01
_USABLE_FOR = 0.98


class Passwords:
    """Mints in a thread of its own, one password at a time, and again halfway through each password's life."""

    def __init__(self, host: str, endpoint: str | None) -> None:
        self._host = host
        self._endpoint = endpoint
        self._client: WorkspaceClient | None = None
        self._lock = threading.Lock()
        self._password: Password | None = None
        self._usable_until = -math.inf
        self._minting: Future[Password] | None = None
        self._minting_from = -math.inf
        self._renewal: threading.Timer | None = None

    def get(self) -> Future[Password]:
        """Never blocks. The future is done already if a valid password is cached, and fails with a `SetupError`."""
        with self._lock:
            if self._password is None or time.monotonic() >= self._usable_until:
                return self._start_minting()
            cached: Future[Password] = Future()
            cached.set_result(self._password)
            return cached

    def discard(self, password: Password) -> None:
        """For a password that Postgres refused. Those who bring the same news later leave its successor alone."""
        with self._lock:
            if self._password is password:
                self._password = None

    def _start_minting(self) -> Future[Password]:
        now = time.monotonic()
        if self._minting is None or now > self._minting_from + _SECONDS_UNTIL_LOST:
            self._minting_from = max(now, self._minting_from + _SECONDS_BETWEEN_MINTS)
            self._minting = Future()
            self._minting.set_running_or_notify_cancel()  # one who stops waiting must not cancel it for the others
            _later(self._minting_from - now, functools.partial(self._deliver, self._minting))
        return self._minting

    def _deliver(self, minting: Future[Password]) -> None:
        try:
            password = self._mint()
        except SetupError as error:
            with self._lock:
                self._minting = self._client = None  # the next try reads the credentials anew
                if self._password and time.monotonic() < self._usable_until:
                    log.warning("The Lakebase token was not renewed, and the current one stays in use. %s", error)
                    self._renew_in(self._password.lifetime * _RETRY_AFTER)
            minting.set_exception(error)
        else:
            with self._lock:
                self._minting, self._password = None, password
                self._usable_until = time.monotonic() + password.lifetime * _USABLE_FOR
                self._renew_in(password.lifetime * _RENEW_AFTER)
            minting.set_result(password)

    def _renew_in(self, seconds: float) -> None:
        """Connections outlive passwords. Renewing only on demand would make every failover wait for the workspace."""

        def renew() -> None:
            with self._lock:
                self._start_minting()

        if self._renewal:
            self._renewal.cancel()
        self._renewal = _later(seconds, renew)

    def _mint(self) -> Password:
        try:
            client = self._client = self._client or sign_in(http_timeout_seconds=_REQUEST_SECONDS)
            self._endpoint = self._endpoint or find_endpoint(client, self._host)
            return mint_password(client, self._endpoint)
        except SetupError as error:
            raise SetupError(f"The database has no password, so it needs a token from Databricks. {error}") from None
        except Exception as error:  # the SDK's failures have no common class
            raise SetupError(self._explain(error)) from None

    def _explain(self, error: Exception) -> str:
        from databricks.sdk.errors import BadRequest, NotFound, PermissionDenied, Unauthenticated

        if isinstance(error, Unauthenticated | ValueError):  # the latter is how it reports a failed OAuth sign-in
            cure = HOW_TO_SIGN_IN
        elif isinstance(error, NotFound | BadRequest):
            cure = "Check LAKEBASE_ENDPOINT, and that you are signed in to the database's workspace."
        elif isinstance(error, PermissionDenied):
            cure = "Have the project's owner let you use it, or sign in as somebody else with --profile."
        else:
            cure = "Check that the workspace in DATABRICKS_HOST, or in your profile, can be reached."
        # Later lines quote the exchange, and a complaint about a malformed header quotes the header.
        reason = re.sub(r"Bearer .*", "Bearer ...", str(error).partition("\n")[0]).rstrip(".")
        return f"Databricks gave no token for {self._endpoint or self._host}: {reason}. {cure}"


@functools.cache
def shared_passwords(host: str, endpoint: str | None, role: str | None) -> Passwords:
    """The one source for a database and a role, so that a process searches and signs in only once."""
    return Passwords(host, endpoint)


def _later(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.name, timer.daemon = "agentkit passwords", True  # a silent workspace must not keep the process from ending
    timer.start()
    return timer

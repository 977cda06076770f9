"""The one limit on signing in to Databricks. Its SDK sets none on a browser login, or on a program that it runs."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from agentkit.errors import SetupError

T = TypeVar("T")

SECONDS = 60.0


def begin(work: Callable[[], T]) -> "futures.Future[T]":
    """Runs `work` in a daemon thread. An executor's thread would keep the process from ending."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="agentkit sign-in", daemon=True).start()
    return future


def outcome(signing_in: "futures.Future[T]") -> T:
    """What the work returns or raises, or a `SetupError` once the limit has passed."""
    if not futures.wait([signing_in], SECONDS).done:
        raise SetupError(
            f"Gave up signing in to Databricks after {SECONDS:g} s. A browser login was not completed, `databricks "
            "auth token` or `az` hung, or the workspace did not answer. Check that its host can be reached, run "
            "`databricks auth login` (or `az login`) by itself, and try again."
        )
    return signing_in.result()

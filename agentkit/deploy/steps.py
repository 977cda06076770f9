"""The steps of a deploy or a deletion: what they say, how they wait, and how they fail."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from databricks.sdk.errors import NotFound, PermissionDenied, Unauthenticated

from agentkit.errors import SetupError

T = TypeVar("T")

PATIENCE = 20 * 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 5.0


class OutOfPatience(SetupError):
    """A wait has reached its limit."""


@dataclass(frozen=True)
class Step:
    """`text` is an order, such as "Create the app shop". Running a step twice does no harm."""

    text: str
    run: Callable[[], object]


def run_steps(steps: Sequence[Step], report: Callable[[str], None]) -> None:
    for number, step in enumerate(steps, 1):
        report(f"[{number}/{len(steps)}] {step.text}")
        try:
            with explained(step.text[0].lower() + step.text[1:]):
                step.run()
        except SetupError as error:
            raise SetupError(f"{error}\nThe same command can be run again.") from None


@contextmanager
def explained(task: str) -> Iterator[None]:
    """Turns whatever the SDK raises into one message. Its own errors and the network's are all `OSError`s."""
    try:
        yield
    except (OSError, ValueError) as error:  # a ValueError is a sign-in that could not be renewed
        gave_up_on = error.__cause__ if isinstance(error, TimeoutError) else None
        # A dump of the request may follow the first line, and a token with a stray line break is quoted in it.
        reason = re.split(r"\n|Bearer ", str(gave_up_on or error))[0].rstrip(". ")
        raise SetupError(f"Could not {task}: {reason}.{_cure(error)}") from None


def wait_for(what: str, probe: Callable[[], T | None], seconds: float | None = None) -> T:
    """The first true value of `probe`. The SDK's own waiters miss a cancellation, and some never give up."""
    seconds = PATIENCE if seconds is None else seconds
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise OutOfPatience(f"Gave up waiting for {what} after {seconds / 60:g} minutes.")
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return found


def if_found(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except NotFound:
        return None


def _cure(error: Exception) -> str:
    if isinstance(error, Unauthenticated):
        return " Sign in with `databricks auth login`, and name the profile with --profile."
    if isinstance(error, PermissionDenied):
        return " Ask its owner or a workspace admin for the permission."
    return ""

"""Runs checks one after another, each within a time limit, and turns however they end into findings."""

import re
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Literal

from agentkit.errors import SetupError
from agentkit.store.threads import Threads

Status = Literal["ok", "warning", "problem", "skipped"]

Probe = Callable[[], str]
"""Returns what it found to be in order. It raises `SetupError` for a problem, or else `Caution` or `Skip`."""

_LONGEST_MESSAGE = 1500
# Anything shorter is no secret, and hiding it would garble ordinary words.
_SHORTEST_SECRET = 8


class Caution(Exception):
    """The agent can run, but worse than it might, or the check cannot tell. The message names the cure."""


class Skip(Exception):
    """There is nothing to check. The message says why."""


class Absent(Caution):
    """A caution that leaves nothing for the dependent checks to look at."""


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    message: str


class Checks:
    """They take turns, so that one cannot slow down what another measures, or take its connection."""

    def __init__(self, seconds: float, report: Callable[[Finding], None]) -> None:
        self._seconds = seconds
        self._report = report
        self._secrets: set[str] = set()
        self._obstacles: dict[str, str] = {}  # by a check's name, why those that need it cannot run

    def hide(self, secret: str | None) -> None:
        """A server's complaint may quote the credential that it was sent."""
        if secret and len(secret) >= _SHORTEST_SECRET:
            self._secrets.add(secret)

    def run(self, name: str, probe: Probe, *, needs: str | None = None, if_silent: str = "") -> None:
        """`needs` is the name of an earlier check. `if_silent` is the cure for a probe that runs out of time."""
        if obstacle := self._obstacles.get(needs or ""):
            self._obstacles[name] = obstacle
            self._report(Finding(name, "skipped", obstacle))
            return
        status: Status
        try:
            status, message = "ok", self._within_limit(probe, if_silent)
        except Caution as caution:
            status, message = "warning", str(caution)
            if isinstance(caution, Absent):
                self._obstacles[name] = f"There is no {name} to check."
        except Skip as skip:
            status, message = "skipped", str(skip)
            self._obstacles[name] = f'Needs "{name}", which was skipped.'
        except Exception as error:  # even a failure that nobody foresaw must leave the other checks to run
            status = "problem"
            message = str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {first_line(error)}"
            self._obstacles[name] = f'Needs "{name}", which has a problem.'
        self._report(Finding(name, status, self._fit_to_show(message)))

    def _within_limit(self, probe: Probe, if_silent: str) -> str:
        """A probe that hangs is left behind in its thread, which does not keep the process from ending."""
        threads = Threads(1, "agentkit doctor")
        result = threads.submit(probe)
        threads.close()
        if not wait([result], self._seconds).done:
            raise SetupError(f"No answer came within {self._seconds:g} s. {if_silent} --timeout allows more time.")
        return result.result()

    def _fit_to_show(self, message: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            message = message.replace(secret, "[hidden]")
        message = re.sub(r"Bearer \S+", "Bearer [hidden]", message)
        # A server's own words are in the middle, and the cure is at the end.
        half = _LONGEST_MESSAGE // 2
        return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def first_line(error: BaseException) -> str:
    """Later lines may quote a whole exchange."""
    return str(error).partition("\n")[0].rstrip(".")

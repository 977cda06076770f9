"""What the kit's calls share: the way to the server's loop, and waiting for the server to get somewhere."""

import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from agentkit.service.invocations import Invocations
from agentkit.testing.host import Host
from agentkit.testing.loop import LoopThread
from agentkit.testing.schema import Schema, Unfinished

T = TypeVar("T")

_PAUSE_SECONDS = 0.005
_SECONDS_FOR_OTHER_THREADS = 1.0  # in which one of them may yet send the signal
_LEAST_SECONDS_FOR_A_CALL = 2.0
_MOST_SHOWN = 10


@dataclass(frozen=True)
class Look:
    unfinished: list[Unfinished]
    is_at_rest: bool
    """Whether nothing will happen until the test acts or time passes."""

    @property
    def seconds_left(self) -> float:
        return min((row.seconds_left for row in self.unfinished if row.seconds_left is not None), default=math.inf)


class Rig:
    def __init__(self, loop: LoopThread, host: Host, schema: Schema, patience: float) -> None:
        self.host = host
        self.schema = schema
        self._is_open = True
        self._loop = loop
        self._patience = patience

    def call(self, work: Coroutine[Any, Any, T], at_least: float = _LEAST_SECONDS_FOR_A_CALL) -> T:
        if not self._is_open:
            work.close()
            raise RuntimeError("this test's server has stopped; use it inside its `with serve(app)` block")
        return self._loop.call(work, max(self._patience, at_least))

    def close(self, seconds: float) -> None:
        try:
            self.call(self.host.stop(), seconds)
        finally:
            self._is_open = False

    def as_owner(self, owner: str, act: Callable[[Invocations], Awaitable[T]], operator: bool = False) -> T:
        if not isinstance(operator, bool):
            raise TypeError(f"operator is True or False, not {operator!r:.80}")
        return self.call(self.host.as_owner(owner, act, operator))

    def wait_for_rest(self) -> None:
        next(look for look in self._looks("The agent was still at work") if look.is_at_rest)

    def wait_for_end(self, id: str) -> None:
        busy_at = began = time.monotonic()
        for look in self._looks(f"The run {id} had not ended"):
            if all(row.id != id or row.state == "stopping" for row in look.unfinished):
                return
            now = time.monotonic()
            if not look.is_at_rest or now + look.seconds_left < began + self._patience:
                busy_at = now
            elif now - busy_at > _SECONDS_FOR_OTHER_THREADS:
                cure = "Send a signal with run.signal(), or let the time pass with agent.skip()."
                raise TimeoutError(f"The run {id} cannot end while the test waits. {cure}\n{self.describe()}")

    def skip(self, seconds: float) -> None:
        """Stops at each time that something is due, since what follows may begin a wait of its own."""
        for look in self._looks("The skip had not ended"):
            if look.is_at_rest:
                if seconds <= 0:
                    return
                leap = min(seconds, look.seconds_left)
                self.schema.bring_forward(leap)
                self.call(self.host.bring_forward(leap))
                seconds -= leap

    def describe(self) -> str:
        """What each unfinished run is doing, the busy ones first."""
        whereabouts = self.call(self.host.whereabouts())
        rows = sorted(self.schema.survey().unfinished, key=lambda row: bool(row.waiting_for))[:_MOST_SHOWN]
        return "\n".join(f"{row.id} {_doing(row, whereabouts.get(row.key, ''))}" for row in rows)

    def _looks(self, complaint: str) -> Iterator[Look]:
        deadline = time.monotonic() + self._patience
        while True:
            yield self._look()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{complaint} after {self._patience:g} s (patience).\n{self.describe()}")
            time.sleep(_PAUSE_SECONDS)

    def _look(self) -> Look:
        # Memory comes first. A handler that rested then, and has had no letter by the survey, has not moved since.
        resting = self.call(self.host.resting())
        survey = self.schema.survey()
        if any(row.is_due or row.state == "ready" for row in survey.unfinished):
            self.call(self.host.hurry())

        def rests(row: Unfinished) -> bool:
            if row.is_due:
                return False
            if row.state == "active":
                return bool(row.waiting_for) and resting.get(row.key) == row.last_letter
            return row.state in ("waiting", "blocked", "delayed")

        return Look(survey.unfinished, not survey.has_mail and all(map(rests, survey.unfinished)))


def _doing(row: Unfinished, stack: str) -> str:
    if row.waiting_for:
        waits = (f"the {wait['kind']} {wait['name']!r}".removesuffix(" None") for wait in row.waiting_for)
        due = "" if row.seconds_left is None else f", for up to {timedelta(seconds=max(round(row.seconds_left), 0))}"
        return f"waits for {' and '.join(waits)}{due}."
    if stack:
        return f"is running, here:\n{stack}"
    return "waits for its turn in its session." if row.state == "blocked" else "waits for a slot."

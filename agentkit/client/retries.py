"""Decides how long to pause after a setback, and when to give up."""

import random
import time
from dataclasses import dataclass

import httpx

from agentkit.client.replies import Setback
from agentkit.errors import CallError

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_SECONDS_FOR_FIRST_CONTACT = 2.0


@dataclass(slots=True)
class Peer:
    """What the calls of one client share."""

    url: httpx.URL
    retry_for: float
    reached: bool = False  # until then, a refused connection more likely means a wrong address than a restart

    def __post_init__(self) -> None:
        if not self.retry_for >= 0:
            raise ValueError(f"retry_for must be 0 or more seconds, not {self.retry_for}")

    def __str__(self) -> str:
        return str(self.url.copy_with(userinfo=b"")).rstrip("/")


class Retries:
    """One call's budget: `retry_for` seconds from the first setback since the last progress."""

    def __init__(self, peer: Peer, advice: str | None) -> None:
        """`advice` tells a caller how to go on once the budget is spent."""
        self._peer = peer
        self._advice = advice
        self._pause = _FIRST_PAUSE
        self._tried_at = time.monotonic()
        self._failing_since: float | None = None

    def note_try(self) -> None:
        self._tried_at = time.monotonic()

    def note_progress(self) -> None:
        self._failing_since = None

    def pause_after(self, setback: Setback) -> float:
        """The seconds to wait before the next try. Raises if there is to be none."""
        now, peer = time.monotonic(), self._peer
        peer.reached |= setback.connected
        if self._failing_since is None:
            self._failing_since = now
        budget = peer.retry_for if peer.reached else min(peer.retry_for, _SECONDS_FOR_FIRST_CONTACT)
        deadline = self._failing_since + budget
        left = max(deadline - now, 0)
        # The budget is judged at the start of a try. A long try may have been held by a server that was at work.
        if not budget or self._tried_at >= deadline or setback.retry_after > left:
            raise self._give_up(setback.error) from setback.error.__cause__
        if now - self._tried_at > _LONGEST_PAUSE:
            self._pause = _FIRST_PAUSE
        pause = setback.retry_after + self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return min(pause, left)

    def _give_up(self, last: CallError) -> CallError:
        if not self._peer.reached:
            message = f"Cannot connect to {self._peer}: {last.message} Check the URL, and that the server is running."
        else:
            message = f"Gave up on {self._peer}: {last.message}"
            if self._advice:
                message += f" {self._advice}"
        return CallError(last.code, message, last.status)

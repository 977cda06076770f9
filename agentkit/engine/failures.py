"""Makes background work that keeps failing show in the log, without flooding it."""

import logging
import math
import time

from agentkit.store.errors import StoreError, Unavailable

log = logging.getLogger("agentkit")

_SECONDS_BETWEEN_WARNINGS = 60


class FailureLog:
    """One job's failures. A single one is routine, and an outage is reported by `Health`, once for all jobs."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._failing = False
        self._warned_at = -math.inf

    def note_success(self) -> None:
        self._failing = False

    def note_failure(self, error: StoreError) -> None:
        again, self._failing = self._failing, not isinstance(error, Unavailable)
        if again and self._failing and time.monotonic() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            log.warning("%s keeps failing: %s", self._job, error)
        else:
            log.debug("%s failed: %s", self._job, error)

"""Finds out whether this process can store, start and finish work, and says so once when it cannot."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Protocol

from agentkit.engine.loops import Loop
from agentkit.store.errors import Contended, Rejected, StoreError, Strained, Unavailable
from agentkit.store.functions import Functions
from agentkit.store.records import Offer
from agentkit.store.store import Store

log = logging.getLogger("agentkit")

_CHECK_SECONDS = 0.5
_SECONDS_OF_BEING_BUSY = 3.0


class Part(Protocol):
    @property
    def failure(self) -> Exception | None:
        """Why it cannot do its job now, if that is so."""


class Health:
    """A failed call may be one item's fault. So the link's own function is then tried with nothing to store.

    That also opens each link at the start, ahead of the readers, and tells when one that has no traffic is back.
    """

    def __init__(self, worker: str, store: Store, parts: Mapping[str, Part]) -> None:
        self.loop = Loop(self.check, lambda: _CHECK_SECONDS)
        self.problem: str | None = None
        """What the process cannot do, and why."""
        no_slots = Offer(worker, 0, 0)
        probes: dict[str, tuple[Functions, Callable[[Functions], Awaitable[object]]]] = {
            "accept work": (store.accepts, lambda link: link.accept_invocations([], no_slots, False, 0, False, None)),
            "store events": (store.appends, lambda link: link.append_events([], worker)),
            "store results": (store.finishes, lambda link: link.finish_attempts([], no_slots, 0)),
            "claim work": (store.control, lambda link: link.claim_invocations(no_slots)),
            "store large items": (store.spare, lambda link: link.save_steps([])),
        }
        self._probes = {job: _Probe(store, link, partial(call, link)) for job, (link, call) in probes.items()}
        self._parts: dict[str, Part] = {**self._probes, **parts}
        self._gauge = store.metrics.unready
        self._failing_since: dict[str, float] = {}
        self._logged: set[str] = set()

    async def check(self) -> None:
        for probe in self._probes.values():
            await probe.run_if_needed()
            self._judge()

    def _judge(self) -> None:
        now = time.monotonic()
        failures = {job: part.failure for job, part in self._parts.items() if part.failure}
        self._failing_since = {job: self._failing_since.get(job, now) for job in failures}
        problems = {
            f"cannot {job}: {failure}": failure
            for job, failure in failures.items()
            if not isinstance(failure, Contended | Strained) or now - self._failing_since[job] > _SECONDS_OF_BEING_BUSY
        }
        before, self.problem = self.problem, next(iter(problems), None)
        self._gauge.set(bool(problems))
        for problem, failure in problems.items():
            # An outage has many wordings, and is told of once. A refusal with a cause of its own gets a line too.
            is_news = isinstance(failure, Rejected) and str(failure) not in self._logged
            if is_news or not self._logged:
                self._logged.add(str(failure))
                log.warning("This server is not ready, because it %s", problem)
        if before and not problems:
            self._logged.clear()
            log.info("This server is ready again.")


class _Probe:
    def __init__(self, store: Store, functions: Functions, call: Callable[[], Awaitable[object]]) -> None:
        self._failure: StoreError | None = None
        self._link = store.links[functions]
        self._call = call

    @property
    def failure(self) -> StoreError | None:
        return self._failure or self._link.disk_fault

    async def run_if_needed(self) -> None:
        if not self._link.needs_probe:
            return
        self._link.needs_probe = False
        try:
            try:
                await self._call()
            except Unavailable:  # most often only the connection has died, or a reader had to give one up
                await asyncio.sleep(0.1)
                await self._call()
        except StoreError as error:
            self._failure = error
        else:
            self._failure = None

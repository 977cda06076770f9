"""The long chores, which go on in short batches: retention, and keeping the list of sessions true."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from agentkit.settings import Settings
from agentkit.store.batching import MAX_ROWS
from agentkit.store.errors import Contended, StoreError
from agentkit.store.store import Store

_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 3600.0
_SECONDS_OF_CATALOGUING_AT_START = 2.0
_MAX_DAYS = 365_000  # much more would reach back past the first date that Postgres knows


@dataclass
class _Sweep:
    do_batch: Callable[[float], Awaitable[bool]]
    """Is given the seconds since the sweep fell due, and returns whether it goes on."""
    pause: float
    due: float


class Tidying:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._functions = store.control
        self._expired = store.metrics.deleted["unused_session"]
        self._expired_until: str | None = None
        self._sweeps: list[_Sweep] = []
        self._add(self._catalogue, float("inf"))
        self._add(self._drop_purged_sessions, _PAUSE_SECONDS)
        if settings.retention_days:
            self._retention = _seconds(settings.retention_days)
            self._add(self._purge, _PAUSE_SECONDS)
        if settings.session_retention_days:
            self._session_retention = _seconds(settings.session_retention_days)
            # Each sweep looks again at the old sessions that have work ahead of them.
            self._add(self._expire, min(max(self._session_retention / 100, _PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))

    async def begin(self) -> None:
        """After an upgrade from format 1, lists the latest sessions before the first request can ask for them."""
        deadline = time.monotonic() + _SECONDS_OF_CATALOGUING_AT_START
        with suppress(StoreError):
            while time.monotonic() < deadline and await self._catalogue(0):
                pass

    async def do_batch(self) -> bool:
        """One for each sweep that is due. Returns whether any goes on."""
        goes_on = False
        for sweep in self._sweeps:
            if (since_due := time.monotonic() - sweep.due) >= 0:
                with suppress(Contended):
                    if await sweep.do_batch(since_due):
                        goes_on = True
                    else:
                        sweep.due = time.monotonic() + sweep.pause
        return goes_on

    def _add(self, do_batch: Callable[[float], Awaitable[bool]], pause: float) -> None:
        self._sweeps.append(_Sweep(do_batch, pause, time.monotonic()))

    async def _catalogue(self, _: float) -> bool:
        return await self._functions.catalogue_sessions(MAX_ROWS)

    async def _drop_purged_sessions(self, _: float) -> bool:
        return await self._functions.drop_purged_sessions(MAX_ROWS) == MAX_ROWS

    async def _purge(self, since_due: float) -> bool:
        """Takes only what had expired when the sweep fell due, so that it ends even under steady load."""
        return bool(await self._functions.purge_finished(self._retention + since_due, MAX_ROWS))

    async def _expire(self, since_due: float) -> bool:
        expiry = await self._functions.expire_sessions(self._session_retention + since_due, self._expired_until)
        self._expired.add(expiry.deleted)
        self._expired_until = expiry.after
        return expiry.after is not None


def _seconds(days: float) -> float:
    return min(days, _MAX_DAYS) * 86_400

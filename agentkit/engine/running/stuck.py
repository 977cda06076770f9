"""Handlers that were cancelled, and run on. Python cannot stop them, so they are shown and their slots taken back."""

import asyncio
import logging
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from agentkit.telemetry.metrics.instruments import Number

log = logging.getLogger("agentkit")

SECONDS_TO_STOP = 5  # as long as the database keeps a stopped handler's session for it


class StuckHandlers:
    def __init__(self, gauge: Number) -> None:
        self._gauge = gauge
        self._running: set[asyncio.Future[Any]] = set()

    def add(self, task: asyncio.Task[None]) -> None:
        log.warning(
            "The handler still runs %g s after it was cancelled; it may have caught CancelledError. It can store "
            "nothing, and its slot goes to other work. It is waiting here:\n%s",
            SECONDS_TO_STOP,
            where_is(task),
        )
        self._count(task)

    def add_step(self, running: asyncio.Future[Any], thread: int) -> None:
        log.warning(
            "A sync step still runs %g s after it was cancelled, and another thread takes its place. It is here:\n%s",
            SECONDS_TO_STOP,
            "".join(traceback.format_stack(sys._current_frames().get(thread))).rstrip(),
        )
        self._count(running)

    def _count(self, running: asyncio.Future[Any]) -> None:
        self._running.add(running)
        self._gauge.set(len(self._running))
        running.add_done_callback(self._remove)

    def _remove(self, running: asyncio.Future[Any]) -> None:
        self._running.discard(running)
        self._gauge.set(len(self._running))


def where_is(task: asyncio.Task[None]) -> str:
    return "".join(traceback.StackSummary.extract(_frames(task.get_coro())).format()).rstrip()


def _frames(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    """A task's own `get_stack` gives only the outermost frame."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await

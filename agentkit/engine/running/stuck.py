"""Handlers that were cancelled, and run on. Python cannot stop them, so they are shown and their slots taken back."""

import asyncio
import logging
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from agentkit.telemetry.metrics.instruments import Number

log = logging.getLogger("agentkit")


class StuckHandlers:
    def __init__(self, gauge: Number) -> None:
        self._gauge = gauge
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, task: asyncio.Task[None], seconds: float) -> None:
        stack = "".join(traceback.StackSummary.extract(_frames(task.get_coro())).format()).rstrip()
        log.warning(
            "The handler still runs %g s after it was cancelled; it may have caught CancelledError. It can store "
            "nothing, and its slot goes to other work. It is waiting here:\n%s",
            seconds,
            stack,
        )
        self._tasks.add(task)
        self._gauge.set(len(self._tasks))
        task.add_done_callback(self._remove)

    def _remove(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._gauge.set(len(self._tasks))


def _frames(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    """A task's own `get_stack` gives only the outermost frame."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await

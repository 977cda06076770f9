"""Starts the drain at the signal. An ASGI server would tell the application only after its streams had closed."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from types import FrameType
from typing import Any

from agentkit.engine.worker import Worker


@contextmanager
def drain_on_signal(worker: Worker) -> Iterator[None]:
    """Puts the drain in front of the server's own handlers, which run when it is over. A second Ctrl-C hurries it."""
    loop = asyncio.get_running_loop()
    context = copy_context()
    originals: dict[int, Callable[[int, FrameType | None], Any]] = {}

    def begin(number: int) -> None:
        if not worker.draining:
            worker.drain().add_done_callback(lambda _: originals[number](number, None))
        elif worker.drain().done():
            originals[number](number, None)
        elif number == signal.SIGINT:
            # Not on SIGTERM: supervisors repeat that one without meaning haste.
            worker.hurry()

    def handle(number: int, _: FrameType | None) -> None:
        # This runs in the context of whatever the signal interrupted, which may be a handler with its log label.
        loop.call_soon_threadsafe(begin, number, context=context)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            original = signal.getsignal(number)
            if callable(original) and original is not signal.default_int_handler:
                originals[number] = original
                signal.signal(number, handle)
    try:
        yield
    finally:
        for restored, original in originals.items():
            signal.signal(restored, original)

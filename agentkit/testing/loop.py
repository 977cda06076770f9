"""The event loop on which tests' servers run. It has a thread of its own, so a test may block or be async."""

import asyncio
import concurrent.futures
import sys
import threading
import traceback
from collections.abc import Coroutine
from contextvars import Context
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="agentkit testing", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def call(self, work: Coroutine[Any, Any, T], seconds: float) -> T:
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("agentkit.testing blocks, so a handler or its mock can call it only from a sync step")
        future = self.submit(work)
        if not concurrent.futures.wait([future], seconds).done:
            stack = "".join(traceback.format_stack(sys._current_frames()[self._thread.ident or 0], limit=3))
            future.cancel()
            raise TimeoutError(f"The server did not answer within {seconds:g} s. Its event loop is here:\n{stack}")
        return future.result()


@cache
def shared_loop() -> LoopThread:
    """One for all tests, because a program's clients and locks are bound to the loop that first uses them."""
    return LoopThread()

"""Threads for blocking calls. asyncio's own executor is shared with users' code, and a process waits for it to exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Job = tuple[Future[Any], Callable[[], Any]]


class Threads:
    """Starts up to `size` of them as they are needed. Further calls wait their turn."""

    def __init__(self, size: int, name: str) -> None:
        self._size = size
        self._name = name
        self._started = 0
        self._idle = threading.Semaphore(0)
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        if not self._idle.acquire(blocking=False) and self._started < self._size:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
            self._started += 1
        future: Future[T] = Future()
        self._jobs.put((future, partial(copy_context().run, function, *arguments)))
        return future

    def close(self) -> None:
        """Lets each thread end once it is idle."""
        for _ in range(self._started):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            _do(*job)
            del job  # or an idle thread would keep the last result alive
            self._idle.release()


def _do(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


async def in_own_thread(function: Callable[..., T], *arguments: Any) -> T:
    threads = Threads(1, "agentkit")
    try:
        return await asyncio.wrap_future(threads.submit(function, *arguments))
    finally:
        threads.close()

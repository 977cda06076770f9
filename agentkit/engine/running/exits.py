"""Keeps `sys.exit()` in a handler's child task, such as a tool's, from stopping the whole event loop."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from agentkit.telemetry.logs import current_claim


@contextmanager
def contain_exits() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    previous: Any = loop.get_task_factory()

    def create(coroutine: Any, options: dict[str, Any]) -> "asyncio.Future[Any]":
        return previous(loop, coroutine, **options) if previous else asyncio.Task(coroutine, loop=loop, **options)

    def factory(_: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Future[Any]":
        if current_claim.get() is None:
            return create(coroutine, options)
        task = create(_contained(coroutine), options)
        task.add_done_callback(lambda _: coroutine.close())  # it never starts if the task is cancelled first
        return task

    loop.set_task_factory(factory)
    try:
        yield
    finally:
        loop.set_task_factory(previous)


async def _contained(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"a task of the handler raised {type(error).__name__}") from error

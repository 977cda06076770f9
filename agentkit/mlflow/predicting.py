"""Runs a blocking prediction beside the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from threading import Event
from typing import Any

import anyio

_MOST_AHEAD = 64


async def relay_from_thread(
    source: Generator[dict[str, Any], None, None], hear: Callable[[dict[str, Any]], Awaitable[None]]
) -> None:
    """One thread runs all of `source`, since MLflow's spans belong to the thread that opened them.

    It goes on from a token at once. After anything else, such as a tool call, it waits for `hear`, which may stop it.
    """
    loop, stopped = asyncio.get_running_loop(), Event()
    unheard: asyncio.Queue[tuple[dict[str, Any], bool] | None] = asyncio.Queue()
    heard = Event()

    def predict() -> None:
        with closing(source):
            for count, event in enumerate(source, 1):
                waits = count % _MOST_AHEAD == 0 or event.get("type") != "response.output_text.delta"
                heard.clear()
                if stopped.is_set():
                    return
                loop.call_soon_threadsafe(unheard.put_nowait, (event, waits))
                if waits and heard.wait() and stopped.is_set():
                    return

    # A limiter of its own: `concurrency` bounds the attempts, and a shared pool would make them wait for each other.
    thread = asyncio.create_task(
        anyio.to_thread.run_sync(predict, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    )
    thread.add_done_callback(lambda _: unheard.put_nowait(None))
    try:
        while taken := await unheard.get():
            event, is_awaited = taken
            await hear(event)
            if is_awaited:
                heard.set()
        await thread
    finally:
        stopped.set()
        heard.set()
        if not thread.cancel():
            thread.exception()  # or asyncio would log a failure that `hear` has got ahead of

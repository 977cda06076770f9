"""The contestant for caps: plain calls, beside an agent whose handler takes 100 ms."""

import asyncio
import time
from typing import Any

from litestar.params import FromPath

from agentkit import DurableAgentServer, InvocationContext

from .work import work

CAP = 10

app = DurableAgentServer()
slow = app.agent("slow", max_active=CAP)
running = asyncio.Event()


@app.recover
@app.invoke
async def invoke(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    return await work(input, context.emit)


@slow.recover
@slow.invoke
async def nap(input: Any, context: InvocationContext) -> list[float]:
    """Returns when it began and ended."""
    await running.wait()
    began = time.time()
    await asyncio.sleep(0.1)
    return [began, time.time()]


@app.post("/running/{on:int}", status_code=200)
async def set_running(on: FromPath[int]) -> int:
    (running.set if on else running.clear)()
    return on

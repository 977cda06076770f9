"""The contestant for steps, children and waits, with default settings."""

import asyncio
import time
from datetime import datetime, timezone
from typing import Any

from agentkit import DurableAgentServer, InvocationContext

from .work import step_result, work

app = DurableAgentServer()


@app.recover
@app.invoke
async def invoke(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    steps = [
        await context.step(f"step {n}", step_result, n, input.get("size", 0)) for n in range(input.get("steps", 0))
    ]
    if "children" in input:
        children = await asyncio.gather(*(context.spawn(f"child {n}", {"echo": n}) for n in range(input["children"])))
        return {"sum": sum(result["echo"] for result in await asyncio.gather(*(each.result() for each in children)))}
    if "until" in input:
        await context.sleep("nap", datetime.fromtimestamp(input["until"], timezone.utc))
    elif "signal" in input:
        await context.wait_for(input["signal"])
    elif not steps:
        return await work(input, context.emit)
    return {"sum": sum(step["number"] for step in steps), "at": time.time(), "attempt": context.attempt}

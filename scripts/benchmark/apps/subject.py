"""AgentKit with what the measures need besides the common work: handlers that wait or crash, and other events."""

import asyncio
import ctypes
import os
from collections import defaultdict
from functools import partial
from typing import Any

from agentkit import DurableAgentServer, InvocationContext

from .work import work

app = DurableAgentServer()
gates: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)


@app.invoke
async def invoke(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    if "sleep" in input:
        return await misbehave(input)
    if "gate" in input:
        await gates[input["gate"]].wait()
        return {"process": os.getpid()}
    emit = partial(context.emit, wait=input.get("wait", True))
    if "content" in input:
        return await work(input, lambda event: emit({**event, "content": input["content"]}))
    return await work(input, emit)


@app.recover
async def recover(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    return await misbehave(input) if "sleep" in input else {"process": os.getpid()}


async def misbehave(input: dict[str, Any]) -> dict[str, Any]:
    await asyncio.sleep(input["sleep"])
    if input.get("exit"):
        os._exit(1)
    ctypes.PyDLL(None).sleep(input.get("hog", 0))  # PyDLL keeps the global lock during the call
    return {}


@app.post("/gates/{name:str}", status_code=200)
async def open_gate(name: str) -> str:
    gates[name].set()
    return "open"

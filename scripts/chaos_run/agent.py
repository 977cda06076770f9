"""The agent under test. It signs all it writes with its attempt, and notes what it does outside the database."""

import asyncio
import json
import os
import secrets
import time
from dataclasses import asdict
from typing import Any

from litestar.connection import ASGIConnection

from agentkit import AgentError, AgentKitClient, DurableAgentServer, InvocationContext, Retry
from agentkit.client import Invocation

from .flows import Flake, Stage
from .ledger import note
from .records import (
    CAPPED,
    HAS_LANGGRAPH,
    IN_CODE,
    ITEMS_PER_APPEND,
    MAX_ACTIVE,
    MAX_ACTIVE_PER_OWNER,
    OWNER_HEADER,
    POISON_EXIT_CODE,
    RETRY_DELAY,
    Outcome,
)

if HAS_LANGGRAPH:
    from .graph import take_turn

RETRY = Retry(attempts=1000, on=Flake, delay=RETRY_DELAY, max_delay=5 * RETRY_DELAY)


async def owner_in_header(request: ASGIConnection[Any, Any, Any, Any]) -> str:
    return request.headers.get(OWNER_HEADER, "")


app = DurableAgentServer(retry=RETRY, authenticate=owner_in_header)
capped = app.agent(CAPPED, retry=RETRY, max_active=MAX_ACTIVE, max_active_per_owner=MAX_ACTIVE_PER_OWNER)
app.schedule(IN_CODE.name, **IN_CODE.definition)


@app.on_finish
async def hear_of_end(invocation: Invocation, context: InvocationContext) -> None:
    """Fails its first attempt for one id in sixteen."""
    fails = context.attempt == 1 and invocation.id.endswith("0")
    outcome = Outcome(invocation.status, invocation.output, invocation.error)
    note(context, "told", json.dumps([invocation.id, asdict(outcome), time.time(), not fails]))
    if fails:
        raise Flake


async def side_effect(context: InvocationContext, name: str, seconds: float) -> dict[str, Any]:
    note(context, "step", name)
    await asyncio.sleep(seconds)
    return {"attempt": context.attempt, "nonce": secrets.token_hex(4)}


async def remember(context: InvocationContext, round: int) -> None:
    """Not in a step, so that every attempt writes, and one that was superseded has something to be refused."""
    client = AgentKitClient(context)
    signed = {"invocation_id": context.invocation_id, "attempt": context.attempt, "round": round}
    items = [{**signed, "part": part} for part in range(ITEMS_PER_APPEND)]
    await client.sessions.append(context.session_id or context.invocation_id, items)
    note(context, "append", round)
    await client.memories.add(context.invocation_id, json.dumps(signed))
    note(context, "add", round)


async def stage_as_step(context: InvocationContext, number: int, stage: list[Any]) -> dict[str, Any]:
    """A wait inside a step stays in memory, and gives up its place under a cap meanwhile."""
    await Stage(context, number).run(*stage, in_memory=False)
    return await side_effect(context, f"step {number}", 0)


async def follow_flow(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    """A step follows each stage, or holds it if `in_steps`.

    A flow that `fails` does not do so again under `retry_of`, which changes its id.
    """
    steps = {}
    for number, stage in enumerate(input["flow"]):
        name = f"step {number}"
        if input.get("in_steps"):
            steps[name] = await context.step(name, stage_as_step, context, number, stage)
        else:
            await Stage(context, number).run(*stage, in_memory=input["in_memory"])
            steps[name] = await context.step(name, side_effect, context, name, 0)
    if input["fails"] and (input["is_child"] or input["name"] == context.invocation_id):
        raise AgentError("PLANNED", f"attempt {context.attempt}")
    return {"attempt": context.attempt, "emitted": 0, "steps": steps, "id": context.invocation_id}


@capped.recover
@capped.invoke
@app.recover
@app.invoke
async def run(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    """Goes through `rounds`, and then returns, fails if `fails`, or ends its process if `poison`.

    A round has writes to memory if `remembers`, a step if `steps`, `unwaited` events, and a waited one if `waited`.
    An input with `chat` is a LangGraph turn instead, and one with `flow` goes through those stages.
    """
    note(context, "start")
    if "chat" in input:
        return {"attempt": context.attempt, "emitted": 0, "steps": {}, "turn": await take_turn(input["chat"], context)}
    if "flow" in input:
        return await follow_flow(input, context)
    steps, emitted = {}, 0
    for round in range(input["rounds"]):
        if input["remembers"]:
            await remember(context, round)
        if input["steps"]:
            name = f"step {round}"
            steps[name] = await context.step(name, side_effect, context, name, input["pause"] / 2)
        for wait in [False] * input["unwaited"] + [True] * input["waited"]:
            id = await context.emit({"type": "tick", "attempt": context.attempt, "n": emitted}, wait=wait)
            emitted += 1
            if wait:
                note(context, "emit", id)
        await asyncio.sleep(input["pause"])
    if input["poison"]:
        note(context, "exit", os.getpid())
        os._exit(POISON_EXIT_CODE)
    if input["fails"]:
        raise AgentError("PLANNED", f"attempt {context.attempt}")
    return {"attempt": context.attempt, "emitted": emitted, "steps": steps}

"""The agent under test. It signs all it writes with its attempt, and notes what it does outside the database."""

import asyncio
import json
import secrets
from pathlib import Path
from typing import Any

from agentkit import AgentError, DurableAgentServer, InvocationContext

NOTES = "notes.jsonl"
"""In the replica's working directory."""

app = DurableAgentServer()


def note(context: InvocationContext, did: str, value: int | str | None = None) -> None:
    with Path(NOTES).open("a") as file:
        file.write(json.dumps([context.invocation_id, context.attempt, did, value]) + "\n")


async def side_effect(context: InvocationContext, name: str, seconds: float) -> dict[str, Any]:
    note(context, "step", name)
    await asyncio.sleep(seconds)
    return {"attempt": context.attempt, "nonce": secrets.token_hex(4)}


@app.recover
@app.invoke
async def run(input: dict[str, Any], context: InvocationContext) -> dict[str, Any]:
    """Goes through `rounds`. Each has a step if `steps`, then `unwaited` events, then a waited one if `waited`."""
    note(context, "start")
    steps, emitted = {}, 0
    for round in range(input["rounds"]):
        if input["steps"]:
            name = f"step {round}"
            steps[name] = await context.step(name, side_effect, context, name, input["pause"] / 2)
        for wait in [False] * input["unwaited"] + [True] * input["waited"]:
            id = await context.emit({"type": "tick", "attempt": context.attempt, "n": emitted}, wait=wait)
            emitted += 1
            if wait:
                note(context, "emit", id)
        await asyncio.sleep(input["pause"])
    if input["fails"]:
        raise AgentError("PLANNED", f"attempt {context.attempt}")
    return {"attempt": context.attempt, "emitted": emitted, "steps": steps}

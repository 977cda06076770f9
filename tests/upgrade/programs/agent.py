"""A program written against the release. If today's code needs it changed, a promise is broken."""

import asyncio
import os

from litestar import Request
from probes import note, pass_gate, show_package

from agentkit import AgentError, AgentKitClient, DurableAgentServer, InvocationContext
from agentkit.api.access import owner_of


async def authenticate(request: Request) -> str:
    return request.headers.get("x-owner", "")


app = DurableAgentServer(authenticate=authenticate)
show_package(app)


@app.recover
@app.invoke
async def invoke(input, context: InvocationContext) -> dict:
    """Does what the keys of its input ask for, in the order written here."""
    client, result = AgentKitClient(context), {"pid": os.getpid(), "echo": input}

    async def work(name):
        note(context.invocation_id, name)
        await context.emit({"type": "worked", "name": name})
        return {"name": name, "pid": os.getpid()}

    if "turn" in input:
        note(context.session_id, f"start {input['turn']}")
    result["steps"] = [await context.step(name, work, name) for name in input.get("steps", ())]
    for event in input.get("emit", ()):
        await context.emit(event)
    if "items" in input:
        await context.step("append", client.sessions.append, context.session_id, input["items"])
    for content in input.get("remember", ()):
        await client.memories.add("customer", content)
    if "gate" in input:
        await pass_gate(input["gate"])
    result["steps"] += [await context.step(name, work, name) for name in input.get("later_steps", ())]
    if "as_user" in input:
        me = await asyncio.to_thread(lambda: context.request_auth.client_for("user").current_user.me())
        result["user"] = me.user_name
    if "refuse" in input:
        raise AgentError("REFUSED", input["refuse"], 418)
    if "raise" in input:
        raise RuntimeError(input["raise"])
    if "turn" in input:
        note(context.session_id, f"end {input['turn']}")
    facts = ("attempt", "is_recovery", "recovery_reason", "owner", "metadata")
    return {**result, **{name: getattr(context, name) for name in facts}}


@app.get("/remembered")
async def remembered(request: Request) -> dict:
    async with AgentKitClient(owner=owner_of(request.scope)) as client:
        fields = ("id", "actor", "content", "created_at", "updated_at")
        memories = await client.memories.list("customer")
        return {
            "transcript": await client.sessions.list("customer-7"),
            "memories": [{name: getattr(memory, name) for name in fields} for memory in memories],
            "about_bees": [memory.content for memory in await client.memories.search("customer", "bee")],
        }

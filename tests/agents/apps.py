"""Releases of one application with several agents. Each agent does what its input says, as the test agent does."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from agentkit import DurableAgentServer, Retry
from tests.support.agent import note, run

QUICK_RETRY = Retry(attempts=3, delay=0.01)


async def owner_in_header(request):
    return request.headers.get("x-owner", "")


async def tagged(input, context):
    return {"agent": context.agent, "pid": os.getpid(), "result": await run(input, context)}


def release(own=True, **agents):
    app = DurableAgentServer(authenticate=owner_in_header)
    for agent in [app] * own + [app.agent(name, **options) for name, options in agents.items()]:
        agent.invoke(agent.recover(tagged))
    return app


first = release()
app = release(reader={}, single={"max_active": 1}, hidden={"public": False}, stubborn={"retry": QUICK_RETRY})
app.agent("fragile").invoke(tagged)
only_named = release(own=False, reader={})

ticking = release(hidden={"public": False})
ticking.schedule("tick", "* * * * * *", input=os.environ.get("TICK_INPUT", "v1"), agent="hidden")

reporting = release()


@reporting.on_finish
async def report(invocation, context):
    """Does what the invocation's tag `then` says, in its first attempt."""
    then = invocation.metadata.get("then") if context.attempt == 1 else None
    if then == "die":
        os._exit(1)
    elif then == "fail":
        raise RuntimeError("not yet")
    note(Path("reports"), json.dumps({**asdict(invocation), "owner": context.owner}, default=str))

"""Two applications: the research example, and one that tells owners apart. Both can run scripts, and faulty code."""

import asyncio

from agentkit import Caller, DurableAgentServer, Retry
from examples.research import app as research
from tests.support import agent


async def by_name(request):
    """A caller's bearer is its name."""
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Caller(name, operator=name == "supervisor")


def check_total(total):
    assert total > 0


async def fetch_price(item):
    return {"apple": 3}[item]


async def fetch_stock(item):
    raise ConnectionError(f"the warehouse does not know {item}")


async def faulty(input, context):
    if input == "assert":
        check_total(await context.step("add up", sum, []))
    async with asyncio.TaskGroup() as group:
        group.create_task(fetch_price(input))
        group.create_task(fetch_stock(input))


stubborn = research.agent("stubborn", retry=Retry(attempts=12, delay=0.001, max_delay=0.001))
stubborn.recover(stubborn.invoke(agent.run))

with_owners = DurableAgentServer(authenticate=by_name)
with_owners.recover(with_owners.invoke(agent.run))

for app in (research, with_owners):
    scripted = app.agent("scripted")
    scripted.recover(scripted.invoke(agent.run))
    app.agent("faulty").invoke(faulty)

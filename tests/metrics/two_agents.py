"""Two agents in one process. The second has its own database, and its routes are under /second."""

import os

from agentkit import DurableAgentServer
from tests.support.agent import run

second = DurableAgentServer(path="/second", database_url=os.environ["SECOND_DATABASE_URL"])
first = DurableAgentServer(lifespan=[lambda _: second.lifespan()], concurrency=10)
for agent in (first, second):
    agent.invoke(run)
    agent.recover(run)


@first.get("/pid")
async def pid() -> int:
    return os.getpid()


async def app(scope, receive, send):
    await (second if scope.get("path", "").startswith("/second") else first)(scope, receive, send)

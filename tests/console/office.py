"""The chat agent, with named agents and a schedule beside it. A bearer token is its owner's name."""

from agentkit import AgentError, DurableAgentServer
from tests.console.agent import run


async def authenticate(request):
    owner = request.headers.get("authorization", "").removeprefix("Bearer ")
    if owner not in ("ann", "bob", "flooder"):
        raise AgentError("UNAUTHENTICATED", "Say who you are.", 401)
    return owner


def add_agents(app):
    for agent in (app, app.agent("reader", max_active=1, max_active_per_owner=1), app.agent("audit", public=False)):
        agent.recover(agent.invoke(run))
    app.schedule("new year", "0 0 1 1 *", timezone="Europe/Paris", agent="audit")
    return app


app = add_agents(DurableAgentServer(authenticate=authenticate))
local = add_agents(DurableAgentServer())
mounted = add_agents(DurableAgentServer(path="/agent"))

with_home = add_agents(DurableAgentServer())


@with_home.get("/")
async def home() -> str:
    return "Our own page"

"""`GET /api/agents`."""

from litestar import get
from litestar.types import ASGIApp
from pydantic import BaseModel, Field

from agentkit.api.binding import invocations_of
from agentkit.api.openapi import Documented, operation
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply


class Agent(BaseModel):
    name: str | None = Field(description="Null for the application's own handlers.")
    max_active: int | None
    max_active_per_owner: int | None
    workers: int = Field(description="How many live workers run it. With 0, its invocations stay queued.")


class AgentList(BaseModel):
    agents: list[Agent]


@get(
    "/api/agents",
    operation_class=operation(
        {200: Documented("The agents that the caller may name. An operator gets private ones too.", AgentList)}
    ),
    operation_id="listAgents",
    summary="List agents",
    tags=["Agents"],
)
async def list_agents(request: AnyRequest) -> ASGIApp:
    agents = [
        Agent(
            name=live.agent or None,
            max_active=live.max_active,
            max_active_per_owner=live.max_active_per_owner,
            workers=live.workers,
        )
        for live in invocations_of(request).agents()
    ]
    return JsonReply(AgentList(agents=agents).model_dump())

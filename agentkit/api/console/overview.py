"""The private routes behind the pages of agents and schedules, and behind the banner."""

from typing import Annotated

from litestar.types import ASGIApp
from pydantic import AfterValidator, BaseModel, ConfigDict

from agentkit.api.binding import invocations_of, process_of
from agentkit.api.console.private import private_get
from agentkit.api.parsing import AnyRequest, read_query
from agentkit.api.replies import JsonReply
from agentkit.service.options import without_nul
from agentkit.service.overview import Overview


class _PageStart(BaseModel):
    model_config = ConfigDict(extra="forbid")

    from_owner: Annotated[str, AfterValidator(without_nul)] = ""
    from_name: Annotated[str, AfterValidator(without_nul)] = ""


def _overview_of(request: AnyRequest) -> Overview:
    return process_of(request).overview(invocations_of(request))


@private_get("/pulse")
async def pulse(request: AnyRequest) -> ASGIApp:
    await _overview_of(request).require_database()
    return JsonReply({})


@private_get("/agents")
async def agents(request: AnyRequest) -> ASGIApp:
    return JsonReply({"agents": await _overview_of(request).agents()})


@private_get("/schedules")
async def schedules(request: AnyRequest) -> ASGIApp:
    start = read_query(request, _PageStart)
    return JsonReply(await _overview_of(request).schedules(start.from_owner, start.from_name))


ROUTES = [pulse, agents, schedules]

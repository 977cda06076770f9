"""The private routes behind an invocation's page."""

from litestar.params import FromPath
from litestar.types import ASGIApp
from pydantic import BaseModel, ConfigDict, Field

from agentkit.api.access import require_operator
from agentkit.api.binding import invocations_of, process_of
from agentkit.api.console.private import private_get
from agentkit.api.parsing import AnyRequest, read_id, read_query
from agentkit.api.replies import JsonReply
from agentkit.api.schemas import SignalName
from agentkit.service.inspection import Inspection


class _PageQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    after: int = Field(0, ge=0, le=2**62, description="How many entries come before the page.")


class _StepQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: SignalName  # the rules for a step's name are the same


def _inspection_of(request: AnyRequest) -> Inspection:
    return process_of(request).inspection(invocations_of(request))


@private_get("/invocations/{id:str}/summary")
async def summary(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    return JsonReply(await _inspection_of(request).summary(read_id(id)))


@private_get("/invocations/{id:str}/times")
async def event_times(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    return JsonReply(await _inspection_of(request).event_times(read_id(id), read_query(request, _PageQuery).after))


@private_get("/invocations/{id:str}/usage")
async def usage(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    return JsonReply(await _inspection_of(request).usage(read_id(id)))


@private_get("/invocations/{id:str}/tracebacks")
async def tracebacks(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    return JsonReply(await _inspection_of(request).tracebacks(read_id(id)))


@private_get("/invocations/{id:str}/steps")
async def steps(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    return JsonReply(await _inspection_of(request).steps(read_id(id), read_query(request, _PageQuery).after))


@private_get("/invocations/{id:str}/step")
async def step(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    name = read_query(request, _StepQuery).name
    return JsonReply({"result": await _inspection_of(request).step_result(read_id(id), name)})


@private_get("/invocations/{id:str}/owners")
async def owners(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    require_operator(request.scope, "look for an id among all owners")
    return JsonReply(await _inspection_of(request).owners(read_id(id)))


ROUTES = [summary, event_times, usage, tracebacks, steps, step, owners]

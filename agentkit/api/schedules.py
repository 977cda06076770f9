"""The routes under /api/schedules."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

import msgspec
from litestar import delete, get, put
from litestar.params import FromPath
from litestar.types import ASGIApp
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from agentkit.api import parsing
from agentkit.api.access import owner_of
from agentkit.api.binding import invocations_of, process_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply
from agentkit.service.options import without_nul
from agentkit.service.schedules import ScheduleOptions, Schedules
from agentkit.store import schedules as stored

PATH = "/api/schedules"
_ONE = PATH + "/{name:str}"
_TAGS = ["Schedules"]
_NOT_FOUND = {404: refusal("The caller has no schedule with this name.")}


class Schedule(BaseModel):
    name: str
    cron: str
    timezone: str
    input: Any
    agent: str | None
    session_id: str | None
    in_code: bool = Field(description="Whether app.schedule() made it, so that it cannot be changed here.")
    next_at: datetime | None
    last_invocation_id: UUID | None
    created_at: datetime


class SchedulePage(BaseModel):
    schedules: list[Schedule] = Field(description="By name.")
    next_cursor: str | None = Field(description="Null on the last page.")


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(50, ge=1, le=100, description="The most on one page.")
    cursor: Annotated[str, AfterValidator(without_nul)] = Field("", description="The next_cursor of the page before.")


@get(
    PATH,
    operation_class=operation(
        {
            200: Documented("One page of the caller's schedules.", SchedulePage),
            422: refusal("A parameter is unknown or invalid."),
        },
        query=ListQuery,
    ),
    operation_id="listSchedules",
    summary="List schedules",
    tags=_TAGS,
)
async def list_schedules(request: AnyRequest) -> ASGIApp:
    query = parsing.read_query(request, ListQuery)
    found = await _schedules_of(request).list(query.cursor, query.limit + 1)
    next_cursor = found.pop().name if len(found) > query.limit else None
    return JsonReply({"schedules": [_describe(schedule) for schedule in found], "next_cursor": next_cursor})


@get(
    _ONE,
    operation_class=operation({200: Documented("The schedule.", Schedule), **_NOT_FOUND}),
    operation_id="getSchedule",
    summary="Get a schedule",
    tags=_TAGS,
)
async def get_schedule(request: AnyRequest, name: FromPath[str]) -> ASGIApp:
    return JsonReply(_describe(await _schedules_of(request).find(name)))


@put(
    _ONE,
    operation_class=operation(
        {
            200: Documented("The schedule, as it is stored now.", Schedule),
            409: refusal("SCHEDULE_IN_CODE or TOO_MANY_SCHEDULES."),
            413: refusal("The input is larger than 64 KiB."),
            422: refusal("The name or a field is invalid, or the agent is unknown."),
        },
        body=ScheduleOptions,
    ),
    operation_id="putSchedule",
    summary="Create or replace a schedule",
    tags=_TAGS,
)
async def put_schedule(request: AnyRequest, name: FromPath[str]) -> ASGIApp:
    invocations = invocations_of(request)
    options = parsing.validate(
        ScheduleOptions, await parsing.read_json(request, invocations.settings.max_payload_bytes, invocations.body_hold)
    )
    return JsonReply(
        _describe(await _schedules_of(request).put(name, options, private_too=invocations.reaches_private))
    )


@delete(
    _ONE,
    operation_class=operation(
        {204: Documented("It is gone. What it has started goes on."), 409: refusal("SCHEDULE_IN_CODE."), **_NOT_FOUND}
    ),
    operation_id="deleteSchedule",
    summary="Delete a schedule",
    tags=_TAGS,
)
async def delete_schedule(request: AnyRequest, name: FromPath[str]) -> None:
    await _schedules_of(request).delete(name)


def _schedules_of(request: AnyRequest) -> Schedules:
    return process_of(request).schedules(owner_of(request.scope))


def _describe(schedule: stored.Schedule) -> dict[str, Any]:
    return {**asdict(schedule), "input": msgspec.Raw(schedule.input)}


ROUTES = [list_schedules, get_schedule, put_schedule, delete_schedule]

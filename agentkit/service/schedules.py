"""What defines a schedule, and one owner's schedules."""

import hashlib
from dataclasses import astuple, replace
from datetime import datetime, timezone
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from agentkit.config.cron import next_tick, zone_named
from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.service.agents import require_agent
from agentkit.service.options import AgentName, SessionId, invalid
from agentkit.store import values
from agentkit.store.schedules import MAX_PER_OWNER, Definition, Schedule

MAX_INPUT_BYTES = 64 * 1024
_MAX_NAME = 128
_REFUSALS = {
    "unknown": ("NOT_FOUND", "There is no schedule with that name.", 404),
    "in_code": ("SCHEDULE_IN_CODE", "That schedule is in the application's code, and can be changed only there.", 409),
    "full": ("TOO_MANY_SCHEDULES", f"An owner can have at most {MAX_PER_OWNER} schedules.", 409),
}


class ScheduleOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    cron: str = Field(max_length=512, description="Minute, hour, day of month, month and day of week.")
    timezone: str = Field("UTC", max_length=64, description="The zone in which cron is read, such as Europe/Paris.")
    input: Any = Field(default_factory=list, description="Any JSON value of up to 64 KiB. The default is [].")
    agent: AgentName | None = Field(None, description="Left out, it is the application's own handlers.")
    session_id: SessionId | None = Field(None, description="The session of its invocations.")

    @field_validator("cron")
    @classmethod
    def _ticks(cls, text: str) -> str:
        expression = " ".join(text.split())
        if next_tick(expression, "UTC", _now()) is None:
            raise ValueError(f"{expression!r} never ticks")
        return expression

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, text: str) -> str:
        return zone_named(text.strip()).key

    def definition(self, owner: str, name: str) -> Definition:
        try:
            input = values.encode(self.input, "input")
        except values.InvalidValue as error:
            raise invalid(str(error)) from None
        if len(input.encode()) > MAX_INPUT_BYTES:
            raise AgentError(
                "PAYLOAD_TOO_LARGE", f"A schedule's input is at most {MAX_INPUT_BYTES} bytes of JSON.", 413
            )
        next_at = next_tick(self.cron, self.timezone, _now())
        return Definition(
            owner, _checked(name), self.cron, self.timezone, input, self.agent or None, self.session_id, next_at
        )

    def definition_in_code(self, name: str) -> Definition:
        definition = replace(self.definition("", name), next_at=None)
        return replace(definition, digest=hashlib.sha256(ascii(astuple(definition)).encode()).hexdigest()[:16])


class Schedules:
    def __init__(self, worker: Worker, owner: str) -> None:
        self._worker = worker
        self._owner = owner

    async def put(self, name: str, options: ScheduleOptions, *, private_too: bool) -> Schedule:
        definition = options.definition(self._owner, name)
        require_agent(self._worker.roster, definition.agent or "", private_too=private_too)
        require_verdict(await self._worker.store.spare.put_schedule(definition), "stored")
        self._worker.scheduler.loop.wake()
        return await self.find(name)

    async def find(self, name: str) -> Schedule:
        found = await self.list(_checked(name), 1)
        if not found or found[0].name != name:
            raise AgentError(*_REFUSALS["unknown"])
        return found[0]

    async def list(self, from_name: str, limit: int) -> list[Schedule]:
        return await self._worker.store.reads.read_schedules(self._owner, from_name, limit)

    async def delete(self, name: str) -> None:
        require_verdict(await self._worker.store.spare.delete_schedule(self._owner, _checked(name)), "deleted")


def _checked(name: object) -> str:
    if (
        not (isinstance(name, str) and len(name) <= _MAX_NAME and name.isprintable() and name.strip(". "))
        or "/" in name
    ):
        raise invalid(f"name: must be 1 to {_MAX_NAME} printable characters, no slash, and not only dots or spaces")
    return name


def require_verdict(verdict: str, wanted: str) -> None:
    if verdict != wanted:
        raise AgentError(*_REFUSALS.get(verdict, ("UNAVAILABLE", "A newer release's schema has refused this.", 503)))


def _now() -> datetime:
    return datetime.now(timezone.utc)

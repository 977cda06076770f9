"""What a request may say about an invocation, whether it comes from a client or from a parent."""

import json
from datetime import datetime, timezone
from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agentkit.config.webhook_urls import allowed_url
from agentkit.errors import AgentError
from agentkit.settings import Settings
from agentkit.store.agents import stored_name
from agentkit.store.records import Json, OnBusy, Request


def invalid(message: str) -> AgentError:
    return AgentError("INVALID_REQUEST", message, 422)


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}"


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain NUL")
    return text


def _not_a_number(time: object) -> object:
    """A number could mean seconds from now as well as seconds since 1970."""
    if not isinstance(time, datetime) and not (isinstance(time, str) and ":" in time):
        raise ValueError("must be a time with a zone, such as 2030-01-31T07:00:00+01:00")
    return time.strip() if isinstance(time, str) else time


def _in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year < 9000:
        raise ValueError("must be between the years 1970 and 9000")
    return time.astimezone(timezone.utc)


AgentName = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(without_nul), AfterValidator(stored_name)]
Time = Annotated[AwareDatetime, Field(strict=False), BeforeValidator(_not_a_number), AfterValidator(_in_utc)]
SessionId = Annotated[str, Field(min_length=1, max_length=512), AfterValidator(without_nul)]
TagName = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(without_nul)]
TagValue = Annotated[str, Field(max_length=512), AfterValidator(without_nul)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    session_id: SessionId | None = Field(None, description="Invocations that share one run one at a time, in order.")
    on_busy: OnBusy = Field("enqueue", description="What to do if the session has unfinished work.")
    timeout: float | None = Field(None, gt=0, le=1e9, description="Seconds from the first start.")
    priority: int = Field(0, ge=-(2**31), lt=2**31, description="Higher starts first when slots are scarce.")
    metadata: dict[TagName, TagValue] | None = Field(None, max_length=32, description="Tags to find it by.")
    agent: AgentName | None = Field(None, description="Left out, it is the application's own handlers.")
    run_at: Time | None = Field(None, description="It starts no sooner, and holds no session until then.")
    webhook: str | None = Field(None, description="A URL that is posted the invocation once it has ended.")

    def request(self, id: UUID, owner: str, input: Json, settings: Settings) -> Request:
        request = Request(
            id=id,
            owner=owner,
            session_id=self.session_id,
            input=input,
            metadata=self.metadata or {},
            priority=self.priority,
            timeout=self.timeout or settings.timeout,
            on_busy=self.on_busy if self.session_id else "enqueue",
        )
        if request.on_busy == "steer" and _answers_a_question(input):
            request.on_busy = "enqueue"  # only a turn of its own uses the question up
        if self.agent:
            request.agent = self.agent
        if self.run_at:
            if request.on_busy != "enqueue":
                raise invalid("run_at: it joins its session when it is due, so on_busy can only be enqueue")
            request.run_at = self.run_at
        if self.webhook is not None:
            try:
                request.webhook = allowed_url(self.webhook, settings.webhook_urls)
            except ValueError as error:
                raise invalid(f"webhook: {error}") from None
        return request


def _answers_a_question(input: Json) -> bool:
    match json.loads(input) if '"interrupt_id"' in input else None:
        case {"resume": {"interrupt_id": _} | [{"interrupt_id": _}, *_]}:
            return True
    return False

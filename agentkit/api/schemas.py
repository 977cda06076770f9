"""The shapes of requests and replies. Requests are validated by these; replies are only documented by them."""

import re
from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from agentkit.service.options import AgentName, Options, SessionId, without_nul
from agentkit.store.records import Status


def _name_and_value(text: str) -> str:
    if ":" not in text[1:65]:
        raise ValueError("must be key:value, with a key of 1 to 64 characters")
    return text


def _few_colons(tags: list[str]) -> list[str]:
    # Each colon that could end a key costs a lookup in the index.
    if sum(tag[:65].count(":") for tag in tags) > 128:
        raise ValueError("may have at most 128 colons in all")
    return tags


def _as_issued(cursor: str) -> str:
    if not re.fullmatch("[0-7][0-9a-f]{15}", cursor):
        raise ValueError("must be the next_cursor of an earlier page")
    return cursor


def cursor_at(key: int | None) -> str | None:
    return None if key is None else f"{key:016x}"


Tag = Annotated[str, Field(max_length=64 + 1 + 512), AfterValidator(without_nul), AfterValidator(_name_and_value)]
Tags = Annotated[list[Tag], Field(max_length=32), AfterValidator(_few_colons)]
SignalName = Annotated[str, Field(min_length=1, max_length=512), AfterValidator(without_nul)]
Cursor = Annotated[str, AfterValidator(_as_issued)]


class InvocationRequest(Options):
    id: UUID = Field(strict=False, description="The idempotency key.")
    input: Any = Field(default_factory=list, description="Any JSON value. The default is [].")
    stream: bool = Field(False, description="Reply with the event stream.")
    background: bool = Field(False, description="Reply at once. Wins over stream.")
    retry_of: UUID | None = Field(
        None,
        strict=False,
        description="A failed or cancelled one, whose input, session, agent, tags and steps it gets.",
    )


class SignalRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: SignalName = Field(description="What context.wait_for() asks for.")
    value: Any = Field(None, description="Any JSON value. The default is null.")
    id: UUID | None = Field(None, strict=False, description="Makes the request safe to repeat.")


class SignalReply(BaseModel):
    id: UUID = Field(description="The signal's.")


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    session_id: SessionId | None = Field(None, description="Only this session.")
    status: Status | None = Field(None, description="Only this status.")
    metadata: Tags = Field([], description="Only those with all of these tags, each as key:value.")
    parent_id: UUID | None = Field(None, description="Only the children of this invocation.")
    waiting: bool | None = Field(None, description="Only those that have a waiting_for, or only the others.")
    agent: AgentName | None = Field(None, description="Only this agent. The application's own is default.")
    limit: int = Field(50, ge=1, le=1000, description="The most on one page. A shorter page may not be the last.")
    cursor: Cursor | None = Field(None, description="The next_cursor of the page before.")
    include: list[str] = Field([], description="input, output or both, separated by a comma.")
    all_owners: bool = Field(False, description="For operators: everybody's, each with its owner.")

    @property
    def from_key(self) -> int | None:
        return int(self.cursor, 16) if self.cursor else None


class Error(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Error
    detail: str = Field(description="The error's message again.")


class StreamEvent(BaseModel):
    """Each event of the stream, by its fields."""

    id: str = Field("", description="Where to go on from, in a stream that takes Last-Event-ID.")
    event: str = Field("message", description="Its type.")
    data: str = Field(description="One line of JSON. A stream for MLflow's clients ends with [DONE].")


class Attempt(BaseModel):
    attempt: int
    worker: str
    started_at: datetime
    finished_at: datetime | None
    outcome: str | None
    version: str | None
    traceback: str | None = Field(None, description="Present for operators. Null unless the handler raised.")


class WaitingFor(BaseModel):
    kind: str = Field(description="sleep, signal, child, retry or start.")
    name: str | None
    until: datetime | None
    sender: str | None = Field(None, description="Present, as operator, if nobody else's signal ends the wait.")


class Invocation(BaseModel):
    id: UUID
    status: Status
    session_id: str | None
    attempt: int
    metadata: dict[str, str]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    parent_id: UUID | None
    retry_of: UUID | None
    waiting_for: list[WaitingFor] = Field(description="Empty unless it is in a wait that lasts.")
    agent: str | None = Field(description="Null for the application's own handlers.")
    output: Any = Field(None, description="Present when completed.")
    error: Error | None = Field(None, description="Present when failed.")
    input: Any = Field(None, description="Present when included.")
    attempts: list[Attempt] | None = Field(None, description="Present when included.")


class Failure(Invocation):
    """An invocation that has ended badly. A request that was refused has only error and detail."""

    model_config = ConfigDict(json_schema_extra={"required": ["error", "detail"]})

    error: Error
    detail: str = Field(description="The error's message again.")


class ListedInvocation(Invocation):
    owner: str | None = Field(None, description="Present with all_owners.")


class InvocationPage(BaseModel):
    invocations: list[ListedInvocation] = Field(description="Newest first. They have output only when it is included.")
    next_cursor: str | None = Field(description="Null on the last page.")


class BackgroundReply(BaseModel):
    id: UUID
    status: Status
    status_url: str
    events_url: str

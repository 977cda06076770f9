"""The shapes of requests and replies. Requests are validated by these; replies are only documented by them."""

import re
from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from agentkit.store.records import OnBusy, Status


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain NUL")
    return text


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


SessionId = Annotated[str, Field(min_length=1, max_length=512), AfterValidator(_without_nul)]
TagName = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_without_nul)]
TagValue = Annotated[str, Field(max_length=512), AfterValidator(_without_nul)]
Tag = Annotated[str, Field(max_length=64 + 1 + 512), AfterValidator(_without_nul), AfterValidator(_name_and_value)]
Tags = Annotated[list[Tag], Field(max_length=32), AfterValidator(_few_colons)]
Cursor = Annotated[str, AfterValidator(_as_issued)]


class InvocationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    id: UUID = Field(strict=False, description="The idempotency key.")
    input: Any = Field(default_factory=list, description="Any JSON value. The default is [].")
    session_id: SessionId | None = Field(None, description="Invocations that share one run one at a time, in order.")
    stream: bool = Field(False, description="Reply with the event stream.")
    background: bool = Field(False, description="Reply at once. Wins over stream.")
    on_busy: OnBusy = Field("enqueue", description="What to do if the session has unfinished work.")
    timeout: float | None = Field(None, gt=0, le=1e9, description="Seconds from the first start.")
    priority: int = Field(0, ge=-(2**31), lt=2**31, description="Higher starts first when slots are scarce.")
    metadata: dict[TagName, TagValue] | None = Field(None, max_length=32, description="Tags to find it by.")


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    session_id: SessionId | None = Field(None, description="Only this session.")
    status: Status | None = Field(None, description="Only this status.")
    metadata: Tags = Field([], description="Only those with all of these tags, each as key:value.")
    limit: int = Field(50, ge=1, le=1000, description="The most on one page. A shorter page may not be the last.")
    cursor: Cursor | None = Field(None, description="The next_cursor of the page before.")
    include: list[str] = Field([], description="input, output or both, separated by a comma.")

    @property
    def from_key(self) -> int | None:
        return int(self.cursor, 16) if self.cursor else None


class Error(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Error
    detail: str = Field(description="The error's message again.")


class Attempt(BaseModel):
    attempt: int
    worker: str
    started_at: datetime
    finished_at: datetime | None
    outcome: str | None


class Invocation(BaseModel):
    id: UUID
    status: Status
    session_id: str | None
    attempt: int
    metadata: dict[str, str]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    output: Any = Field(None, description="Present when completed.")
    error: Error | None = Field(None, description="Present when failed.")
    input: Any = Field(None, description="Present when included.")
    attempts: list[Attempt] | None = Field(None, description="Present when included.")


class FailedInvocation(Invocation):
    error: Error
    detail: str = Field(description="The error's message again.")


class InvocationPage(BaseModel):
    invocations: list[Invocation] = Field(description="Newest first. They have output only when it is included.")
    next_cursor: str | None = Field(description="Null on the last page.")


class BackgroundReply(BaseModel):
    id: UUID
    status: Status
    status_url: str
    events_url: str

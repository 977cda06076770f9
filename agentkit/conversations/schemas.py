"""The shapes of these routes' queries and replies. Queries are validated by these; replies are only documented."""

from base64 import urlsafe_b64encode
from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec
from pydantic import (
    AfterValidator,
    AwareDatetime,
    Base64UrlBytes,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from agentkit.chat.history import Mark
from agentkit.service.options import SessionId, invalid, without_nul
from agentkit.store.sessions import LAST_POSITION, Place

_Text = Annotated[str, AfterValidator(without_nul)]
_Number = Annotated[int, Field(ge=0, le=LAST_POSITION)]
_BASE64 = TypeAdapter(Base64UrlBytes)


class Start(BaseModel):
    """What a cursor holds. A client could write anything there, so it is checked like any other input."""

    @classmethod
    def read(cls, cursor: str | None) -> Place | None:
        if cursor is None:
            return None
        try:
            return cls.model_validate_json(_BASE64.validate_python(cursor + "==")).model_dump(mode="json")
        except ValidationError:
            raise invalid("cursor: must be the next_cursor of an earlier page") from None

    @classmethod
    def write(cls, place: object) -> str | None:
        if place is None:
            return None
        fields = msgspec.to_builtins(place)
        kept = {name: fields[name] for name in cls.model_fields}
        return urlsafe_b64encode(msgspec.json.encode(kept)).decode().rstrip("=")


class SessionsStart(Start):
    used_at: AwareDatetime
    session_id: _Text
    owner: _Text


class MessagesStart(Start):
    source: Literal["items", "turns"]
    position: _Number
    index: _Number | None

    @classmethod
    def read_mark(cls, cursor: str | None) -> Mark | None:
        place = cls.read(cursor)
        return Mark(**place) if place else None


class InterruptsStart(Start):
    asked_at: AwareDatetime
    session: _Number
    id: _Text


class MemoriesStart(Start):
    created_at: AwareDatetime
    id: UUID


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PageQuery(_Query):
    limit: int = Field(50, ge=1, le=1000, description="The most on one page. A shorter page may not be the last.")
    cursor: str | None = Field(None, description="The next_cursor of the page before.")


class SessionsQuery(PageQuery):
    all_owners: bool = Field(False, description="Everybody's, for an operator.")


class InterruptsQuery(SessionsQuery):
    session_id: SessionId | None = Field(None, description="Only this session.")


class ActorQuery(_Query):
    actor: _Text = Field("", max_length=512, description="Whose memories, within the owner.")


class MemoriesQuery(ActorQuery):
    limit: int = Field(50, ge=1, le=200, description="The most on one page.")
    cursor: str | None = Field(None, description="The next_cursor of the page before.")


class _Session(BaseModel):
    session_id: str
    title: str | None = Field(description="The start of its first user's message.")
    created_at: datetime
    updated_at: datetime = Field(description="When its latest turn came, or its transcript was last added to.")
    active_invocation_id: UUID | None = Field(description="The turn that holds it, whether that runs or waits.")


class ListedSession(_Session):
    interrupts: int = Field(description="How many questions wait for an answer.")
    owner: str | None = Field(None, description="Present with all_owners.")


class SessionPage(BaseModel):
    sessions: list[ListedSession] = Field(description="Most recently used first.")
    next_cursor: str | None = Field(description="Null on the last page.")


class Interrupt(BaseModel):
    id: str = Field(description="The interrupt_id that answers it.")
    value: Any
    session_id: str
    invocation_id: UUID | None = Field(description="The turn that asked.")
    agent: str | None
    approver: str | None = Field(description="operator if nobody else may answer.")
    created_at: datetime
    owner: str | None = Field(None, description="Present with all_owners.")


class Session(_Session):
    interrupts: list[Interrupt] = Field(description="The questions that wait for an answer.")
    messages: list[dict[str, Any]] = Field(description="The last of them before the cursor, oldest first.")
    next_cursor: str | None = Field(description="For earlier messages. Null if there are none.")
    event_cursor: str = Field(description="The after from which the session's events add to the last page.")


class InterruptPage(BaseModel):
    interrupts: list[Interrupt] = Field(description="Oldest first.")
    next_cursor: str | None = Field(description="Null on the last page.")


class Memory(BaseModel):
    id: UUID
    actor: str
    content: str
    created_at: datetime
    updated_at: datetime


class MemoryPage(BaseModel):
    memories: list[Memory] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="Null on the last page.")

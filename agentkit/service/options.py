"""What a request may say about an invocation, whether it comes from a client or from a parent."""

from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from agentkit.settings import Settings
from agentkit.store.records import Json, OnBusy, Request


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain NUL")
    return text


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

    def request(self, id: UUID, owner: str, input: Json, settings: Settings) -> Request:
        return Request(
            id=id,
            owner=owner,
            session_id=self.session_id,
            input=input,
            metadata=self.metadata or {},
            priority=self.priority,
            timeout=self.timeout or settings.timeout,
            on_busy=self.on_busy if self.session_id else "enqueue",
        )

"""What these routes are sent. Only the history's reply is described here without being checked."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from typing_extensions import NotRequired, TypedDict

from agentkit.chat.convention import Resume
from agentkit.service.options import AgentName, SessionId, without_nul


class UIMessage(TypedDict):
    id: Annotated[str, Field(min_length=1, max_length=512), AfterValidator(without_nul)]
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]
    metadata: NotRequired[Any]


class ChatRequest(BaseModel):
    """What the default transport sends. Any other field reaches the handler in custom_inputs."""

    model_config = ConfigDict(extra="allow")

    id: SessionId = Field(description="The chat's, which is the session_id.")
    messages: list[UIMessage] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = Field(None, alias="messageId")
    resume: Resume | list[Resume] | None = Field(None, description="Answers to the last message's questions.")


class ChatQuery(BaseModel):
    """Every route takes these, so that a page can add a path to the address that its transport has."""

    model_config = ConfigDict(extra="forbid")

    agent: AgentName | None = Field(None, description="Who gets new turns. Left out, the application's own handlers.")
    sdk: int = Field(7, ge=6, description="The major version of the client's package ai.")


class HistoryQuery(ChatQuery):
    limit: int = Field(50, ge=1, le=200, description="How many answers, each with the messages that led to it.")
    cursor: str | None = Field(
        None, pattern=r"^t?[0-9]{1,18}$", description="The next_cursor of the page after this one."
    )


class History(BaseModel):
    messages: list[UIMessage] = Field(description="Oldest first.")
    next_cursor: str | None

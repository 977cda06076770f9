"""What a request may say. Whatever would change the answer, and cannot, is refused by name."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from agentkit.protocols.responses.errors import BadParameter
from agentkit.service.options import SessionId, TagName, TagValue

OWN_TAGS = "responses."
"""Starts the invocation's tags that hold what a response repeats of its request."""

_NO_EFFECT_ON_THE_ANSWER = {
    "databricks_options",
    "include",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "stream_options",
}
# Many clients spell out OpenAI's defaults, which ask for nothing.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "parallel_tool_calls": (True,),
    "reasoning": ({},),
    "text": ({}, {"format": {"type": "text"}}),
    "tool_choice": ("auto",),
    "tools": ([],),
    "top_logprobs": (0,),
    "truncation": ("disabled",),
}

Actor = Annotated[TagValue, Field(description="Reaches the handler as actor.")]


class MlflowContext(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    conversation_id: SessionId | None = Field(default=None, description="Counts as conversation.")
    user_id: Actor | None = None


class Parameters(BaseModel):
    model_config = ConfigDict(strict=True)

    input: Any = Field(description="A string, or a list of items.")
    model: str | None = None
    instructions: str | None = None
    custom_inputs: dict[str, Any] | None = None
    conversation: SessionId | None = Field(None, description="The session: any id, bare or as {id}.")
    previous_response_id: str | None = Field(None, description="Continues that response's session.")
    stream: bool = False
    background: bool = False
    store: bool = Field(True, description="If false, no new session is made. The invocation is stored all the same.")
    metadata: dict[TagName, TagValue] = Field({}, max_length=16)
    user: Actor | None = None
    context: MlflowContext = MlflowContext()

    @field_validator("conversation", mode="before")
    @classmethod
    def _is_an_id(cls, value: object) -> object:
        return value["id"] if isinstance(value, dict) and value.keys() == {"id"} else value

    @field_validator("metadata")
    @classmethod
    def _leaves_ours_alone(cls, value: dict[str, str]) -> dict[str, str]:
        if any(name.startswith(OWN_TAGS) for name in value):
            raise ValueError(f'keys that start with "{OWN_TAGS}" are the server\'s own')
        return value


def read_parameters(body: dict[str, Any]) -> Parameters:
    given = {name: value for name, value in body.items() if value is not None and name not in _NO_EFFECT_ON_THE_ANSWER}
    for name, value in given.items():
        if name not in Parameters.model_fields and value not in _DEFAULTS.get(name, ()):
            problem = "this parameter is not supported. The agent chooses its own model settings and tools."
            raise BadParameter(name[:80], problem, "UNSUPPORTED_PARAMETER")
    try:
        return Parameters.model_validate({name: given[name] for name in given.keys() & Parameters.model_fields.keys()})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadParameter(".".join(map(str, first["loc"]))[:80], first["msg"].removeprefix("Value error, ")) from None

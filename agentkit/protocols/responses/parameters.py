"""What a request may say. Hints on sampling go to the handler. What no agent could honour is refused by name."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from agentkit.api import parsing
from agentkit.api.binding import invocations_of
from agentkit.protocols.responses.errors import BadParameter
from agentkit.protocols.responses.items import SERVER_LABEL
from agentkit.service.options import SessionId, TagName, TagValue
from agentkit.settings import Settings

Model = TypeVar("Model", bound=BaseModel)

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

Actor = Annotated[TagValue, Field(description="Reaches the handler as actor, or in the style openai as a hint.")]


class PlainText(BaseModel):
    model_config = ConfigDict(strict=True)

    verbosity: str | None = None


class Hints(BaseModel):
    """They reach the handler as `model_settings`."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    temperature: float | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    max_output_tokens: int | None = None
    max_tool_calls: int | None = None
    parallel_tool_calls: bool | None = None
    reasoning: dict[str, Any] | None = None
    text: PlainText | None = None
    truncation: str | None = None


class MlflowContext(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    conversation_id: SessionId | None = Field(default=None, description="Counts as conversation.")
    user_id: Actor | None = None


class Parameters(Hints):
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

    def for_handler(self, settings: Settings) -> dict[str, Any]:
        """The keys of a chat turn's input, but for its messages."""
        hints = self.model_dump(include=set(Hints.model_fields), exclude_none=True)
        actor = self.user or self.context.user_id
        if actor and settings.responses_style == "openai":  # where it is no identity, only the caller's word
            hints["user"], actor = actor, None
        passed = {
            "actor": actor,
            "model": self.model,
            "instructions": self.instructions,
            "custom_inputs": self.custom_inputs,
            "model_settings": hints or None,
        }
        return {name: value for name, value in passed.items() if value is not None}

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


async def read_body(request: parsing.AnyRequest) -> dict[str, Any]:
    invocations = invocations_of(request)
    return await parsing.read_json(request, invocations.settings.max_payload_bytes, invocations.body_hold)


def read_parameters(body: dict[str, Any]) -> Parameters:
    given = {
        name: value
        for name, value in body.items()
        if not (value is None or name in _NO_EFFECT_ON_THE_ANSWER or value in _DEFAULTS.get(name, ()))
    }
    if _names_only_our_tools(given.get("tools")):
        del given["tools"]
    for name, value in given.items():
        if name not in Parameters.model_fields or (name == "text" and _asks_for_a_format(value)):
            problem = "this parameter is not supported. The agent chooses its own tools and the form of its answer."
            raise BadParameter(name[:80], problem, "UNSUPPORTED_PARAMETER")
    return validated(Parameters, given)


def validated(model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadParameter(".".join(map(str, first["loc"]))[:80], first["msg"].removeprefix("Value error, ")) from None


def _names_only_our_tools(tools: object) -> bool:
    """The OpenAI Agents SDK takes a request for approval only from an MCP server that its own request has listed."""
    return isinstance(tools, list) and all(
        isinstance(tool, dict) and (tool.get("type"), tool.get("server_label")) == ("mcp", SERVER_LABEL)
        for tool in tools
    )


def _asks_for_a_format(text: object) -> bool:
    return isinstance(text, dict) and text.get("format") not in (None, {"type": "text"})

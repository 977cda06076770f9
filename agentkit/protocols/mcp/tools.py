"""Each public agent as a tool: its name, what it takes and what it gives."""

import re
from typing import Any

from litestar import Litestar
from mcp import types
from pydantic import BaseModel, ConfigDict, model_validator

from agentkit.protocols.describing import description_of
from agentkit.protocols.mcp.wire import RpcError, well_formed
from agentkit.service.invocations import Invocations
from agentkit.service.options import SessionId
from agentkit.store.agents import DEFAULT

# Models read these, and their providers take only plain JSON Schema, so they are not generated.
_INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "What to say to the agent. Send this, input or answers."},
        "input": {"description": "In place of message, for an agent that takes JSON of its own shape."},
        "session_id": {
            "type": "string",
            "description": "From an earlier result, to go on with that conversation. Leave it out to start one.",
        },
        "answers": {
            "type": "array",
            "description": "Answers to the questions of an earlier result. Send its session_id too.",
            "items": {
                "type": "object",
                "properties": {"id": {"type": "string"}, "value": {"description": "The answer, as any JSON."}},
                "required": ["id", "value"],
                "additionalProperties": False,
            },
        },
    },
    "additionalProperties": False,
}
_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "status": {"type": "string", "enum": ["completed", "interrupted", "failed", "cancelled"]},
        "text": {"type": "string", "description": "The agent's answer."},
        "output": {"description": "The agent's result, if that is more than text."},
        "questions": {
            "type": "array",
            "description": "What the agent waits to be told.",
            "items": {"type": "object", "required": ["id", "value"]},
        },
        "error": {"type": "object", "required": ["code", "message"]},
        "session_id": {"type": "string"},
        "invocation_id": {"type": "string"},
    },
    "required": ["status", "text"],
}


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: str
    value: Any


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    message: str | None = None
    input: Any = None
    session_id: SessionId | None = None
    answers: list[Answer] = []

    @model_validator(mode="before")
    @classmethod
    def _blank_is_left_out(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Some models fill in every parameter."""
        kept = {name: value for name, value in given.items() if value not in (None, "")}
        if kept.get("input") in ({}, []) and (kept.get("message") or kept.get("answers")):
            del kept["input"]
        return kept


def list_tools(app: Litestar, invocations: Invocations) -> list[types.Tool]:
    return [
        types.Tool(
            name=live.agent or _own_name(invocations),
            description=well_formed(description_of(app, live.agent)),
            input_schema=_INPUT_SCHEMA,
            output_schema=_OUTPUT_SCHEMA,
        )
        for live in invocations.agents()
    ]


def agent_behind(tool: str, invocations: Invocations) -> str | None:
    """None for the application's own handlers. A private agent is refused as one that does not exist."""
    agent = "" if tool == _own_name(invocations) else tool
    if not (tool and invocations.may_name(agent)):
        raise RpcError(types.INVALID_PARAMS, f"There is no tool named {tool!r:.80}.", 200)
    return agent or None


def _own_name(invocations: Invocations) -> str:
    """The setting `name`, in the characters that models allow in a tool's, unless an agent has that name."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", invocations.settings.name).strip("-")[:64]
    return name if name and not invocations.may_name(name) else DEFAULT

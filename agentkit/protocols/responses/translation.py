"""An invocation as a response, and its events as that response's stream."""

import json
from collections import Counter
from typing import Any
from uuid import UUID

from agentkit.protocols.responses.chat import Chat
from agentkit.protocols.responses.hosted import HostedCalls
from agentkit.protocols.responses.items import tokens_in, usage_of
from agentkit.protocols.responses.names import response_id
from agentkit.protocols.responses.output import Item, Notice
from agentkit.protocols.responses.parameters import OWN_TAGS
from agentkit.store.records import Event, Invocation

BACKGROUND_TAG = f"{OWN_TAGS}background"
PREVIOUS_TAG = f"{OWN_TAGS}previous_response_id"
ASKED_TAG = f"{OWN_TAGS}asked_by"  # the response whose questions this one answers
DIGEST_TAG = f"{OWN_TAGS}digest"  # of a request that had an Idempotency-Key
MLFLOW_TAG = f"{OWN_TAGS}mlflow"  # it came by MLflow's route


class Translation:
    """Is given the events from the first on. What it makes of them depends on nothing but what is stored, so every
    replica and every replay numbers the stream alike."""

    failure_code = "server_error"
    """OpenAI's clients take only its own codes."""

    def __init__(self, invocation: Invocation, starting_after: int = -1, hosted: HostedCalls | None = None) -> None:
        self._constants = _constants_of(invocation)
        self._chat = Chat(UUID(invocation.id), hosted)
        self._closing = "data: [DONE]\n\n" if MLFLOW_TAG in invocation.metadata else ""
        self._notices = self._chat.output.notices
        self._tokens: Counter[str] = Counter()
        self._numbered = 0
        self._starting_after = starting_after
        self.response = self.snapshot("queued" if self._constants["background"] else "in_progress")
        """As of the latest event. Its output is empty until the end."""
        self._notices.append({"type": "response.created", "response": self.response})

    @property
    def items(self) -> list[Item]:
        """All that its stream has had, which is more than the output if a draft was given up."""
        return [entry.item for entry in self._chat.output.entries]

    def snapshot(self, status: str, output: list[Item] | None = None, **fields: Any) -> dict[str, Any]:
        usage = usage_of(self._tokens) if self._tokens else None
        return {**self._constants, "status": status, "output": output or [], "usage": usage, **fields}

    def hear(self, events: list[Event]) -> list[Notice]:
        """Returns the stream events that have become due."""
        for event in events:
            self._hear(event, json.loads(event.data))
        numbered = enumerate(self._notices, self._numbered)
        due = [{**notice, "sequence_number": number} for number, notice in numbered if number > self._starting_after]
        self._numbered += len(self._notices)
        self._notices.clear()
        return due

    def frames(self, events: list[Event]) -> bytes:
        """The JSON is ASCII, so no text can forge a frame."""
        text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in self.hear(events))
        return (text + self._closing if events and events[-1].is_final else text).encode()

    def _hear(self, event: Event, data: dict[str, Any]) -> None:
        match event.type:
            case "run.started" if event.attempt == 1:
                self._move("in_progress", self.snapshot("in_progress"))
            case "run.completed":
                result = data["output"]
                extra = {"custom_outputs": result.get("custom_outputs")} if isinstance(result, dict) else {}
                self._move("completed", self.snapshot("completed", self._chat.complete(result), **extra))
            case "run.failed":
                error = {"code": self.failure_code, "type": data["error"]["code"], "message": data["error"]["message"]}
                self._move("failed", self.snapshot("failed", self._chat.cut_short(), error=error))
            case "run.cancelled":  # which has no event of its own there
                self._move("incomplete", self.snapshot("cancelled", self._chat.cut_short()))
            case "usage":  # that of earlier attempts counts too, since it was spent
                self._tokens.update(tokens_in(data))
            case _:
                self._chat.hear(data)

    def _move(self, kind: str, response: dict[str, Any]) -> None:
        self.response = response
        self._notices.append({"type": f"response.{kind}", "response": response})


def _constants_of(invocation: Invocation) -> dict[str, Any]:
    input, tags = json.loads(invocation.input or "null"), invocation.metadata

    def given(name: str) -> str | None:
        value = input.get(name) if isinstance(input, dict) else None
        return value if isinstance(value, str) else None

    return {
        "id": response_id(UUID(invocation.id)),
        "object": "response",
        "created_at": int(invocation.created_at.timestamp()),
        "model": given("model") or "agent",
        "instructions": given("instructions"),
        "conversation": {"id": invocation.session_id} if invocation.session_id else None,
        "previous_response_id": tags.get(PREVIOUS_TAG),
        "background": BACKGROUND_TAG in tags,
        "metadata": {name: value for name, value in tags.items() if not name.startswith(OWN_TAGS)},
        "error": None,
        "incomplete_details": None,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }

"""An invocation as a response, and its events as that response's stream."""

import json
from typing import Any
from uuid import UUID

from agentkit.protocols.fold import Ending, Fold
from agentkit.protocols.responses.hosted import HostedCalls
from agentkit.protocols.responses.items import usage_of
from agentkit.protocols.responses.names import response_id
from agentkit.protocols.responses.output import Notice, Output
from agentkit.protocols.responses.parameters import OWN_TAGS
from agentkit.store.records import Event, Invocation

BACKGROUND_TAG = f"{OWN_TAGS}background"
PREVIOUS_TAG = f"{OWN_TAGS}previous_response_id"
ASKED_TAG = f"{OWN_TAGS}asked_by"  # the response whose questions this one answers
DIGEST_TAG = f"{OWN_TAGS}digest"  # of a request that had an Idempotency-Key
MLFLOW_TAG = f"{OWN_TAGS}mlflow"  # it came by MLflow's route


class Translation(Output):
    """Is given the events from the first on. What it makes of them depends on nothing but what is stored, so every
    replica and every replay numbers the stream alike."""

    failure_code = "server_error"
    """OpenAI's clients take only its own codes."""

    def __init__(self, invocation: Invocation, starting_after: int = -1, hosted: HostedCalls | None = None) -> None:
        super().__init__(UUID(invocation.id), hosted)
        self._constants = _constants_of(invocation)
        self._fold = Fold(self)
        self._closing = "data: [DONE]\n\n" if MLFLOW_TAG in invocation.metadata else ""
        self._numbered = 0
        self._starting_after = starting_after
        self._move("created", self.snapshot("queued" if self._constants["background"] else "in_progress"))

    def snapshot(self, status: str, **fields: Any) -> dict[str, Any]:
        return {**self._constants, "status": status, "output": [], "usage": None, **fields}

    def hear(self, events: list[Event]) -> list[Notice]:
        """Returns the stream events that have become due."""
        self._fold.hear(events)
        numbered = enumerate(self.notices, self._numbered)
        due = [{**notice, "sequence_number": number} for number, notice in numbered if number > self._starting_after]
        self._numbered += len(self.notices)
        self.notices.clear()
        return due

    def frames(self, events: list[Event]) -> bytes:
        """The JSON is ASCII, so no text can forge a frame."""
        text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in self.hear(events))
        return (text + self._closing if events and events[-1].is_final else text).encode()

    def started(self, attempt: int) -> None:
        if attempt == 1:
            self._move("in_progress", self.snapshot("in_progress"))

    def ended(self, ending: Ending) -> None:
        usage = usage_of(ending.tokens) if ending.tokens else None
        response = self.snapshot(ending.status, output=self.final_output(ending.parts), usage=usage)
        if isinstance(ending.result, dict):
            response["custom_outputs"] = ending.result.get("custom_outputs")
        if error := ending.error:
            response["error"] = {"code": self.failure_code, "type": error["code"], "message": error["message"]}
        self._move("incomplete" if ending.status == "cancelled" else ending.status, response)

    def _move(self, kind: str, response: dict[str, Any]) -> None:
        self.response = response
        """As of the latest event. Its output is empty until the end."""
        self.notices.append({"type": f"response.{kind}", "response": response})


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

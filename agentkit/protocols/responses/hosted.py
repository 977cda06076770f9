"""Shows each tool that the agent ran as one `mcp_call`. OpenAI's clients take a `function_call` as theirs to run."""

import json
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from agentkit.protocols.fold import Call, Part, Question, Result
from agentkit.protocols.fold.content import as_text, listed, parts_of
from agentkit.protocols.responses.items import SERVER_LABEL, Item, output_of
from agentkit.protocols.responses.names import approval_id
from agentkit.store.records import Invocation


@dataclass
class HostedCalls:
    """A call is shown once it has its result. Until then it may yet become a request for approval instead."""

    _calls: dict[str, Item] = field(default_factory=dict)
    _refused: set[str] = field(default_factory=set)

    def remember(self, call: Call) -> None:
        self._calls[call.id] = _call(call.name, call.arguments)
        self._refused.discard(call.id)

    def item_of(self, result: Result) -> Item | None:
        if result.call_id in self._refused:
            return None
        call = self._calls.get(result.call_id) or _call(result.name or "tool", "{}")
        return {**call, "output": as_text(output_of(result.content)), "status": "completed"}

    def unfinished(self, answer: list[Part]) -> list[Item]:
        """Its calls that have no result, unless they wait for approval."""
        if any(isinstance(part, Question) for part in answer):
            return []
        done = {part.call_id for part in answer if isinstance(part, Result)}
        calls = [part for part in answer if isinstance(part, Call) and part.id not in done]
        return [{**_call(call.name, call.arguments), "status": "incomplete"} for call in calls]

    def recall(self, asking: Invocation, answers: dict[str, bool]) -> None:
        """An answer's turn has only the results. The calls are in the turn that asked."""
        result = json.loads(asking.result or "null")
        for message in _objects(result, "output"):
            for part in parts_of(message).values():
                if isinstance(part, Call):
                    self.remember(part)
        for interrupt in _objects(result, "interrupts"):
            id = str(interrupt.get("id"))
            for call in _objects(interrupt.get("value"), "tool_calls"):
                call_id = str(call.get("id"))
                self._calls[call_id] = _call(str(call.get("name")), as_text(call.get("arguments")))
                if answers.get(id):
                    self._calls[call_id]["approval_request_id"] = approval_id(UUID(asking.id), id)
                elif id in answers:
                    self._refused.add(call_id)


def _call(name: str, arguments: str) -> Item:
    return {"type": "mcp_call", "server_label": SERVER_LABEL, "name": name, "arguments": arguments}


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    found = listed(value.get(name)) if isinstance(value, dict) else []
    return [each for each in found if isinstance(each, dict)]

"""Shows each tool that the agent ran as one `mcp_call`. OpenAI's clients take a `function_call` as theirs to run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from agentkit.chat.convention import Message
from agentkit.protocols.responses.items import SERVER_LABEL, as_text, items_of
from agentkit.protocols.responses.names import approval_id
from agentkit.protocols.responses.output import Item
from agentkit.store.records import Invocation


@dataclass
class HostedCalls:
    """A call is shown once it has its result. Until then it may yet become a request for approval instead."""

    _calls: dict[str, Item] = field(default_factory=dict)
    _refused: set[str] = field(default_factory=set)

    def items_of(self, message: Message) -> dict[str | None, Item]:
        items: dict[str | None, Item] = {}
        for purpose, item in items_of(message).items():
            if purpose is None:
                items[None] = item
            elif item["type"] == "function_call":
                self._calls[purpose] = _call(item["name"], item["arguments"])
                self._refused.discard(purpose)
            elif purpose not in self._refused:
                call = self._calls.get(purpose) or _call(str(message.get("name") or "tool"), "{}")
                items[purpose] = {**call, "output": as_text(item["output"]), "status": "completed"}
        return items

    def unfinished(self, messages: Iterable[Message]) -> list[Item]:
        """The calls in these messages that have no result."""
        calls = {}
        for message in messages:
            for purpose, item in items_of(message).items():
                if item["type"] == "function_call":
                    calls[purpose] = {**_call(item["name"], item["arguments"]), "status": "incomplete"}
                else:
                    calls.pop(purpose, None)
        return list(calls.values())

    def recall(self, asking: Invocation, answers: dict[str, bool]) -> None:
        """An answer's turn has only the results. The calls are in the turn that asked."""
        result = json.loads(asking.result or "null")
        for message in _objects(result, "output"):
            self.items_of(message)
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
    listed = value.get(name) if isinstance(value, dict) else None
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []

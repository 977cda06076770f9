"""A response's output items, and the stream events that build them up from the parts of an answer."""

from typing import Any
from uuid import UUID

from agentkit.protocols.fold import Call, Listener, Part, Question, Result, Text, Thought
from agentkit.protocols.responses.hosted import HostedCalls
from agentkit.protocols.responses.items import ORIGIN, Item, approval_item, item_of, text_item
from agentkit.protocols.responses.names import approval_id

Notice = dict[str, Any]
"""A stream event, before it gets its sequence number."""

_PREFIXES = {
    "function_call": "fc",
    "function_call_output": "fco",
    "mcp_call": "mcp",
    "message": "msg",
    "reasoning": "rs",
}


class Output(Listener):
    """Every item is announced once and closed once, under an id that depends only on its place."""

    joins_deltas = False  # a client resumes by the number of a delta

    def __init__(self, invocation_id: UUID, hosted: HostedCalls | None) -> None:
        self.notices: list[Notice] = []
        self.items: list[Item] = []
        """All that the stream has had, which is more than the final output if a draft was given up."""
        self._invocation_id = invocation_id
        self._hosted = hosted
        self._places: dict[Part, int] = {}

    def opened(self, part: Text | Thought) -> None:
        if isinstance(part, Text):
            empty = text_item("", "in_progress")
            place = self._places[part] = self._open({**empty, "content": []})
            self._tell(place, "content_part.added", content_index=0, part=empty["content"][0])
        else:
            place = self._places[part] = self._open({"type": "reasoning", "summary": [], "status": "in_progress"})
            self._tell(
                place, "reasoning_summary_part.added", summary_index=0, part={"type": "summary_text", "text": ""}
            )

    def grew(self, part: Text | Thought, text: str) -> None:
        if isinstance(part, Text):
            self._tell(self._places[part], "output_text.delta", content_index=0, delta=text, logprobs=[])
        else:
            self._tell(self._places[part], "reasoning_summary_text.delta", summary_index=0, delta=text)

    def closed(self, part: Text | Thought) -> None:
        """The protocol cannot take an item back, but a client that goes by its closing events is left with no text."""
        place, item = self._places[part], item_of(part)
        if isinstance(part, Text):
            self._tell(place, "output_text.done", content_index=0, text=part.text, logprobs=[])
            self._tell(place, "content_part.done", content_index=0, part=item["content"][0])
        else:
            self._tell(place, "reasoning_summary_text.done", summary_index=0, text=part.text)
            self._tell(place, "reasoning_summary_part.done", summary_index=0, part=item["summary"][0])
        self._close(place, item)

    def added(self, part: Call | Result | Question) -> None:
        if self._hosted and isinstance(part, Call):
            self._hosted.remember(part)
        elif item := self._item_of(part):
            self._places[part] = self._add(item)

    def final_output(self, parts: list[Part]) -> list[Item]:
        """A closed item cannot be reopened, so only this shows a later change to it."""
        shown = (part for part in parts if part in self._places)
        output = [{**self.items[self._places[part]], **(self._item_of(part) or {})} for part in shown]
        unfinished = self._hosted.unfinished(parts) if self._hosted else []
        return output + [self.items[self._add(item)] for item in unfinished]

    def _item_of(self, part: Part) -> Item | None:
        if isinstance(part, Question):
            return approval_item(approval_id(self._invocation_id, part.id), part.value)
        return self._hosted.item_of(part) if self._hosted and isinstance(part, Result) else item_of(part)

    def _add(self, item: Item) -> int:
        if item["type"] == "function_call":
            place = self._open({**item, "arguments": "", "status": "in_progress"})
            self._tell(place, "function_call_arguments.delta", delta=item["arguments"])
            self._tell(place, "function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        elif item["type"] == "mcp_call":
            place = self._open({**item, "arguments": "", "output": None, "status": "in_progress"})
            self._tell(place, "mcp_call.in_progress")
            self._tell(place, "mcp_call_arguments.delta", delta=item["arguments"])
            self._tell(place, "mcp_call_arguments.done", arguments=item["arguments"])
            self._tell(place, "mcp_call.completed" if item["status"] == "completed" else "mcp_call.failed")
        else:
            place = self._open(item)
        self._close(place, item)
        return place

    def _open(self, item: Item) -> int:
        place = len(self.items)
        id = item.get("id") or f"{_PREFIXES[item['type']]}_{self._invocation_id.hex}_{place}"
        self.items.append({"id": id, **item})
        self.notices.append({"type": "response.output_item.added", "output_index": place, "item": self.items[place]})
        return place

    def _close(self, place: int, item: Item) -> None:
        self.items[place] = {"id": self.items[place]["id"], **item}
        if self._hosted and item["type"] == "message":
            self.items[place][ORIGIN] = self.items[place]["id"]
        self.notices.append({"type": "response.output_item.done", "output_index": place, "item": self.items[place]})

    def _tell(self, place: int, kind: str, **fields: Any) -> None:
        self.notices.append(
            {"type": f"response.{kind}", "item_id": self.items[place]["id"], "output_index": place, **fields}
        )

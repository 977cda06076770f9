"""A response's output items, and the stream events that build them up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Item = dict[str, Any]
Notice = dict[str, Any]
"""A stream event, before it gets its sequence number."""

ORIGIN = "origin"
"""A message's field that repeats its id, which the OpenAI Agents SDK strips when it keeps it in a conversation."""

_PREFIXES = {
    "function_call": "fc",
    "function_call_output": "fco",
    "mcp_call": "mcp",
    "message": "msg",
    "reasoning": "rs",
}


@dataclass(eq=False)
class Entry:
    index: int
    item: Item
    sent: list[str] = field(default_factory=list)
    """The pieces of text that a message or a reasoning item has streamed."""
    is_retracted: bool = False


class Output:
    """Every item is announced once and closed once, under an id that depends only on its place."""

    def __init__(self, stem: str, marks_messages: bool = False) -> None:
        self._marks_messages = marks_messages
        self.notices: list[Notice] = []
        self.entries: list[Entry] = []
        self._stem = stem

    def add(self, item: Item) -> Entry:
        """An item that is whole from the start, and is no message."""
        if item["type"] == "function_call":
            entry = self._open({**item, "arguments": "", "status": "in_progress"})
            self._tell(entry, "function_call_arguments.delta", delta=item["arguments"])
            self._tell(entry, "function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        elif item["type"] == "mcp_call":
            entry = self._open({**item, "arguments": "", "output": None, "status": "in_progress"})
            self._tell(entry, "mcp_call.in_progress")
            self._tell(entry, "mcp_call_arguments.delta", delta=item["arguments"])
            self._tell(entry, "mcp_call_arguments.done", arguments=item["arguments"])
            self._tell(entry, "mcp_call.completed" if item["status"] == "completed" else "mcp_call.failed")
        else:
            entry = self._open(item)
        self._close(entry, item)
        return entry

    def open_text(self) -> Entry:
        entry = self._open({**text_item("", "in_progress"), "content": []})
        self._tell(entry, "content_part.added", content_index=0, part=_part(""))
        return entry

    def write(self, entry: Entry, text: str) -> None:
        if text:
            entry.sent.append(text)
            self._tell(entry, "output_text.delta", content_index=0, delta=text, logprobs=[])

    def close_text(self, entry: Entry, item: Item) -> None:
        [part] = item["content"]
        text = part["text"]
        if text.startswith(sent := "".join(entry.sent)):
            self.write(entry, text[len(sent) :])
        self._tell(entry, "output_text.done", content_index=0, text=text, logprobs=[])
        self._tell(entry, "content_part.done", content_index=0, part=part)
        self._close(entry, item)
        entry.sent.clear()

    def abandon(self, entry: Entry) -> None:
        """The protocol cannot take an item back, but a client that goes by its closing events is left with no text."""
        self.close_text(entry, text_item("" if entry.is_retracted else "".join(entry.sent), "incomplete"))

    def open_reasoning(self) -> Entry:
        entry = self._open({"type": "reasoning", "summary": [], "status": "in_progress"})
        self._tell(entry, "reasoning_summary_part.added", summary_index=0, part={"type": "summary_text", "text": ""})
        return entry

    def reason(self, entry: Entry, text: str) -> None:
        entry.sent.append(text)
        self._tell(entry, "reasoning_summary_text.delta", summary_index=0, delta=text)

    def close_reasoning(self, entry: Entry, status: str) -> None:
        part = {"type": "summary_text", "text": "".join(entry.sent)}
        self._tell(entry, "reasoning_summary_text.done", summary_index=0, text=part["text"])
        self._tell(entry, "reasoning_summary_part.done", summary_index=0, part=part)
        self._close(entry, {"type": "reasoning", "summary": [part], "status": status})
        entry.sent.clear()

    def _open(self, item: Item) -> Entry:
        id = item.get("id") or f"{_PREFIXES[item['type']]}_{self._stem}_{len(self.entries)}"
        entry = Entry(len(self.entries), {"id": id, **item})
        self.entries.append(entry)
        self.notices.append({"type": "response.output_item.added", "output_index": entry.index, "item": entry.item})
        return entry

    def _close(self, entry: Entry, item: Item) -> None:
        entry.item = {"id": entry.item["id"], **item}
        if self._marks_messages and item["type"] == "message":
            entry.item[ORIGIN] = entry.item["id"]
        self.notices.append({"type": "response.output_item.done", "output_index": entry.index, "item": entry.item})

    def _tell(self, entry: Entry, kind: str, **fields: Any) -> None:
        self.notices.append(
            {"type": f"response.{kind}", "item_id": entry.item["id"], "output_index": entry.index, **fields}
        )


class Draft:
    """A message that so far has only deltas.

    It may take over the item that a crashed attempt left open. Then it sends nothing while it repeats that text, and
    starts an item of its own if it departs from it.
    """

    def __init__(self, output: Output, inherited: Entry | None) -> None:
        self._output = output
        self.entry = inherited or output.open_text()
        self._unrepeated = "".join(self.entry.sent)
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def extend(self, text: str) -> None:
        self._pieces.append(text)
        overlap = min(len(text), len(self._unrepeated))
        if text[:overlap] == self._unrepeated[:overlap]:
            self._unrepeated = self._unrepeated[overlap:]
            self.entry.is_retracted &= bool(self._unrepeated)
            self._output.write(self.entry, text[overlap:])
        else:
            self._start_anew()

    def close(self, item: Item) -> Entry:
        if self._unrepeated and not item["content"][0]["text"].startswith("".join(self.entry.sent)):
            self._start_anew()
        self._output.close_text(self.entry, item)
        return self.entry

    def _start_anew(self) -> None:
        self._output.abandon(self.entry)
        self.entry, self._unrepeated = self._output.open_text(), ""
        self._output.write(self.entry, self.text)


def text_item(text: str, status: str = "completed", annotations: Sequence[Item] = ()) -> Item:
    return {"type": "message", "role": "assistant", "status": status, "content": [_part(text, annotations)]}


def _part(text: str, annotations: Sequence[Item] = ()) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": list(annotations), "logprobs": []}

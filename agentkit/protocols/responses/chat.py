"""Follows a chat turn's events, and keeps the output items in step with them. What is no chat event is passed over."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from agentkit.chat.convention import Message, text_of
from agentkit.protocols.responses.names import approval_id
from agentkit.protocols.responses.output import Draft, Entry, Item, Output, text_item


@dataclass(eq=False)
class _Said:
    """A whole message, with its items by what they are for: its text, or a tool call's id."""

    message: Message
    entries: dict[str | None, Entry]


class Chat:
    def __init__(self, invocation_id: UUID) -> None:
        self.output = Output(invocation_id.hex)
        self._invocation_id = invocation_id
        self._said: dict[object, _Said] = {}
        self._drafts: dict[str | None, Draft] = {}
        self._left_open: Entry | None = None
        self._approvals: dict[str, Entry] = {}
        self._call_ids: dict[str, str] = {}

    def hear(self, event: Any) -> None:
        match event:
            case {"type": "run.started"} if self._drafts:
                _, last = self._drafts.popitem()
                self._abandon_drafts()
                self._left_open = last.entry
            case {"type": "delta", "content": str(text)} if text:
                if (id := _id(event.get("message_id"))) not in self._said:  # or else a recovery is saying it again
                    self._drafts[id] = self._drafts.get(id) or self._new_draft()
                    self._drafts[id].extend(text)
            case {"type": "message", "message": dict(message)}:
                self._say(message)
            case {"type": "interrupt", "id": str(id)} if id not in self._approvals:
                self._approvals[id] = self.output.add(
                    _approval(approval_id(self._invocation_id, id), event.get("value"))
                )

    def complete(self, result: Any) -> list[Item]:
        """The final output. A chat result decides it, whatever earlier attempts have said."""
        match result:
            case {"output": list(messages)} if all(isinstance(each, dict) and "role" in each for each in messages):
                kept = self._matched(messages)
                self._keep_approvals(result.get("interrupts"))
            case str():
                kept = self._matched([{"role": "assistant", "content": result}])
            case _:
                for id, draft in list(self._drafts.items()):
                    self._say({"id": id, "role": "assistant", "content": draft.text})
                if not (self._said or self._approvals or result is None):
                    self._say({"role": "assistant", "content": _text(result)})
                kept = list(self._said.values())
        return self._items(kept)

    def cut_short(self) -> list[Item]:
        """The output of a turn that failed or was cancelled, with its unfinished text."""
        unfinished = [draft.entry for draft in self._drafts.values()]
        return [*self._items(list(self._said.values())), *(entry.item for entry in unfinished)]

    def _items(self, kept: list[_Said]) -> list[Item]:
        self._abandon_drafts()
        entries = [*(entry for said in kept for entry in said.entries.values()), *self._approvals.values()]
        return [entry.item for entry in dict.fromkeys(entries)]

    def _matched(self, messages: list[Message]) -> list[_Said]:
        """A message of the result that no event's id names is matched by what it says, the latest first."""
        named = {_id(message.get("id")) for message in messages}
        unnamed: defaultdict[str, list[_Said]] = defaultdict(list)
        for id, said in self._said.items():
            if id not in named:
                unnamed[repr(_items_of(said.message))].append(said)
        matches = []
        for message in reversed(messages):
            alike = unnamed[repr(_items_of(message))]
            matches.append(alike.pop() if alike and _id(message.get("id")) not in self._said else None)
        return [match or self._say(message) for message, match in zip(messages, reversed(matches), strict=True)]

    def _keep_approvals(self, interrupts: Any) -> None:
        """A question that an earlier attempt asked, and the latest did not ask again, can no longer be answered."""
        ids = []
        for interrupt in interrupts if isinstance(interrupts, list) else ():
            match interrupt:
                case {"id": str(id)}:
                    self.hear({**interrupt, "type": "interrupt"})
                    ids.append(id)
        self._approvals = {id: self._approvals[id] for id in ids}

    def _say(self, message: Message) -> _Said:
        id = _id(message.get("id"))
        earlier = self._said.get(id)
        entries = {}
        for purpose, item in _items_of(message).items():
            entry = earlier.entries.get(purpose) if earlier else None
            if entry and entry.item["type"] == item["type"]:
                # A closed item cannot be reopened, so only the final response shows a change.
                entry.item = {**entry.item, **{name: item[name] for name in item if name != "call_id"}}
            elif purpose is None:
                draft = self._drafts.pop(id, None) or self._drafts.pop(None, None) or self._new_draft()
                entry = draft.close(text_of(message["content"]))
            else:
                entry = self.output.add({**item, "call_id": self._call_id(purpose, item)})
            entries[purpose] = entry
        said = self._said[object() if id is None else id] = _Said(message, entries)
        return said

    def _call_id(self, given: str, item: Item) -> str:
        """Clients tell calls apart by their ids, which a recovery or a careless model may use again."""
        if item["type"] == "function_call":
            self._call_ids[given] = f"{given}_{len(self._said)}" if given in self._call_ids else given
        return self._call_ids.get(given, given)

    def _new_draft(self) -> Draft:
        inherited, self._left_open = self._left_open, None
        return Draft(self.output, inherited)

    def _abandon_drafts(self) -> None:
        for entry in filter(None, [self._left_open, *(draft.entry for draft in self._drafts.values())]):
            self.output.abandon(entry)
        self._left_open, self._drafts = None, {}


def _items_of(message: Message) -> dict[str | None, Item]:
    content = message.get("content")
    text = text_of(content) if isinstance(content, str | list) else ""
    items: dict[str | None, Item] = {}
    match message:
        case {"role": "tool", "tool_call_id": str(id)}:
            output = text or ("" if content in (None, []) else _text(content))
            items[id] = {"type": "function_call_output", "call_id": id, "output": output, "status": "completed"}
        case {"role": "assistant"}:
            if text:
                items[None] = text_item(text)
            calls = message.get("tool_calls")
            for call in calls if isinstance(calls, list) else ():
                match call:
                    case {"id": str(id), "function": {"name": str(name), "arguments": arguments}}:
                        fields = {"call_id": id, "name": name, "arguments": _text(arguments), "status": "completed"}
                        items[id] = {"type": "function_call", **fields}
    return items


def _approval(id: str, value: Any) -> Item:
    match value:
        case {"tool_calls": [{"name": str(name), "arguments": arguments}]}:
            pass
        case _:  # several calls that are approved together, or a question of the agent's own
            name, arguments = "interrupt", value if isinstance(value, dict) else {"value": value}
    return {
        "id": id,
        "type": "mcp_approval_request",
        "server_label": "agent",
        "name": name,
        "arguments": _text(arguments),
    }


def _id(given: Any) -> str | None:
    return None if given is None else str(given)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""Follows a chat turn's events, and keeps the output items in step with them. What is no chat event is passed over."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import takewhile
from typing import Any
from uuid import UUID

from agentkit.chat.content import reasoning_in
from agentkit.chat.convention import Message
from agentkit.protocols.responses.hosted import HostedCalls
from agentkit.protocols.responses.items import approval_item, as_text, items_of, text_in
from agentkit.protocols.responses.names import approval_id
from agentkit.protocols.responses.output import Draft, Entry, Item, Output
from agentkit.protocols.responses.reasoning import Reasoning


@dataclass(eq=False)
class _Said:
    """A whole message, with its items by what they are for: its text, or a tool call's id."""

    key: object
    message: Message
    entries: dict[str | None, Entry]


class Chat:
    def __init__(self, invocation_id: UUID, hosted: HostedCalls | None) -> None:
        self.output = Output(invocation_id.hex, marks_messages=hosted is not None)
        self._hosted = hosted
        self._invocation_id = invocation_id
        self._said: dict[object, _Said] = {}
        self._drafts: dict[str | None, Draft] = {}
        self._left_open: Entry | None = None
        self._left_open_id: str | None = None
        self._reasoning = Reasoning(self.output)
        self._approvals: dict[str, Entry] = {}
        self._call_ids: dict[str, str] = {}

    def hear(self, event: Any) -> None:
        match event:
            case {"type": "run.started"}:
                self._restart()
            # A recovery may say again what is already whole.
            case {"type": "delta" | "reasoning"} if _id(event.get("message_id")) in self._said:
                pass
            case {"type": "delta", "content": str(text)} if text:
                self._reasoning.pause(id := _id(event.get("message_id")))
                self._drafts[id] = self._drafts.get(id) or self._new_draft()
                self._drafts[id].extend(text)
            case {"type": "reasoning", "content": str(text)} if text:
                self._reasoning.extend(_id(event.get("message_id")), text)
            case {"type": "retract"}:
                self._retract(_id(event.get("message_id")))
            case {"type": "message", "message": dict(message)}:
                self._say(message)
            case {"type": "interrupt", "id": str(id)} if id not in self._approvals:
                item = approval_item(approval_id(self._invocation_id, id), event.get("value"))
                self._approvals[id] = self.output.add(item)

    def complete(self, result: Any) -> list[Item]:
        """The final output. A chat result decides it, whatever earlier attempts have said."""
        if _is_chat_result(result):
            kept = self._matched(result["output"])
            if not any(None in said.entries for said in kept):
                kept += self._say_drafts()
            self._keep_approvals(result.get("interrupts"))
            kept += self._say_last_results(kept)
        elif isinstance(result, str):
            kept = self._matched([{"role": "assistant", "content": result}])
        else:
            self._say_drafts()
            if not (any(None in said.entries for said in self._said.values()) or self._approvals or result is None):
                self._say({"role": "assistant", "content": as_text(result)})
            kept = list(self._said.values())
            kept += self._say_last_results(kept)
        return self._items(kept, "completed")

    def cut_short(self) -> list[Item]:
        """The output of a turn that failed or was cancelled, with its unfinished text."""
        return self._items(list(self._said.values()), "incomplete", [draft.entry for draft in self._drafts.values()])

    def _items(self, kept: list[_Said], status: str, unfinished: Sequence[Entry] = ()) -> list[Item]:
        thoughts = self._reasoning.finish({said.key for said in kept}, status)
        self._abandon_drafts()
        entries = [*(entry for said in kept for entry in said.entries.values()), *self._approvals.values(), *unfinished]
        if self._hosted and not self._approvals:
            entries += map(self.output.add, self._hosted.unfinished(said.message for said in kept))
        return [entry.item for entry in merge(thoughts, dict.fromkeys(entries), key=lambda entry: entry.index)]

    def _say_drafts(self) -> list[_Said]:
        drafts = list(self._drafts.items())
        return [self._say({"id": id, "role": "assistant", "content": draft.text}) for id, draft in drafts]

    def _say_last_results(self, kept: list[_Said]) -> list[_Said]:
        """If a turn ends with its tools' results, those are its answer. Clients look for one only in a message."""
        last = list(takewhile(lambda said: said.message.get("role") == "tool", reversed(kept)))
        text = "\n".join(text_in(said.message.get("content")) for said in reversed(last))
        return [self._say({"role": "assistant", "content": text})] if text.strip() and not self._approvals else []

    def _restart(self) -> None:
        self._reasoning.restart()
        if self._drafts:
            id, last = self._drafts.popitem()
            self._abandon_drafts()
            self._left_open, self._left_open_id = last.entry, id

    def _retract(self, id: str | None) -> None:
        """The item stays open, since a second try that repeats its text need not send that again."""
        self._reasoning.retract(id)
        if draft := self._drafts.pop(id, None):
            if self._left_open:
                self.output.abandon(self._left_open)
            self._left_open, self._left_open_id = draft.entry, id
        if self._left_open and self._left_open_id == id:
            self._left_open.is_retracted = True

    def _matched(self, messages: list[Message]) -> list[_Said]:
        """A message of the result that no event's id names is matched by what it says, the latest first."""
        named = {_id(message.get("id")) for message in messages}
        unnamed: defaultdict[str, list[_Said]] = defaultdict(list)
        for id, said in self._said.items():
            if id not in named:
                unnamed[repr(items_of(said.message))].append(said)
        matches = []
        for message in reversed(messages):
            alike = unnamed[repr(items_of(message))]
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
        key, earlier = object() if id is None else id, self._said.get(id)
        if not (earlier or self._reasoning.has(id)) and (thought := reasoning_in(message.get("content"))):
            self._reasoning.extend(id, thought)
        self._reasoning.conclude(id, key)
        entries = {}
        for purpose, item in (self._hosted.items_of if self._hosted else items_of)(message).items():
            entry = earlier.entries.get(purpose) if earlier else None
            if entry and entry.item["type"] == item["type"]:
                # A closed item cannot be reopened, so only the final response shows a change.
                entry.item = {**entry.item, **{name: item[name] for name in item if name != "call_id"}}
            elif purpose is None:
                draft = self._drafts.pop(id, None) or self._drafts.pop(None, None) or self._new_draft()
                entry = draft.close(item)
            elif "call_id" in item:
                entry = self.output.add({**item, "call_id": self._call_id(purpose, item)})
            else:
                entry = self.output.add(item)
            entries[purpose] = entry
        said = self._said[key] = _Said(key, message, entries)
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


def _is_chat_result(result: Any) -> bool:
    match result:
        case {"output": [], **rest}:  # which might be any result, that happens to have found nothing
            return "status" in rest or rest.keys() <= {"interrupts", "custom_outputs", "usage"}
        case {"output": list(messages)}:
            return all(isinstance(each, dict) and "role" in each for each in messages)
    return False


def _id(given: Any) -> str | None:
    return None if given is None else str(given)

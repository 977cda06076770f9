"""Keeps an answer's parts in step with a chat turn's events, and then with its result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import takewhile
from typing import Any

from agentkit.chat.content import reasoning_in
from agentkit.chat.convention import Message
from agentkit.protocols.fold.content import as_text, listed, parts_of, text_in
from agentkit.protocols.fold.parts import Call, Part, Question, Result, State, Text
from agentkit.protocols.fold.reasoning import Reasoning
from agentkit.protocols.fold.telling import Draft, Teller


@dataclass(eq=False)
class _Said:
    """A whole message, with its parts by what they are for: its text, or a tool call's id."""

    key: object
    message: Message
    parts: dict[str | None, Text | Call | Result]


class Messages:
    def __init__(self, teller: Teller) -> None:
        self._teller = teller
        self._said: dict[object, _Said] = {}
        self._drafts: dict[str | None, Draft] = {}
        self._left_open: Draft | None = None
        self._reasoning = Reasoning(teller)
        self._questions: dict[str, Question] = {}
        self._call_ids: dict[str, str] = {}
        self._told_calls: set[str] = set()

    def hear(self, event: Any) -> bool:
        """Returns whether it is an event of the chat convention."""
        match event:
            case {"type": "delta" | "reasoning" as kind, "content": str(text)}:
                id = _id(event.get("message_id"))
                if text and id not in self._said:  # a recovery may say again what is already whole
                    (self._extend if kind == "delta" else self._reasoning.extend)(id, text)
            case {"type": "retract"}:
                self._retract(_id(event.get("message_id")))
            case {"type": "message", "message": dict(message)}:
                self._say(message)
            case {"type": "interrupt", "id": str(id)}:
                if id not in self._questions:
                    self._questions[id] = self._teller.add(Question(id, event.get("value")))
            case _:
                return False
        return True

    def restart(self) -> None:
        self._reasoning.restart()
        if self._drafts:
            _, last = self._drafts.popitem()
            self._abandon_drafts()
            self._left_open = last

    def complete(self, result: Any) -> list[Part]:
        """The answer. A chat result decides it, whatever earlier attempts have said."""
        if is_chat_result(result):
            kept = self._matched(result["output"])
            if not any(None in said.parts for said in kept):
                kept += self._say_drafts()
            self._keep_questions(result.get("interrupts"))
            kept += self._say_last_results(kept)
        elif isinstance(result, str):
            kept = self._matched([{"role": "assistant", "content": result}])
        else:
            self._say_drafts()
            if not (any(None in said.parts for said in self._said.values()) or self._questions or result is None):
                self._say({"role": "assistant", "content": as_text(result)})
            kept = list(self._said.values())
            kept += self._say_last_results(kept)
        return self._answer(kept, "whole")

    def cut_short(self) -> list[Part]:
        """The answer of a turn that failed or was cancelled, with its unfinished text."""
        return self._answer(list(self._said.values()), "cut", [draft.part for draft in self._drafts.values()])

    def _answer(self, kept: list[_Said], state: State, unfinished: Sequence[Text] = ()) -> list[Part]:
        thoughts: Sequence[Part] = self._reasoning.finish({said.key for said in kept}, state)
        self._abandon_drafts()
        parts: list[Part] = [part for said in kept for part in said.parts.values()]
        parts += [*self._questions.values(), *unfinished]
        return list(merge(thoughts, dict.fromkeys(parts), key=lambda part: part.index))

    def _extend(self, id: str | None, text: str) -> None:
        self._reasoning.pause(id)
        if id not in self._drafts:
            self._drafts[id] = self._new_draft(id)
        self._drafts[id].extend(text)

    def _say_drafts(self) -> list[_Said]:
        drafts = list(self._drafts.items())
        return [self._say({"id": id, "role": "assistant", "content": draft.text}) for id, draft in drafts]

    def _say_last_results(self, kept: list[_Said]) -> list[_Said]:
        """If a turn ends with its tools' results, those are its answer. Clients look for one only in a message."""
        last = list(takewhile(lambda said: said.message.get("role") == "tool", reversed(kept)))
        text = "\n".join(text_in(said.message.get("content")) for said in reversed(last))
        return [self._say({"role": "assistant", "content": text})] if text.strip() and not self._questions else []

    def _retract(self, id: str | None) -> None:
        """The part stays open, since a second try that repeats its text need not send that again."""
        self._reasoning.retract(id)
        if draft := self._drafts.pop(id, None):
            if self._left_open:
                self._left_open.abandon()
            self._left_open = draft
        if self._left_open and self._left_open.message_id == id:
            self._left_open.is_retracted = True

    def _matched(self, messages: list[Message]) -> list[_Said]:
        """A message of the result that no event's id names is matched by what it says, the latest first."""
        named = {_id(message.get("id")) for message in messages}
        unnamed: defaultdict[str, list[_Said]] = defaultdict(list)
        for id, said in self._said.items():
            if id not in named:
                unnamed[repr(parts_of(said.message))].append(said)
        matches = []
        for message in reversed(messages):
            alike = [] if _id(message.get("id")) in self._said else unnamed[repr(parts_of(message))]
            matches.append(alike.pop() if alike else None)
        return [match or self._say(message) for message, match in zip(messages, reversed(matches), strict=True)]

    def _keep_questions(self, interrupts: Any) -> None:
        """A question that an earlier attempt asked, and the latest did not ask again, can no longer be answered."""
        ids = []
        for interrupt in listed(interrupts):
            match interrupt:
                case {"id": str(id)}:
                    self.hear({**interrupt, "type": "interrupt"})
                    ids.append(id)
        self._questions = {id: self._questions[id] for id in ids}

    def _say(self, message: Message) -> _Said:
        id = _id(message.get("id"))
        key, earlier = object() if id is None else id, self._said.get(id)
        if earlier and earlier.message == message and not self._reasoning.has(id):
            return earlier  # as a result does, which repeats the events
        if not (earlier or self._reasoning.has(id)) and (thought := reasoning_in(message.get("content"))):
            self._reasoning.extend(id, thought)
        self._reasoning.conclude(id, key)
        parts = {
            purpose: self._tell(part, earlier.parts.get(purpose) if earlier else None, id)
            for purpose, part in parts_of(message).items()
        }
        said = self._said[key] = _Said(key, message, parts)
        return said

    def _tell(self, new: Text | Call | Result, told: Part | None, id: str | None) -> Text | Call | Result:
        """A part that has been told already is changed in place, which only the ending shows."""
        match new, told:
            case Text(), Text():
                told.text, told.annotations = new.text, new.annotations
                return told
            case Call(), Call():
                told.name, told.arguments = new.name, new.arguments
                return told
            case Result(), Result():
                told.content = new.content
                return told
        if isinstance(new, Text):
            return (self._drafts.pop(id, None) or self._drafts.pop(None, None) or self._new_draft(id)).close(new, id)
        if isinstance(new, Call):
            new.id = self._name_call(new.id)
        else:
            new.call_id = self._call_ids.get(new.call_id, new.call_id)
        return self._teller.add(new, id)

    def _name_call(self, given: str) -> str:
        """Clients tell calls apart by ids, which a recovery or a model may use again."""
        id, number = given, len(self._said)
        while id in self._told_calls:
            id, number = f"{given}_{number}", number + 1
        self._told_calls.add(id)
        self._call_ids[given] = id
        return id

    def _new_draft(self, id: str | None) -> Draft:
        earlier, self._left_open = self._left_open, None
        return Draft(self._teller, id, earlier)

    def _abandon_drafts(self) -> None:
        for draft in filter(None, [self._left_open, *self._drafts.values()]):
            draft.abandon()
        self._left_open, self._drafts = None, {}


def is_chat_result(result: Any) -> bool:
    match result:
        case {"output": [], **rest}:  # which might be any result, that happens to have found nothing
            return "status" in rest or rest.keys() <= {"interrupts", "custom_outputs", "usage"}
        case {"output": list(messages)}:
            return all(isinstance(each, dict) and "role" in each for each in messages)
    return False


def _id(given: Any) -> str | None:
    return None if given is None else str(given)

"""What a turn has done so far, stored so that a later attempt or the next turn can go on from it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import SessionSettings

from agentkit.chat.adapting import REJECTED, TOO_LARGE, UNKNOWN_OUTCOME, Relay, is_too_large
from agentkit.chat.content import as_json, content_of, jsonable
from agentkit.chat.convention import Message, text_of
from agentkit.chat.interruption import invocation_of
from agentkit.chat.items import (
    CALL,
    OUTPUT,
    Item,
    assistant_message,
    by_call_id,
    latest_exchange,
    open_calls,
    output_item,
    tool_message,
)
from agentkit.chat.scratch import Scratch
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Conversation, turn_of
from agentkit.openai.narrator import Narrator
from agentkit.openai.session import CLOSING


@dataclass
class TurnState:
    """A session's state. It is stored in the same transaction as the items that go with it."""

    turn: str = ""
    finished: bool = False
    agent: str = ""
    messages: list[Message] = field(default_factory=list)
    """The turn's output so far."""
    draft: list[Item] = field(default_factory=list)
    """A response, and its tools' outputs. The SDK adds them to a session only once all of its tools have ended."""
    run_state: Any = None
    """The SDK's, from when it last stopped for approvals."""
    questions: dict[str, Any] = field(default_factory=dict)
    """For each call that `run_state` waits on, its interrupt's value."""
    answers: dict[str, bool] = field(default_factory=dict)
    """Those given since. A call approved here may have run."""
    started: list[str] = field(default_factory=list)
    """The ids of the latest response's calls whose tools have begun to run."""
    waited: list[str] = field(default_factory=list)
    """Those of them that have used a wait or a spawn, and so expect to be run again."""
    steered: int = 0
    """How many steering messages the history has from this turn."""
    notes: dict[str, str] = field(default_factory=dict)
    """By call, what goes ahead of its output or in its place, as an approval's reason does. A message clears them."""
    final_output: Any = None
    """The run's, if it is not text."""

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "TurnState":
        first = stored.get("openai", {})
        # Format 1 did not note which calls had started, so any that was answered may have.
        return cls(**first, **(stored.get("openai_2") or {"started": list(first.get("answers", ()))}))

    def written(self) -> dict[str, Any]:
        """Format 1 refuses the fields that it does not know, so they are kept apart."""
        fields = dict(vars(self))
        later = ("started", "waited", "steered", "notes", "final_output")
        return {"openai_2": {name: fields.pop(name) for name in later}, "openai": fields}

    def unpause(self) -> None:
        self.run_state, self.questions, self.answers, self.started, self.waited = None, {}, {}, [], []


@dataclass
class Unanswered:
    """Input that stays out of the history until the model has taken it. It is stored for a turn that interrupts."""

    turn: str = ""
    invocation: str | None = None
    carried: list[Item] = field(default_factory=list)
    """What the turn that this one has interrupted was asked, and had said."""
    carried_from: str | None = None
    items: list[Item] = field(default_factory=list)


class Journal:
    """The session that `run_turn` hands to the SDK. It stores in a conversation, or else in a scratch."""

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        context: InvocationContext,
        reply: Relay,
        store: Conversation | Scratch,
        items: list[Item],
        stored: dict[str, Any],
    ) -> None:
        progress = TurnState.read(stored)
        self.session_id = context.session_id or context.invocation_id
        self.conversation = store if isinstance(store, Conversation) else None
        self.narrator = Narrator(context, reply)
        self.has_begun = progress.turn == turn_of(context)
        """Whether the turn has got past its input."""
        if not self.has_begun:
            progress.turn, progress.finished, progress.agent, progress.messages = turn_of(context), False, "", []
            progress.steered, progress.waited, progress.final_output = 0, [], None
            progress.started = [call for call in progress.started if call in progress.answers]
        self.progress = progress
        self.unanswered = Unanswered(progress.turn, invocation_of(context))
        self.after_round: Callable[[], Awaitable[None]] | None = None
        """Is called once each of a response's calls has its output."""
        self._store = store
        self._stored = stored
        self._steered: int | None = None  # while input awaits a response: what `progress.steered` will then be
        self._carried_until = 0
        self._finished_earlier = set(by_call_id(progress.draft, OUTPUT))
        self._invocation_id = context.invocation_id
        self._attempt = context._attempt
        self._items = items
        self._items_stored = len(items)
        self._messages_told = 0
        self._saving = asyncio.Lock()

    async def get_items(self, limit: int | None = None) -> list[Item]:
        return self._items[0 if limit is None else max(len(self._items) - limit, 0) :]

    async def add_items(self, items: list[Item]) -> None:
        if self._steered is not None:
            # Input is stored with the response to it. Input that the model refuses would fail every later turn.
            self._items += items
            return
        self._add(items)
        # Open calls mean that the run is stopping for approvals. They are stored with its state, or not at all.
        if not open_calls(self._items):
            await self.save()
            if self.after_round and not self.progress.finished:
                await self.after_round()

    async def pop_item(self) -> Item:
        raise NotImplementedError("a turn's history only grows")

    async def clear_session(self) -> None:
        raise NotImplementedError("a turn's history only grows")

    def expect_input(self, items: list[Item], steered: int) -> list[Item]:
        """Returns what the SDK is to be given. With it, the turn has had `steered` steering messages."""
        unanswered = self.unanswered
        unanswered.items, self._steered = items, steered
        self._carried_until = len(self._items) + len(unanswered.carried) if unanswered.carried else 0
        if self.conversation:
            self.conversation.set_state({**self._stored, "openai_input": vars(unanswered)})
            self.conversation.save()
        return [*unanswered.carried, *items]

    def note_response(self, items: list[Item]) -> None:
        """Stores nothing yet, since a guardrail may still refuse it."""
        self.has_begun = True
        if self._steered is not None:
            self.progress.steered, self._steered = self._steered, None
        self.progress.unpause()
        self.progress.draft, self._finished_earlier = items, set()
        self.progress.messages.append(assistant_message(self.narrator.name_response(), items))

    def note_output(self, item: Item) -> None:
        if is_too_large(item["output"], self._attempt.settings.max_payload_bytes):
            notes, call_id = self.progress.notes, item["call_id"]
            notes[call_id] = notes.get(call_id, "").removesuffix(TOO_LARGE) + TOO_LARGE
            item = self.with_note(item)
        self.progress.draft.append(item)

    def output_of(self, call_id: str) -> Item | None:
        return by_call_id([*latest_exchange(self._items), *self.progress.draft], OUTPUT).get(call_id)

    def is_open(self, call_id: str) -> bool:
        """Whether it is a function call of the turn's own agents that has no output."""
        return call_id in open_calls([*self._items, *self.progress.draft])

    def outcome_of(self, call_id: str) -> str:
        """What to tell the model about a call that will not be run now."""
        if output := self.output_of(call_id):
            return text if isinstance(text := content_of(output["output"]), str) else as_json(text)
        never_ran = call_id in self.progress.questions and not self.progress.answers.get(call_id)
        return self.progress.notes.get(call_id, REJECTED) if never_ran else UNKNOWN_OUTCOME

    def with_note(self, item: Item) -> Item:
        """The item as a model and a client are to see it."""
        if item.get("type") != OUTPUT or not (note := self.progress.notes.get(item["call_id"])):
            return item
        if note.endswith(TOO_LARGE):
            return {**item, "output": note}
        output, part = item["output"], {"type": "input_text", "text": note}
        if isinstance(output, str):
            return item if output.startswith(note) else {**item, "output": note + output}
        return item if part in output else {**item, "output": [part, *output]}

    def call_ids(self) -> set[str]:
        calls = by_call_id([*self._items, *self.progress.draft], CALL)
        return {*calls, *self.progress.questions, *self.progress.notes}

    def conclude(self, output: Any) -> None:
        """Ends the turn with a message that has the run's final output, unless the model's last one has."""
        progress = self.progress
        last = progress.messages[-1] if progress.messages else {}
        has_answer = last.get("role") == "assistant" and "tool_calls" not in last
        if not isinstance(output, str | None):
            progress.final_output = jsonable(output)
        if (
            output is None
            or output == ""
            or (has_answer and (not isinstance(output, str) or output in text_of(last["content"])))
        ):
            return
        content = output if isinstance(output, str) else content_of(progress.final_output)
        progress.messages.append({"id": f"{self._invocation_id}{CLOSING}", "role": "assistant", "content": content})
        self._items.append(progress.messages[-1])

    def close_calls(self) -> None:
        """Gives each call that was cut short or left waiting an output, without which a model refuses the history."""
        self._add(self.progress.draft)
        self._add([output_item(call_id, self.outcome_of(call_id)) for call_id in open_calls(self._items)])
        self.progress.unpause()
        if not self.has_begun:
            self.progress.messages.clear()  # those calls were an earlier turn's

    async def save(self) -> None:
        """A message is committed no later than its event, so a client never has one that a recovery lacks."""
        async with self._saving:
            self.store()
            messages = self.progress.messages[self._messages_told :]
            self._messages_told += len(messages)
            await self.narrator.tell(messages)

    def store(self) -> None:
        """Hands the items and the state to the outbox."""
        self._attempt.require_running()  # the SDK takes a wait that a suspension has cancelled for a failed tool
        self.has_begun = True
        if isinstance(self._store, Conversation):
            carried_until = max(self._carried_until, self._items_stored)
            self._store.append(self._items[self._items_stored : carried_until], self.unanswered.carried_from)
            self._store.append(self._items[carried_until:])
            self.unanswered = Unanswered(self.progress.turn, self.unanswered.invocation)
            self._stored = self.progress.written()
            self._store.set_state({**self._stored, "openai_input": vars(self.unanswered)})
            self._store.save()
        elif self.progress.started or self._store.is_stored or self.progress.final_output is not None:
            # Until then, the events tell all.
            self._store.write({**self.progress.written(), "items": self._items})
        self._items_stored = len(self._items)

    async def commit(self) -> None:
        await self.save()
        await self._attempt.outbox.flush()

    def _add(self, items: Sequence[Item]) -> None:
        """Moves items from the draft to the history. A run resumed for a second time repeats some."""
        draft, exchange = self.progress.draft, latest_exchange(self._items)
        if not draft and any(item.get("role") == "assistant" for item in items):  # from one of `error_handlers`
            self.progress.messages.append(assistant_message(f"{self._invocation_id}-end", items))
        calls = by_call_id([*exchange, *items], CALL)
        known, outputs = {_key(item) for item in exchange}, by_call_id(draft, OUTPUT)
        for item in items:
            if item.get("type") == OUTPUT and item["call_id"] in self._finished_earlier:
                item = outputs.get(item["call_id"], item)  # the SDK was given only its text
            if item.get("call_id") and _key(item) in known:
                continue
            self._items.append(item := self.with_note(item))
            if item.get("type") == OUTPUT and (call := calls.get(item["call_id"])):
                id = f"{self._invocation_id}-{item['call_id']}"
                self.progress.messages.append(tool_message(id, item, call["name"]))
        added = {_key(item) for item in items}
        self.progress.draft = [item for item in draft if _key(item) not in added]


def _key(item: Item) -> tuple[str, str | None]:
    return item.get("type", "message"), item.get("call_id")

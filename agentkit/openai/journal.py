"""What a turn has done so far, stored so that a later attempt or the next turn can go on from it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import SessionSettings

from agentkit.chat.adapting import REJECTED, UNKNOWN_OUTCOME
from agentkit.chat.convention import Message, text_of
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
from agentkit.context import InvocationContext
from agentkit.memory.conversation import Conversation, turn_of
from agentkit.openai.narrator import Narrator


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

    def unpause(self) -> None:
        self.run_state, self.questions, self.answers = None, {}, {}


class Journal:
    """The session that `run_turn` hands to the SDK. Without a conversation it stores nothing."""

    session_settings: SessionSettings | None = None

    def __init__(
        self, context: InvocationContext, conversation: Conversation | None, items: list[Item], progress: TurnState
    ) -> None:
        self.session_id = context.session_id or context.invocation_id
        self.conversation = conversation
        self.narrator = Narrator(context)
        self.has_begun = progress.turn == turn_of(context)
        """Whether the turn has got past its input."""
        if not self.has_begun:
            progress.turn, progress.finished, progress.agent, progress.messages = turn_of(context), False, "", []
        self.progress = progress
        self._invocation_id = context.invocation_id
        self._outbox = context._attempt.outbox
        self._items = items
        self._items_stored = len(items)
        self._messages_told = 0
        self._saving = asyncio.Lock()

    async def get_items(self, limit: int | None = None) -> list[Item]:
        return self._items[0 if limit is None else max(len(self._items) - limit, 0) :]

    async def add_items(self, items: list[Item]) -> None:
        if not self.has_begun:
            # The input is stored with the first response. Input that the model refuses would fail every later turn.
            self._items += items
            return
        self._add(items)
        # Open calls mean that the run is stopping for approvals. They are stored with its state, or not at all.
        if not open_calls(self._items):
            await self.save()

    async def pop_item(self) -> Item:
        raise NotImplementedError("a turn's history only grows")

    async def clear_session(self) -> None:
        raise NotImplementedError("a turn's history only grows")

    def note_response(self, items: list[Item]) -> None:
        """Stores nothing yet, since a guardrail may still refuse it."""
        self.has_begun = True
        self.progress.unpause()
        self.progress.draft = items
        self.progress.messages.append(assistant_message(self.narrator.name_response(), items))

    def outcome_of(self, call_id: str) -> str:
        """What to tell the model about a call that will not be run now."""
        if output := by_call_id([*latest_exchange(self._items), *self.progress.draft], OUTPUT).get(call_id):
            return text_of(output["output"])
        never_ran = call_id in self.progress.questions and not self.progress.answers.get(call_id)
        return REJECTED if never_ran else UNKNOWN_OUTCOME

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
            self.has_begun = True
            items, messages = self._items[self._items_stored :], self.progress.messages[self._messages_told :]
            if self.conversation:
                self.conversation.append(items)
                self.conversation.set_state({"openai": vars(self.progress)})
                self.conversation.save()
            self._items_stored += len(items)
            self._messages_told += len(messages)
            await self.narrator.tell(messages)

    async def commit(self) -> None:
        await self.save()
        await self._outbox.flush()

    def _add(self, items: Sequence[Item]) -> None:
        """Moves items from the draft to the history. A run resumed for a second time repeats some."""
        draft, exchange = self.progress.draft, latest_exchange(self._items)
        if not draft and any(item.get("role") == "assistant" for item in items):  # from one of `error_handlers`
            self.progress.messages.append(assistant_message(f"{self._invocation_id}-end", items))
        calls = by_call_id([*exchange, *items], CALL)
        known = {_key(item) for item in exchange}
        for item in items:
            if item.get("call_id") and _key(item) in known:
                continue
            self._items.append(item)
            if item.get("type") == OUTPUT and (call := calls.get(item["call_id"])):
                id = f"{self._invocation_id}-{item['call_id']}"
                self.progress.messages.append(tool_message(id, item, call["name"]))
        added = {_key(item) for item in items}
        self.progress.draft = [item for item in draft if _key(item) not in added]


def _key(item: Item) -> tuple[str, str | None]:
    return item.get("type", "message"), item.get("call_id")

"""Reads a session's turns as `useChat` has them: a user's messages, and then one message that answers them."""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from agentkit.chat.convention import Message
from agentkit.protocols.ai_sdk.answer import Answer
from agentkit.protocols.ai_sdk.messages import parts_of_user
from agentkit.protocols.answers import values_in
from agentkit.protocols.fold.content import as_text
from agentkit.service.invocations import Invocations
from agentkit.store.records import Invocation, Selection

MESSAGE_TAG = "protocol.message"
"""The client's id for the last message that a turn was sent."""

_FIRST_PAGE, _LATER_PAGES = 2, 20


@dataclass
class Exchange:
    turns: list[Invocation]
    """Oldest first, with their inputs. All but the first answer a question or retry the turn before."""

    @property
    def id(self) -> str:
        """That of the assistant's message."""
        return self.turns[0].id

    @property
    def shown(self) -> list[Invocation]:
        """Leaves out a turn that was tried again, and an answer to a question that was no longer open."""
        retried = {turn.retry_of for turn in self.turns}
        kept = [turn for turn in self.turns if turn.id not in retried]
        return [turn for turn in kept if turn is kept[0] or not _was_stale(turn)]

    def asked(self) -> list[dict[str, Any]]:
        """The user's UI messages."""
        first = self.turns[0]
        messages = [
            {"id": f"{first.id}.{index}", "role": "user", "parts": parts_of_user(message.get("content"))}
            for index, message in enumerate([] if answers_of(first) else _said_in(json.loads(first.input or "null")))
        ]
        if messages and MESSAGE_TAG in first.metadata and not first.retry_of:
            messages[-1]["id"] = first.metadata[MESSAGE_TAG]
        return messages


async def exchanges(invocations: Invocations, session_id: str, start: int | None = None) -> AsyncIterator[Exchange]:
    """Newest first, from the turn whose key is `start`."""
    turns: list[Invocation] = []
    limit = _FIRST_PAGE
    while True:
        page = await invocations.list(Selection(session_id), ["input"], start, limit)
        for turn in page.invocations:
            if turns and turns[0].retry_of != turn.id and not answers_of(turns[0]):
                yield Exchange(turns)
                turns = []
            turns.insert(0, turn)
        if (start := page.next_key) is None:
            break
        limit = _LATER_PAGES
    if turns:
        yield Exchange(turns)


async def answer_of(invocations: Invocations, id: str, turns: Sequence[Invocation]) -> Answer:
    """With the events that these turns had when they were read."""
    answer = Answer(id)
    for turn in turns:
        fold, subscription = answer.begin(turn.id, answers_of(turn)), invocations.follow(turn, after=0)
        try:
            while (subscription.cursor or 0) < turn.last_event_id:
                if (events := await subscription.read()) is None:
                    raise invocations.why_cut_short()
                fold.hear(events)
        finally:
            invocations.unsubscribe(subscription)
    return answer


def answers_of(turn: Invocation) -> dict[str, Any]:
    """Those of its `resume`, by their questions' ids."""
    return values_in(json.loads(turn.input)) if turn.input and '"resume"' in turn.input else {}


def _was_stale(turn: Invocation) -> bool:
    return turn.status == "failed" and json.loads(turn.result or "{}").get("code") == "STALE_INTERRUPT"


def _said_in(input: Any) -> list[Message]:
    """The user's messages at the end of an input. One that is no chat's is shown as it is."""
    messages = input.get("messages") if isinstance(input, dict) else input
    if isinstance(messages, list) and all(isinstance(each, dict) and "role" in each for each in messages):
        return list(takewhile(lambda message: message["role"] == "user", reversed(messages)))[::-1]
    return [{"content": messages if isinstance(messages, str) else as_text(input)}]

"""A page of a chat's messages, each as its stream built it. Turns that were purged are taken from the transcript."""

import json
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from agentkit.chat import history
from agentkit.chat.convention import Message, text_of
from agentkit.chat.history import Mark
from agentkit.protocols.ai_sdk.answer import Answer
from agentkit.protocols.ai_sdk.exchanges import answer_of, exchanges
from agentkit.protocols.ai_sdk.messages import parts_of_user
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations
from agentkit.store.records import Event, Invocation
from agentkit.store.sessions import LAST_POSITION, PAGE_BYTES

PURGED = "transcript-"
"""Begins the id of a message whose turn is gone."""

_IN_TRANSCRIPT = "t"  # begins a cursor that is a position there, and not a turn's key
_SCANNED_AT_ONCE = 200


@dataclass
class Page:
    """For one request. It is filled from its end."""

    invocations: Invocations
    conversations: Conversations
    session_id: str
    limit: int
    _messages: list[str] = field(default_factory=list)
    _next_cursor: str | None = None

    async def load(self, cursor: str | None) -> str:
        """Returns JSON. An answer that is under way is there too, and the resumed stream replaces it by its id."""
        if cursor and cursor.startswith(_IN_TRANSCRIPT):
            await self._add_transcript(Mark("items", int(cursor[1:])))
        else:
            oldest = await self._add_turns(int(cursor) if cursor else None)
            if not self._next_cursor and await self._is_older_than(oldest) and (end := await self._end_of_purged()):
                await self._add_transcript(end)
        return (
            f'{{"messages": [{", ".join(reversed(self._messages))}], "next_cursor": {json.dumps(self._next_cursor)}}}'
        )

    async def _add_turns(self, start: int | None) -> Invocation | None:
        """Returns the oldest that it has added."""
        count, oldest = 0, None
        async for exchange in exchanges(self.invocations, self.session_id, start):
            if count == self.limit or sum(map(len, self._messages)) > PAGE_BYTES:
                self._next_cursor = str(exchange.turns[-1].key)
                break
            answer = await answer_of(self.invocations, exchange.id, exchange.shown)
            if count or start is not None:
                for tool in answer.tools():
                    if tool.state == "approval-requested":  # a later message has passed it over
                        tool.verdict = {"approved": False}
            self._prepend([*exchange.asked(), answer.as_message()])
            count, oldest = count + 1, exchange.turns[0]
        return oldest

    async def _is_older_than(self, turn: Invocation | None) -> bool:
        session = await self.conversations.read_session(self.session_id, LAST_POSITION, 0)
        return session is not None and (turn is None or session.summary.created_at < turn.created_at)

    async def _end_of_purged(self) -> Mark | None:
        """A transcript does not name its turns, so those that are still stored are known by their users' words."""
        stored = exchanges(self.invocations, self.session_id)
        texts = iter([text_of(message["parts"]) async for each in stored for message in reversed(each.asked())])
        end = Mark("items", LAST_POSITION)
        before: Mark | None = end
        while before and (page := await history.load(self.conversations, self.session_id, before, _SCANNED_AT_ONCE)):
            for mark, message in reversed(list(zip(page.marks, page.messages, strict=True))):
                if message["role"] == "user":
                    if text_of(parts_of_user(message.get("content"))) not in texts:  # this uses up those it passes
                        return end
                    end = mark
            before = page.earlier
        return None

    async def _add_transcript(self, before: Mark) -> None:
        page = await history.load(self.conversations, self.session_id, before, 2 * self.limit)
        if page is None:
            return
        marked, messages = zip(page.marks, page.messages, strict=True), []
        for is_users, run in groupby(marked, key=lambda each: each[1]["role"] == "user"):
            named = [(f"{PURGED}{mark.position}", message) for mark, message in run]
            if is_users:
                messages += [{"id": id, "role": "user", "parts": parts_of_user(m.get("content"))} for id, m in named]
            elif (answer := _as_answer(named[0][0], [message for _, message in named]))["parts"]:
                messages.append(answer)
        self._prepend(messages)
        self._next_cursor = f"{_IN_TRANSCRIPT}{page.earlier.position}" if page.earlier else None

    def _prepend(self, messages: list[dict[str, Any]]) -> None:
        self._messages += map(json.dumps, reversed(messages))


def _as_answer(id: str, messages: list[Message]) -> dict[str, Any]:
    answer, data = Answer(id), json.dumps({"output": {"output": messages}})
    answer.begin(id, {}).hear([Event(id=1, type="run.completed", data=data, attempt=1)])
    return {**answer.as_message(), "metadata": {"status": "completed"}}

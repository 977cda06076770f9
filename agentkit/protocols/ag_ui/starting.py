"""Decides which turn a request is for: a new one, or one that its client has lost the stream of."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from ag_ui.core import RunAgentInput

from agentkit.api import parsing
from agentkit.chat.convention import Message, text_of
from agentkit.protocols.ag_ui.content import context_message, history_of
from agentkit.protocols.ag_ui.interrupts import answers_of, require_all
from agentkit.protocols.ag_ui.thread import is_from
from agentkit.protocols.answers import resume_of
from agentkit.protocols.turns import Turns, cannot_edit, invocation_id
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations, Subscription
from agentkit.service.options import Options
from agentkit.store.sessions import OpenInterrupt, RecentTurn

_PROTOCOL = "ag-ui"
_REQUEST_TAG = "protocol.request"  # two digests: of the id of the user's last message, and of its text with the answers
_PARENT_TAG = "ag-ui.parent_run_id"

_NO_TOOLS = "tools: the agent runs its own tools, and cannot call a front end's. Send none, and ask with an interrupt."
_NO_RESULTS = "messages: the agent runs its own tools, so it takes no tool's result. Answer an interrupt with resume."
_NOTHING_NEW = "messages: they must end with a new message, unless the run has resume or the runId of an earlier one."
_NOT_BOTH = "resume: a run takes either answers or a new message. To send the message, cancel every interrupt."


@dataclass(frozen=True)
class Started:
    id: UUID
    subscription: Subscription
    replaced: tuple[str, ...] = ()
    """The turn that this one tries again, if any."""


class Start(Turns):
    """For one request."""

    def __init__(
        self, input: RunAgentInput, agent: str | None, invocations: Invocations, conversations: Conversations
    ) -> None:
        if input.tools:
            raise parsing.invalid(_NO_TOOLS)
        super().__init__(_PROTOCOL, invocations, conversations, input.thread_id, agent)
        self._input = input
        self._id = _invocation_id_of(input)
        self._history = history_of(input.messages)
        self._entries = input.resume or []
        self._replaced: tuple[str, ...] = ()
        said = next((each for each in reversed(self._history) if each["role"] == "user"), {})
        answers = [[each.interrupt_id, each.status, each.payload] for each in self._entries]
        self._asks = _digest([text_of(said.get("content")), answers])
        self._tags = {_REQUEST_TAG: f"{_digest(said.get('id'))}:{self._asks}"}
        if input.parent_run_id:
            self._tags |= parsing.validate(Options, {"metadata": {_PARENT_TAG: input.parent_run_id}}).metadata or {}

    async def run(self) -> Started | None:
        """None if the request only cancels questions that are no longer open, which takes no turn."""
        is_reachable = self._invocations.may_name(self._options.agent or "")
        turns = [turn for turn in await self.recent() if is_reachable and turn.agent == self._options.agent]
        if named := next((turn for turn in turns if turn.id == str(self._id)), None):
            if self._fits(named):
                return await self._follow(named)
            turns = []  # storing the request will refuse it
        # AG-UI's own way on from a broken stream is to run again with a new runId.
        repeated = turns[0] if turns and self._repeats(turns[0]) else None
        if repeated and not repeated.ending:
            return await self._follow(repeated)
        if repeated and repeated.ending != "completed":
            self._replaced = (repeated.id,)
            self._history = [each for each in self._history if not is_from(each["id"], repeated.id)]
        return await (self._resume if self._entries else self._send)(turns, repeated)

    async def _send(self, turns: list[RecentTurn], repeated: RecentTurn | None) -> Started:
        if self._replaced:
            return await self._say()
        if repeated and is_from(self._input.messages[-1].id if self._input.messages else "", repeated.id):
            return await self._follow(repeated)
        answered = {_message_of(turn) for turn in turns if turn.ending == "completed"}
        if self._last_role == "user" and _digest(self._history[-1]["id"]) in answered:
            raise cannot_edit()
        return await self._say()

    async def _say(self) -> Started:
        if self._last_role in (None, "assistant", "tool"):
            raise parsing.invalid(_NO_RESULTS if self._last_role == "tool" else _NOTHING_NEW)
        *earlier, last = self._history
        context = [context_message(self._input.context)] if self._input.context else []
        subscription = await self.say(self._id, [*earlier, *context, last], self._for_the_handler(), self._tags)
        return Started(self._id, subscription, self._replaced)

    async def _resume(self, turns: list[RecentTurn], repeated: RecentTurn | None) -> Started | None:
        questions = await self._open_questions()
        is_asked = any(entry.interrupt_id in questions for entry in self._entries)
        if repeated and not is_asked:
            if repeated.ending == "completed":
                return await self._follow(repeated)
            return Started(self._id, await self.retry(self._id, repeated.id), self._replaced)
        if await self._has_new_message(turns):
            if any(entry.status == "resolved" for entry in self._entries):
                raise parsing.invalid(_NOT_BOTH)
            return await self._say()  # to the adapters, an ordinary message rejects whatever is pending
        if not (answers := answers_of(self._entries, questions)):
            return None
        require_all(self._entries, questions)
        input = {"resume": resume_of(answers), **self._for_the_handler()}
        return Started(self._id, await self.start(self._id, input, self._tags), self._replaced)

    async def _has_new_message(self, turns: list[RecentTurn]) -> bool:
        """An agent may ask without saying anything, and then the history still ends with the message it was sent."""
        if self._last_role != "user":
            return False
        ids = [_digest(message["id"]) for message in self._history]
        for turn in (turn for turn in turns if turn.ending == "completed"):
            if (id := _message_of(turn)) in ids:
                return id != ids[-1]
            # The turn came by another protocol, or the client has loaded the conversation and so has other ids.
            match json.loads((await self._invocations.read(turn.key, ["input"])).input or "null"):
                case str(said) | {"messages": str(said) | [*_, {"content": said}]} | [*_, {"content": said}]:
                    return text_of(said) != text_of(self._history[-1]["content"])
        return True

    async def _open_questions(self) -> dict[str, OpenInterrupt]:
        asked = await self._conversations.open_interrupts(self._input.thread_id)
        return {each.id: each for each in asked if each.agent == self._options.agent}

    def _fits(self, turn: RecentTurn) -> bool:
        """Whether the request asks for nothing but what this turn was asked."""
        asked = turn.request
        return not (asked and (self._entries or self._last_role == "user")) or asked.endswith(self._asks)

    def _repeats(self, turn: RecentTurn) -> bool:
        is_the_users = self._last_role not in ("system", "developer")
        return is_the_users and turn.request == self._tags[_REQUEST_TAG]

    async def _follow(self, turn: RecentTurn) -> Started:
        return Started(UUID(turn.id), self._invocations.follow(await self._invocations.read(turn.key), after=0))

    def _for_the_handler(self) -> Message:
        context = [{"description": each.description, "value": each.value} for each in self._input.context or ()]
        fields = {"state": self._input.state, "context": context or None, "forwardedProps": self._input.forwarded_props}
        given = {name: value for name, value in fields.items() if value not in (None, {})}
        return {"custom_inputs": given} if given else {}

    @property
    def _last_role(self) -> str | None:
        return self._history[-1]["role"] if self._history else None


def _invocation_id_of(input: RunAgentInput) -> UUID:
    try:
        return UUID(input.run_id)
    except ValueError:
        return invocation_id(_PROTOCOL, input.thread_id, input.run_id)


def _message_of(turn: RecentTurn) -> str:
    """The digest of the id of the last user's message that its client had."""
    return (turn.request or "").partition(":")[0]


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()

"""Starts a turn for a client that has ids of its own, and that may send the whole history each time."""

import hashlib
import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any
from uuid import UUID, uuid5

from agentkit.api import parsing
from agentkit.chat.convention import Message, text_of
from agentkit.errors import AgentError
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations, Subscription
from agentkit.service.options import Options
from agentkit.store.records import Invocation
from agentkit.store.sessions import LAST_POSITION, RecentTurn

PROTOCOL_TAG = "protocol"
_SAID_TAG = "protocol.said"  # digests of the id and of the text of the last message that a turn was sent

_CLIENTS_IDS = UUID("5d0c3c0e-7a54-4f0b-8f6b-1c9a3e2d7b41")


def invocation_id(*names: str) -> UUID:
    """The same names always give the same id, so a request that is repeated is the same invocation."""
    return uuid5(_CLIENTS_IDS, json.dumps(names))


class Turns:
    """For one request. `agent` is None for the application's own handlers.

    Each start returns a subscription to all of the turn's events. Whoever gets it must `unsubscribe`.
    """

    def __init__(
        self,
        protocol: str,
        invocations: Invocations,
        conversations: Conversations,
        session_id: str | None,
        agent: str | None = None,
    ) -> None:
        self._protocol = protocol
        self._invocations = invocations
        self._conversations = conversations
        self._options = parsing.validate(Options, {"session_id": session_id, "agent": agent})
        self._recent: list[RecentTurn] | None = None

    async def start(self, id: UUID, input: Any, tags: Mapping[str, str] | None = None) -> Subscription:
        invocations = self._invocations
        request = self._options.request(id, invocations.owner, parsing.encode_input(input), invocations.settings)
        request.metadata = {**(tags or {}), PROTOCOL_TAG: self._protocol}
        subscription = invocations.subscribe(after=0)
        await invocations.accept(request, subscription)
        return subscription

    async def retry(self, id: UUID, old_id: str) -> Subscription:
        """Runs a failed or cancelled turn's input again. Only a retry may give the answers that it has used up."""
        invocations = self._invocations
        request = await invocations.retry_request(id, UUID(old_id), Options.model_validate({}))
        subscription = invocations.subscribe(after=0)
        await invocations.accept(request, subscription)
        return subscription

    async def say(
        self, id: UUID, history: list[Message], rest: Mapping[str, Any], tags: Mapping[str, str] | None = None
    ) -> Subscription:
        """`history` ends with what is new, and its users' messages have the client's ids. `rest` joins the input.

        A session that exists has its own history, so only the new messages are passed on. One that does not is given
        them all, and its handler decides whether it trusts the caller with them.
        """
        said = _said(history[-1])
        try:
            messages = await self._unseen(history) if len(history) > 1 else history
            input = {"messages": [_without_id(message) for message in messages], **rest}
            return await self.start(id, input, {**(tags or {}), _SAID_TAG: said})
        except AgentError as error:
            # What is new in a history changes as the session goes on, so a repeat is known by its last message.
            earlier = await self._invocations.look_up(id) if error.status == 409 else None
            if earlier and earlier.metadata.get(_SAID_TAG) == said and self._is_ours(earlier):
                return self._invocations.follow(earlier, after=0)
            raise

    async def recent(self) -> list[RecentTurn]:
        """The session's latest turns, newest first, whichever protocol began them. They are read once."""
        if self._recent is None:
            session_id = self._options.session_id
            self._recent = await self._conversations.recent_turns(session_id) if session_id else []
        return self._recent

    def _is_ours(self, invocation: Invocation) -> bool:
        return (invocation.session_id, invocation.agent) == (self._options.session_id, self._options.agent)

    async def _unseen(self, history: list[Message]) -> list[Message]:
        turns, session_id = await self.recent(), self._options.session_id
        if not (turns or (session_id and await self._conversations.read_session(session_id, LAST_POSITION, 0))):
            return history
        new = list(takewhile(lambda message: message["role"] not in ("assistant", "tool"), reversed(history)))[::-1]
        # A turn that failed or was stopped has no answer, so its message is among those at the end.
        sent = {turn.said for turn in turns}
        new = new[max((index + 1 for index, each in enumerate(new[:-1]) if _said(each) in sent), default=0) :]
        self._refuse_edits(history, _count_turns(history[: len(history) - len(new)], sent), turns)
        return new

    def _refuse_edits(self, history: list[Message], reach: int, turns: list[RecentTurn]) -> None:
        """A client that has loaded the history may have only its end, so no more than `reach` turns are looked for.

        It may also lack a turn that has no answer, or that came by another protocol.
        """
        texts = {_digest(text_of(each.get("content"))) for each in history[:-1] if each["role"] == "user"}
        for turn in turns:
            if reach == 0:
                return
            if turn.protocol != self._protocol or (turn.said and turn.said.partition(":")[2] in texts):
                reach -= 1
            elif turn.said and turn.ending == "completed":
                raise cannot_edit()


def cannot_edit() -> AgentError:
    return AgentError(
        "HISTORY_DIFFERS",
        "A message that has been answered cannot be edited, removed or answered anew. "
        "Load the conversation again and send a new message, or start another conversation.",
        409,
    )


def _count_turns(history: list[Message], sent: set[str | None]) -> int:
    """Users' messages in a row were one turn, unless one of them was a turn that got no answer."""
    roles = [*(message["role"] for message in history), None]
    return sum(
        message["role"] == "user" and (next_role != "user" or _said(message) in sent)
        for message, next_role in zip(history, roles[1:], strict=True)
    )


def _said(message: Message) -> str:
    return f"{_digest(str(message.get('id')))}:{_digest(text_of(message.get('content')))}"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.strip().encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _without_id(message: Message) -> Message:
    """LangGraph would pass over a new message whose id the client has used before."""
    return {name: value for name, value in message.items() if name != "id"}

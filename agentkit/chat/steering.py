"""The messages that an adapter takes into a running turn."""

import json
from collections.abc import Callable

from agentkit.chat.convention import ChatInput, Message
from agentkit.chat.untrusted import NotAllowed, users_own
from agentkit.context import InvocationContext
from agentkit.errors import AgentError


class Steering:
    """What is taken is in the invocation's journal at once. An adapter need only store how much of it it has used."""

    def __init__(
        self,
        context: InvocationContext,
        chat: ChatInput,
        check: Callable[[list[Message]], object],
        *,
        is_on: bool,
        trusted: bool,
    ) -> None:
        """`check` raises `AgentError` for messages that the framework cannot take."""
        self.taken: list[Message] = []
        """In every attempt of the turn so far, oldest first."""
        self._context = context
        self._attempt = context._attempt
        self._chat = chat
        self._check = check
        self._trusted = trusted
        self.is_on = is_on and context.session_id is not None
        self._takings = 0

    @property
    def may_have_offers(self) -> bool:
        """As of the attempt's start, or of its last commit of a change. It costs nothing to ask."""
        return self.is_on and self._attempt.outbox.has_offers

    async def recall(self) -> None:
        if self._context.session_id is not None and self._attempt.claim.has_history:
            journal = (await self._attempt.waits()).journal
            while self._next_id() in journal.entries:
                await self._take([])

    async def usable_offers(self) -> list[int]:
        if not self.may_have_offers:
            return []
        offers = await self._attempt.read(lambda reads: reads.read_offers(self._attempt.claim.key))
        return [offer.key for offer in offers if self._is_usable(json.loads(offer.input))]

    async def take(self) -> bool:
        """Returns whether it got any. A call to the model must follow."""
        keys = await self.usable_offers()
        return bool(keys) and await self._take(keys)

    async def _take(self, keys: list[int]) -> bool:
        inputs = await self._context._waiting.take_offers(self._next_id(), keys)
        self._takings += 1
        self.taken += [message for input in inputs for message in _words_of(ChatInput.read(input))]
        return bool(inputs)

    def _next_id(self) -> str:
        return f"steering:turn:{self._takings}"

    def _is_usable(self, input: object) -> bool:
        """Only a user's words, for an agent that is set up as this turn's is."""
        try:
            chat = ChatInput.read(input, trusted=self._trusted)
            self._check(_words_of(chat))
        except (AgentError, NotAllowed):
            return False
        settings = {"actor", *chat.model_fields_set} - {"messages"}
        return bool(chat.messages) and all(getattr(chat, name) == getattr(self._chat, name) for name in settings)


def _words_of(chat: ChatInput) -> list[Message]:
    """Even a trusted turn takes no more than this, since its handler may trust it only for who sent it."""
    return [users_own(message, "messages") for message in chat.messages]

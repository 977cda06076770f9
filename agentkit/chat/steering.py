"""The messages that an adapter takes into a running turn."""

import json
from collections.abc import Callable

from agentkit.chat.convention import ChatInput, Message
from agentkit.context import InvocationContext
from agentkit.errors import AgentError


class Steering:
    """What is taken is in the invocation's journal at once. An adapter need only store how much of it it has used."""

    def __init__(
        self, context: InvocationContext, chat: ChatInput, check: Callable[[list[Message]], object], is_on: bool
    ) -> None:
        """`check` raises `AgentError` for messages that the framework cannot take."""
        self.taken: list[Message] = []
        """In every attempt of the turn so far, oldest first."""
        self._context = context
        self._attempt = context._attempt
        self._chat = chat
        self._check = check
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
        self.taken += [message for input in inputs for message in ChatInput.read(input).messages]
        return bool(inputs)

    def _next_id(self) -> str:
        return f"steering:turn:{self._takings}"

    def _is_usable(self, input: object) -> bool:
        """Only a user's words, for an agent that is set up as this turn's is."""
        try:
            chat = ChatInput.read(input)
            self._check(chat.messages)
        except AgentError:
            return False
        settings = {"actor", *chat.model_fields_set} - {"messages"}
        is_alike = all(getattr(chat, name) == getattr(self._chat, name) for name in settings)
        return is_alike and {message["role"] for message in chat.messages} == {"user"}

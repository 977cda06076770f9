"""What a turn has said so far: in its events, its result and its session's transcript."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from agentkit.chat.adapting import messages_shown
from agentkit.chat.convention import Message, Reply
from agentkit.context import InvocationContext
from agentkit.langgraph.messages import messages_in, replies_in
from agentkit.memory.conversation import Conversation


@dataclass
class _Notes:
    """A session's state, which its latest turn wrote for its own recovery and for the next turn."""

    turn: str | None = None
    earlier: list[str] = field(default_factory=list)
    """The ids of the messages from before this turn."""
    missed: list[Message] = field(default_factory=list)
    """What the turn before had in its checkpoints, but did not live to record."""
    repairs: list[Message] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    """The ids of the input and the output that it has recorded."""


class Transcript:
    def __init__(self, context: InvocationContext, conversation: Conversation | None, given: Sequence[Message]) -> None:
        self.reply = Reply(context)
        self._context = context
        self._conversation = conversation
        self._given = given
        self._notes = _Notes(**conversation.state_of("langgraph")) if conversation else _Notes()
        self._output: dict[str, Message] = {}

    @property
    def has_begun(self) -> bool:
        return self._conversation is not None and self._notes.turn == self._conversation.turn

    @property
    def repairs(self) -> list[Message]:
        """The results that this turn gives to the tool calls of earlier ones."""
        return self._notes.repairs

    async def begin(self, state: Mapping[str, Any], repairs: list[Message]) -> None:
        if self._conversation:
            before = self._notes
            missed = replies_in(state, {*before.earlier, *before.own}) if before.turn else []
            earlier = [*(str(message.id) for message in messages_in(state)), *(each["id"] for each in repairs)]
            self._notes = _Notes(self._conversation.turn, earlier, missed, repairs)
            await self._record()

    async def recall(self) -> None:
        """Takes up what earlier attempts showed, which a graph that trims its history may no longer have."""
        self._output = await messages_shown(self._context)

    async def withdraw(self, turn: str) -> None:
        """Takes out what an earlier turn put in, but for what it recorded on behalf of the one before."""
        if self._conversation and self._notes.turn == turn:
            await replace(self._conversation, turn=turn).record(self._notes.missed, self._conversation.state)

    async def show(self, state: Mapping[str, Any]) -> None:
        """`state` must be committed: a recovery would say anything else anew, under another id."""
        known = {*self._notes.earlier, *(message["id"] for message in self._given)}
        if new := [each for each in replies_in(state, known) if self._output.get(each["id"]) != each]:
            self._output.update({message["id"]: message for message in new})
            await self._record()
            for message in new:
                await self.reply.message(message)

    def result(self) -> dict[str, Any]:
        return {**self.reply.result(), "output": list(self._output.values())}

    async def _record(self) -> None:
        if self._conversation:
            notes = self._notes
            notes.own = [*(message["id"] for message in self._given), *self._output]
            items = [*notes.missed, *notes.repairs, *self._given, *self._output.values()]
            await self._conversation.record(items, {"langgraph": asdict(notes)})

"""What a turn has said so far: in its events, its result and its session's transcript."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from agentkit.chat.adapting import Relay, messages_shown
from agentkit.chat.convention import Message
from agentkit.context import InvocationContext
from agentkit.langgraph.keeping import TurnKeeper
from agentkit.langgraph.messages import ids_in, replies_in, stable_id
from agentkit.memory.conversation import Conversation, turn_of


@dataclass
class _Notes:
    """A session's state, which its latest turn wrote for its own recovery and for the next turn."""

    thread: str | None = None
    turn: str | None = None
    earlier: list[str] = field(default_factory=list)
    """The ids of the messages from before this turn."""
    missed: list[Message] = field(default_factory=list)
    """What the turn before had in its checkpoints, but did not live to record."""
    repairs: list[Message] = field(default_factory=list)
    is_finished: bool = False
    """Whether it has shown and recorded everything. The three lists are then needless, and empty."""


class Transcript:
    def __init__(self, context: InvocationContext, keeper: TurnKeeper, given: Sequence[Message]) -> None:
        self.reply = Relay(context)
        self._context = context
        self._keeper = keeper
        self._conversation = conversation = keeper.conversation
        self._given = given
        stored = conversation.state_of("langgraph") if conversation else {}
        self._notes = _Notes(**{each.name: stored[each.name] for each in fields(_Notes) if each.name in stored})
        self._output: dict[str, Message] = {}
        self._may_append = not context.is_replay
        self.thread_id = self._notes.thread or _new_thread_id(context, conversation)

    @property
    def has_begun(self) -> bool:
        return self._conversation is not None and self._notes.turn == self._conversation.turn

    @property
    def is_finished(self) -> bool:
        return self.has_begun and self._notes.is_finished

    @property
    def repairs(self) -> list[Message]:
        """The results that this turn gives to the tool calls of earlier ones."""
        return self._notes.repairs

    async def begin(self, state: Mapping[str, Any], repairs: list[Message]) -> None:
        if conversation := self._conversation:
            missed = await self._missed(conversation, state)
            earlier = [*ids_in(state), *(each["id"] for each in repairs)]
            self._note(_Notes(self.thread_id, conversation.turn, earlier, missed, repairs))
            conversation.append([*missed, *repairs, *self._given])

    async def recall(self) -> None:
        """Takes up what earlier attempts showed, which a graph that trims its history may no longer have."""
        self._output = await messages_shown(self._context)

    def withdraw(self, turn: str) -> None:
        """Takes out what an earlier turn put in, but for what it recorded on behalf of the one before."""
        if self._conversation and self._notes.turn == turn:
            self._conversation.replace(self._notes.missed, turn)

    async def show(self, state: Mapping[str, Any]) -> None:
        """`state` is saved ahead of its events: a recovery would say anything else anew, under another id."""
        if self.is_finished:
            return
        known = {*self._notes.earlier, *(message["id"] for message in self._given)}
        if new := [each for each in replies_in(state, known) if self._output.get(each["id"]) != each]:
            self._record(new)
            self._keeper.save()
            for message in new:
                await self.reply.message(message)

    def finish(self) -> dict[str, Any]:
        """Returns the turn's result."""
        self._note(_Notes(self.thread_id, turn_of(self._context), is_finished=True))
        return {**self.reply.result(), "output": list(self._output.values())}

    async def _missed(self, conversation: Conversation, state: Mapping[str, Any]) -> list[Message]:
        before = self._notes
        if not before.turn or before.is_finished or not (replies := replies_in(state, set(before.earlier))):
            return []
        recorded = {item.get("id") for item in await conversation.read_items(before.turn)}
        recorded.update(conversation.state_of("langgraph").get("own", ()))  # as format 1 noted them
        return [each for each in replies if each["id"] not in recorded]

    def _record(self, new: list[Message]) -> None:
        adds_only = self._may_append and not any(message["id"] in self._output for message in new)
        self._output.update({message["id"]: message for message in new})
        self._may_append = True
        if self._conversation and adds_only:
            self._conversation.append(new)
        elif self._conversation:
            self._conversation.replace([*self._notes.missed, *self.repairs, *self._given, *self._output.values()])

    def _note(self, notes: _Notes) -> None:
        self._notes = notes
        if self._conversation:
            self._conversation.set_state({"langgraph": vars(notes)})


def _new_thread_id(context: InvocationContext, conversation: Conversation | None) -> str:
    """A graph may file things of its own under it, so a session of format 1 keeps the one that it had."""
    if conversation is None:
        return f"turn:{turn_of(context)}"
    return (
        str(conversation.opened.key) if conversation.opened.format_1 else stable_id(context.owner, context.session_id)
    )

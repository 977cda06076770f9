"""What a turn has said so far: in its events, its result and its session's transcript."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from agentkit.chat.adapting import Relay
from agentkit.chat.convention import Message
from agentkit.chat.interruption import invocation_of, last_words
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
    """Whether it has shown and recorded everything. The lists are then needless, and empty."""
    invocation: str | None = None
    steered: list[tuple[int, Message]] = field(default_factory=list)
    """Each steering message, after the number of the turn's replies that came before it."""
    calls: dict[str, Any] = field(default_factory=dict)
    """The guard's ledger, which lasts through the turns that answer questions."""
    versions: dict[str, str] = field(default_factory=dict)
    """Those of the graph's outputs before this turn."""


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
        self._may_append = not (context._attempt.claim.has_history or self.has_begun)
        self.thread_id = self._notes.thread or _new_thread_id(context, conversation)

    @property
    def has_begun(self) -> bool:
        return self._conversation is not None and self._notes.turn == self._conversation.turn

    @property
    def is_finished(self) -> bool:
        return self.has_begun and self._notes.is_finished

    @property
    def invocation(self) -> str | None:
        """The one that last worked on the session."""
        return self._notes.invocation

    @property
    def repairs(self) -> list[Message]:
        """What this turn says for earlier ones: their tool calls' results, and what it has interrupted."""
        return self._notes.repairs

    @property
    def calls(self) -> dict[str, Any]:
        return self._notes.calls if self.has_begun else {**self._notes.calls, "waited": []}

    @property
    def versions(self) -> dict[str, str]:
        return self._notes.versions if self.has_begun else {}

    @property
    def replies(self) -> list[Message]:
        return list(self._output.values())

    def note_calls(self, calls: dict[str, Any]) -> None:
        self._note(replace(self._notes, calls=calls))

    async def last_words(self, known: Container[str]) -> list[Message] | None:
        """Those of the turn before, if this one has interrupted it."""
        if self.has_begun or self._notes.is_finished:
            return None
        return await last_words(self._context, self._notes.invocation, known)

    async def begin(self, state: Mapping[str, Any], repairs: list[Message], versions: dict[str, str]) -> None:
        if conversation := self._conversation:
            missed = await self._missed(conversation, state)
            earlier = [*ids_in(state), *(each["id"] for each in repairs)]
            notes = _Notes(self.thread_id, conversation.turn, earlier, missed, repairs, versions=versions)
            calls = {} if self._given else self.calls
            self._note(replace(notes, invocation=invocation_of(self._context), calls=calls))
            conversation.append([*missed, *repairs, *self._given])

    async def recall(self) -> None:
        """Takes up what earlier attempts showed, which a graph that trims its history may no longer have."""
        await self.reply.recall()
        self._output = dict(self.reply.shown)
        if self._context._attempt.claim.origin and self._conversation and self.has_begun:
            self._note(replace(self._notes, invocation=invocation_of(self._context)))
            for message in await self._recorded_replies(self._conversation):  # the invocation that it retries did
                self._output[message["id"]] = message
                await self.reply.message(message)

    def add_steering(self, taken: Sequence[Message]) -> None:
        """Records those that it does not have yet."""
        if self._conversation and (new := taken[len(self._notes.steered) :]):
            steered = [*self._notes.steered, *((len(self._output), message) for message in new)]
            self._note(replace(self._notes, steered=steered))
            self._conversation.append(new)

    async def withdraw(self, turn: str) -> list[Message]:
        """Takes out and returns the input of an earlier turn that nothing has replied to."""
        if not self._conversation or self._notes.turn != turn:
            return []
        items, steered = await self._conversation.read_items(turn), self._notes.steered
        if steered and (replies := steered[-1][0]):
            unanswered = {message["id"] for place, message in steered if place == replies}
            kept = [item for item in items if item["id"] not in unanswered]
        else:
            kept = self._notes.missed  # which it recorded on behalf of the turn before
        self._conversation.replace(kept, turn)
        kept_ids = {item["id"] for item in kept}
        return [item for item in items if item["id"] not in kept_ids]

    async def show(self, state: Mapping[str, Any]) -> None:
        """`state` is saved ahead of its events: a recovery would say anything else anew, under another id."""
        if self.is_finished:
            return
        known = {*self._notes.earlier, *(message["id"] for message in self._given)}
        await self.say(replies_in(state, known))

    async def say(self, messages: list[Message]) -> None:
        if new := [each for each in messages if self._output.get(each["id"]) != each]:
            self._record(new)
            self._keeper.save()
            for message in new:
                await self.reply.message(message)

    def finish(self, is_paused: bool) -> dict[str, Any]:
        """Returns the turn's result."""
        calls = self.calls if is_paused else {}
        self._note(
            _Notes(self.thread_id, turn_of(self._context), is_finished=True, calls=calls, versions=self.versions)
        )
        return {**self.reply.result(), "output": self.replies}

    async def _recorded_replies(self, conversation: Conversation) -> list[Message]:
        items = await conversation.read_items(conversation.turn)
        before = {each["id"] for each in (*self._notes.missed, *self.repairs, *self._given)}
        start = max((index + 1 for index, item in enumerate(items) if item["id"] in before), default=0)
        return [item for item in items[start:] if item["role"] != "user"]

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
            placed = sorted([*self._notes.steered, *enumerate(self._output.values())], key=lambda each: each[0])
            self._conversation.replace(
                [*self._notes.missed, *self.repairs, *self._given, *(each for _, each in placed)]
            )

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

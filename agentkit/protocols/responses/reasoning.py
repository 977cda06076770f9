"""Keeps a response's reasoning items in step with a chat turn's `reasoning` events."""

from collections.abc import Container
from dataclasses import dataclass

from agentkit.protocols.responses.output import Entry, Output


@dataclass(eq=False)
class _Thought:
    message_id: str | None
    entry: Entry
    is_open: bool = True
    is_of_earlier_attempt: bool = False
    message: object = None
    """The key of the whole message that it has led to."""


class Reasoning:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._pending: list[_Thought] = []
        self._concluded: list[_Thought] = []

    def extend(self, message_id: str | None, text: str) -> None:
        """A recovery reasons anew, so what an earlier attempt had left without a message is dropped."""
        self._pending = [each for each in self._pending if not each.is_of_earlier_attempt]
        thought = next((each for each in self._of(message_id) if each.is_open), None)
        if thought is None:
            self._pending.append(thought := _Thought(message_id, self._output.open_reasoning()))
        self._output.reason(thought.entry, text)

    def has(self, message_id: str | None) -> bool:
        return bool(self._of(message_id, None))

    def pause(self, message_id: str | None) -> None:
        """Clients expect a reasoning item to be closed before its answer starts."""
        self._close(self._of(message_id, None), "completed")

    def conclude(self, message_id: str | None, message: object) -> None:
        self.pause(message_id)
        for thought in self._of(message_id, None):
            thought.message = message
            self._pending.remove(thought)
            self._concluded.append(thought)

    def retract(self, message_id: str | None) -> None:
        for thought in self._of(message_id):
            thought.entry.sent.clear()
            self._close([thought], "incomplete")
            self._pending.remove(thought)

    def restart(self) -> None:
        self._close(self._pending, "incomplete")
        for thought in self._pending:
            thought.is_of_earlier_attempt = True

    def finish(self, messages: Container[object], status: str) -> list[Entry]:
        """The items for a final output that has these messages, in the order of the stream."""
        self._close(self._pending, status)
        kept = [*(each for each in self._concluded if each.message in messages), *self._pending]
        return sorted((each.entry for each in kept), key=lambda entry: entry.index)

    def _of(self, *message_ids: str | None) -> list[_Thought]:
        return [each for each in self._pending if each.message_id in message_ids]

    def _close(self, thoughts: list[_Thought], status: str) -> None:
        for thought in thoughts:
            if thought.is_open:
                thought.is_open = False
                self._output.close_reasoning(thought.entry, status)

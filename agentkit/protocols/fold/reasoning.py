"""Keeps an answer's thoughts in step with a chat turn's `reasoning` events."""

from collections.abc import Container
from dataclasses import dataclass

from agentkit.protocols.fold.parts import State, Thought
from agentkit.protocols.fold.telling import Teller


@dataclass(eq=False)
class _Entry:
    thought: Thought
    is_of_earlier_attempt: bool = False
    message: object = None
    """The key of the whole message that it has led to."""


class Reasoning:
    def __init__(self, teller: Teller) -> None:
        self._teller = teller
        self._pending: list[_Entry] = []
        self._concluded: list[_Entry] = []

    def extend(self, message_id: str | None, text: str) -> None:
        """A recovery reasons anew, so what an earlier attempt had left without a message is dropped."""
        self._pending = [each for each in self._pending if not each.is_of_earlier_attempt]
        entry = next((each for each in self._of(message_id) if each.thought.state == "open"), None)
        if entry is None:
            self._pending.append(entry := _Entry(self._teller.open(Thought(), message_id)))
        self._teller.write(entry.thought, text)

    def has(self, message_id: str | None) -> bool:
        return bool(self._of(message_id, None))

    def pause(self, message_id: str | None) -> None:
        """Clients expect a thought to be closed before its answer starts."""
        if self._pending:
            self._close(self._of(message_id, None), "whole")

    def conclude(self, message_id: str | None, message: object) -> None:
        self.pause(message_id)
        for entry in self._of(message_id, None):
            entry.message = message
            self._pending.remove(entry)
            self._concluded.append(entry)

    def retract(self, message_id: str | None) -> None:
        for entry in self._of(message_id):
            self._close([entry], "retracted")
            self._pending.remove(entry)

    def restart(self) -> None:
        self._close(self._pending, "cut")
        for entry in self._pending:
            entry.is_of_earlier_attempt = True

    def finish(self, messages: Container[object], state: State) -> list[Thought]:
        """The thoughts of an answer that has these messages, in the order in which they were told."""
        self._close(self._pending, state)
        kept = [*(each for each in self._concluded if each.message in messages), *self._pending]
        return sorted((each.thought for each in kept), key=lambda thought: thought.index)

    def _of(self, *message_ids: str | None) -> list[_Entry]:
        return [each for each in self._pending if each.thought.message_id in message_ids]

    def _close(self, entries: list[_Entry], state: State) -> None:
        for entry in entries:
            if entry.thought.state == "open":
                self._teller.close(entry.thought, state)

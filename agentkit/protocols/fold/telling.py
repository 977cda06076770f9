"""Tells a listener of parts, and keeps a draft from being told twice."""

from typing import TypeVar

from agentkit.protocols.fold.parts import Call, Listener, Question, Result, State, Text, Thought

S = TypeVar("S", Text, Thought)
W = TypeVar("W", bound=Call | Result | Question)


class Teller:
    """Numbers the parts as they come."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._count = 0

    def add(self, part: W, message_id: str | None = None) -> W:
        part.index, part.message_id, self._count = self._count, message_id, self._count + 1
        self._listener.added(part)
        return part

    def open(self, part: S, message_id: str | None) -> S:
        part.index, part.message_id, self._count = self._count, message_id, self._count + 1
        self._listener.opened(part)
        return part

    def write(self, part: Text | Thought, text: str) -> None:
        if text:
            part.pieces.append(text)
            self._listener.grew(part, text)

    def close(self, part: Text | Thought, state: State, text: str | None = None) -> None:
        """If `text` goes on from what was streamed, the rest of it is streamed first."""
        streamed = part.streamed
        if text is not None and text.startswith(streamed):
            self.write(part, text[len(streamed) :])
        part.state = state
        part.text = "" if state == "retracted" else streamed if text is None else text
        self._listener.closed(part)


class Draft:
    """A message that so far has only deltas.

    It may take over the part that an earlier try left open. Then it tells nothing while it repeats that text, and
    starts a part of its own if it departs from it.
    """

    def __init__(self, teller: Teller, message_id: str | None, earlier: "Draft | None") -> None:
        self.message_id = message_id
        self.part: Text = earlier.part if earlier else teller.open(Text(), message_id)
        self.is_retracted: bool = bool(earlier and earlier.is_retracted)
        self._teller = teller
        self._unrepeated = self.part.streamed
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def extend(self, text: str) -> None:
        self._pieces.append(text)
        overlap = min(len(text), len(self._unrepeated))
        if text[:overlap] == self._unrepeated[:overlap]:
            self._unrepeated = self._unrepeated[overlap:]
            self.is_retracted &= bool(self._unrepeated)
            self._teller.write(self.part, text[overlap:])
        else:
            self._start_anew()

    def close(self, whole: Text, message_id: str | None) -> Text:
        if self._unrepeated and not whole.text.startswith(self.part.streamed):
            self._start_anew()
        self.part.annotations, self.part.message_id = whole.annotations, message_id
        self._teller.close(self.part, "whole", whole.text)
        return self.part

    def abandon(self) -> None:
        self._teller.close(self.part, "retracted" if self.is_retracted else "cut")

    def _start_anew(self) -> None:
        self.abandon()
        self.part, self._unrepeated, self.is_retracted = self._teller.open(Text(), self.message_id), "", False
        self._teller.write(self.part, self.text)

"""One turn's answer as one artifact, which grows while it can and is replaced when it cannot."""

from dataclasses import dataclass

from agentkit.protocols.fold import Ending, Listener, Question, Text, Thought
from agentkit.protocols.fold.messages import is_chat_result

_BETWEEN_MESSAGES = "\n\n"


@dataclass
class Chunk:
    pieces: list[str]
    appends: bool


class Answer(Listener):
    """A2A cannot take an artifact back, but it can replace one. So all of a turn's messages share a single artifact."""

    def __init__(self) -> None:
        self.ending: Ending | None = None
        self._parts: list[Text] = []
        self._told: list[str] = []
        self._taken: list[str] = []
        self._growing: Text | None = None
        self._chunk: Chunk | None = None

    @property
    def text(self) -> str:
        return "".join(self._told)

    @property
    def questions(self) -> dict[str, object]:
        """By their ids. Only a turn that has completed can be answered."""
        parts = self.ending.parts if self.ending and self.ending.status == "completed" else []
        return {part.id: part.value for part in parts if isinstance(part, Question)}

    @property
    def data(self) -> object:
        """What the result has for programs, or None."""
        result = self.ending.result if self.ending else None
        if isinstance(result, dict) and is_chat_result(result):
            return {name: result[name] for name in ("final_output", "custom_outputs") if name in result} or None
        return result if result and isinstance(result, dict | list) else None

    def take_chunk(self) -> Chunk | None:
        """What has changed since the last call. An artifact's last chunk may be empty."""
        chunk, self._chunk = self._chunk, None
        if chunk and not chunk.appends and (taken := "".join(self._taken)) and self.text.startswith(taken):
            chunk = Chunk([self.text[len(taken) :]], appends=True)  # what was replaced had not been sent yet
        if chunk:
            self._taken[len(self._taken) if chunk.appends else 0 :] = chunk.pieces
        return chunk

    def opened(self, part: Text | Thought) -> None:
        if isinstance(part, Text):
            self._parts.append(part)

    def grew(self, part: Text | Thought, text: str) -> None:
        """Of messages that stream side by side only the last can grow. The others catch up when they close."""
        if part is self._growing and part is self._parts[-1]:
            self._append(text)
        elif self._parts and part is self._parts[-1]:
            self._growing = self._parts[-1]
            self._catch_up()

    def closed(self, part: Text | Thought) -> None:
        if isinstance(part, Text):
            if part.state != "whole":
                self._parts.remove(part)
            self._catch_up()

    def ended(self, ending: Ending) -> None:
        self.ending = ending
        self._show([part.text for part in ending.parts if isinstance(part, Text)])
        if self._told:
            self._append("")

    def _catch_up(self) -> None:
        self._show([part.streamed if part.state == "open" else part.text for part in self._parts])

    def _show(self, messages: list[str]) -> None:
        text, told = _BETWEEN_MESSAGES.join(filter(None, messages)), self.text
        if not text.startswith(told):
            self._told, self._chunk = [text], Chunk([text], appends=False)
        elif text != told:
            self._append(text[len(told) :])

    def _append(self, text: str) -> None:
        self._chunk = self._chunk or Chunk([], appends=bool(self._told))
        self._chunk.pieces.append(text)
        self._told.append(text)

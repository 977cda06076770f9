"""The parts of an assistant's UI message. Each knows how it reads now, and which chunks its client still lacks."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

from agentkit.protocols.fold import Text, Thought

Chunk: TypeAlias = dict[str, Any]

_AGENTS_OWN = {"providerExecuted": True}  # or the client would take the call as its own to run


@dataclass(eq=False)
class Words:
    """Text or reasoning."""

    source: Text | Thought
    id: str
    _sent: int | None = None
    """How many of its deltas the client has."""
    _final: str | None = None
    """The text with which the client has seen it end."""

    @property
    def kind(self) -> str:
        return "text" if isinstance(self.source, Text) else "reasoning"

    def as_part(self) -> dict[str, Any]:
        is_open = self.source.state == "open"
        text, state = (self.source.streamed, "streaming") if is_open else (self.source.text, "done")
        return {"type": self.kind, "text": text, "state": state} | ({} if self.kind == "text" else {"id": self.id})

    def was_misspoken(self) -> bool:
        """Whether the client has words that the finished part does not."""
        if self._sent is None or self.source.state == "open":
            return False
        if self._final is not None:
            return self._final != self.source.text
        return not self.source.text.startswith("".join(self.source.pieces[: self._sent]))

    def news(self, _: int) -> list[Chunk]:
        if self._final is not None:
            return []
        source, kind, is_open = self.source, self.kind, self.source.state == "open"
        chunks = [{"type": f"{kind}-start", "id": self.id}] if self._sent is None else []
        sent, self._sent = self._sent or 0, len(source.pieces)
        if delta := "".join(source.pieces[sent:]) if is_open else source.text[sum(map(len, source.pieces[:sent])) :]:
            chunks.append({"type": f"{kind}-delta", "id": self.id, "delta": delta})
        if not is_open:
            self._final = source.text
            chunks.append({"type": f"{kind}-end", "id": self.id})
        return chunks

    def forget(self) -> None:
        self._sent = self._final = None


@dataclass(eq=False)
class Tool:
    """A call, with its approval and its outcome."""

    id: str
    name: str
    input: Any
    question: str | None = None
    """The id of the question that asks for its approval."""
    shares_question: bool = False
    verdict: dict[str, Any] | None = None
    """`approved`, and perhaps `reason`."""
    outcome: dict[str, Any] | None = None
    """`output` or `errorText`."""
    _sent: list[Chunk] = field(default_factory=list)

    @property
    def state(self) -> str:
        if self.verdict and not self.verdict["approved"]:
            return "output-denied"
        if self.outcome:
            return "output-available" if "output" in self.outcome else "output-error"
        if self.question is None:
            return "input-available"
        return "approval-responded" if self.verdict else "approval-requested"

    def as_part(self) -> dict[str, Any]:
        part = {"type": f"tool-{self.name}", "toolCallId": self.id, "state": self.state, "input": self.input}
        if self.question is not None:
            part["approval"] = {"id": self._approval_id, **(self.verdict or {})}
        return part | _AGENTS_OWN | ({} if self.state == "output-denied" else self.outcome or {})

    def was_misspoken(self) -> bool:
        """Whether the client has a question that the turn has since dropped."""
        return self.question is None and self._was_asked

    def news(self, version: int) -> list[Chunk]:
        """Each chunk sets the part's state, so all that follow a changed one are sent again."""
        chunks, sent = self._chunks(version), self._sent
        self._sent = chunks
        if chunks == sent:
            return []
        same = next((n for n, (new, old) in enumerate(zip(chunks, sent, strict=False)) if new != old), len(sent))
        return chunks[min(same, len(chunks) - 1) :]

    def forget(self) -> None:
        self._sent = []

    def reopen(self) -> None:
        """The client has noted its own answer, whether or not it was told of it, so it must be asked again."""
        if self.verdict:
            self.verdict, self._sent = None, self._sent[:1]

    @property
    def _was_asked(self) -> bool:
        return any(chunk["type"] == "tool-approval-request" for chunk in self._sent)

    @property
    def _approval_id(self) -> str | None:
        """One click answers all calls with the same id, but a chunk that tells of the answer reaches only the first."""
        return f"{self.question} {self.id}" if self.shares_question and self.verdict else self.question

    def _chunks(self, version: int) -> list[Chunk]:
        call, state = {"toolCallId": self.id}, self.state
        chunks = [{"type": "tool-input-available", **call, "toolName": self.name, "input": self.input, **_AGENTS_OWN}]
        # Version 6 has no chunk for an answer, so a replay would leave it asking about a call that is running.
        if self.question is not None and (version > 6 or state != "approval-responded" or self._was_asked):
            chunks.append({"type": "tool-approval-request", **call, "approvalId": self._approval_id})
        if self.verdict and version > 6:
            chunks.append({"type": "tool-approval-response", "approvalId": self._approval_id, **self.verdict})
        if state.startswith("output-"):
            chunks.append({"type": f"tool-{state}", **call, **({} if state == "output-denied" else self.outcome or {})})
        return chunks


@dataclass(eq=False)
class Data:
    """An agent's own question or event."""

    name: str
    id: str
    data: dict[str, Any]
    _sent: dict[str, Any] | None = None

    def as_part(self) -> dict[str, Any]:
        return {"type": f"data-{self.name}", "id": self.id, "data": self.data}

    def news(self, _: int) -> list[Chunk]:
        sent, self._sent = self._sent, self.data
        return [] if sent == self.data else [self.as_part()]

    def forget(self) -> None:
        self._sent = None


Piece: TypeAlias = Words | Tool | Data


def parsed(value: Any) -> Any:
    """Pages expect a tool's input and output as objects, where the chat convention has their JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            pass
    return value

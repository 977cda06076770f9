"""What an answer is made of, and how a protocol hears of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

State: TypeAlias = Literal["open", "whole", "cut", "retracted"]
"""A part is cut if its attempt or its turn ended first, and retracted if the agent took it back."""


@dataclass(eq=False)
class _Part:
    index: int = field(default=0, init=False, repr=False)
    """Its place among all that a listener hears of. It is the same on every replica and in every replay."""
    message_id: str | None = field(default=None, init=False, repr=False)
    """The agent's, if it gave one. After a recovery several parts may have had it."""


@dataclass(eq=False)
class _Streamed(_Part):
    text: str = ""
    """Set when it is closed. An agent may complete a message with other words than it has streamed."""
    state: State = field(default="open", repr=False)
    pieces: list[str] = field(default_factory=list, repr=False)

    @property
    def streamed(self) -> str:
        return "".join(self.pieces)


@dataclass(eq=False)
class Text(_Streamed):
    annotations: list[Any] = field(default_factory=list)


class Thought(_Streamed):
    """The model's reasoning."""


@dataclass(eq=False)
class Call(_Part):
    """A call of a tool, which the agent runs itself. Its id is unique within the turn."""

    id: str
    name: str
    arguments: str


@dataclass(eq=False)
class Result(_Part):
    """Its call may be in an earlier turn, which asked for approval."""

    call_id: str
    content: Any
    name: str | None = field(repr=False)


@dataclass(eq=False)
class Question(_Part):
    id: str
    value: Any


Part: TypeAlias = Text | Thought | Call | Result | Question


@dataclass(frozen=True)
class Ending:
    status: Literal["completed", "failed", "cancelled"]
    parts: list[Part]
    """The answer, each part as it finally reads. It leaves out what an earlier attempt said and the last did not."""
    tokens: Counter[str]
    """The counts of all `usage` events, those of earlier attempts too."""
    result: Any = None
    error: dict[str, Any] | None = None
    """A failed turn's `code` and `message`."""


class Listener:
    """A protocol overrides what it can show. A part may change after a call returns, so use it at once."""

    joins_deltas = True
    """Whether deltas that are read together may be told as one. How a text is divided then differs between replays."""

    def started(self, attempt: int) -> None:
        """A part that is open stays so, in case the new attempt goes on with it."""

    def opened(self, part: Text | Thought) -> None: ...

    def grew(self, part: Text | Thought, text: str) -> None: ...

    def closed(self, part: Text | Thought) -> None: ...

    def added(self, part: Call | Result | Question) -> None: ...

    def noticed(self, event: dict[str, Any]) -> None:
        """An event that is none of the chat convention's."""

    def ended(self, ending: Ending) -> None:
        """All parts are closed by now."""

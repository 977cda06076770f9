"""The evidence of a run, from three sources: clients, handlers and the database's public views."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from tests.support.calls import Event


@dataclass(frozen=True)
class Violation:
    kind: str
    subject: str
    detail: str


@dataclass(frozen=True)
class Outcome:
    status: str
    output: Any = None
    error: Any = None

    @classmethod
    def of_invocation(cls, document: dict[str, Any]) -> "Outcome":
        status = document["status"]
        return cls(status, document.get("output"), document["error"] if status == "failed" else None)

    @classmethod
    def of_event(cls, data: dict[str, Any]) -> "Outcome":
        return cls.of_invocation({**data, "status": data["type"].removeprefix("run.")})


@dataclass
class Call:
    """One id as its client knew it. The times are this process's monotonic clock."""

    id: str
    input: dict[str, Any]
    session_id: str | None = None
    on_busy: str = "enqueue"
    timeout: float | None = None
    sent_at: float = 0
    acknowledged_at: float | None = None
    sends: int = 0
    reconnections: int = 0
    refused: bool = False
    cancel_sent: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Note:
    """What a handler really did: it started, ran the step `value`, or was told that event `value` is committed."""

    invocation_id: str
    attempt: int
    did: Literal["start", "step", "emit"]
    value: int | str | None = None


@dataclass
class StoredEvent:
    id: int
    attempt: int
    type: str
    data: Any
    created_at: datetime


@dataclass
class StoredAttempt:
    attempt: int
    outcome: str | None
    started_at: datetime
    finished_at: datetime | None


@dataclass
class StoredStep:
    name: str
    attempt: int
    result: Any
    created_at: datetime


@dataclass
class Stored:
    """An invocation and its parts, each in order."""

    id: str
    session_id: str | None
    status: str
    attempt: int
    input: Any
    output: Any
    error: Any
    started_at: datetime | None
    finished_at: datetime | None
    events: list[StoredEvent] = field(default_factory=list)
    attempts: list[StoredAttempt] = field(default_factory=list)
    steps: list[StoredStep] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.status, self.output, self.error)


@dataclass
class Records:
    calls: list[Call]
    notes: list[Note]
    stored: list[Stored]

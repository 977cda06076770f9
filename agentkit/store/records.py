"""What goes to the SQL functions and what comes back. A field of type `Json` holds JSON text, already encoded.

A newer schema may send words that this code does not know, so no field that comes back is a `Literal`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

import msgspec

from agentkit.store.agents import AgentLoad

Json: TypeAlias = str
GraphRow: TypeAlias = tuple[int, bytes]
Status = Literal["queued", "active", "completed", "failed", "cancelled"]
OnBusy = Literal["enqueue", "reject", "interrupt", "steer"]
TraceContext: TypeAlias = dict[str, str]
"""The headers `traceparent` and `tracestate`."""

FINAL_EVENTS = ("run.completed", "run.failed", "run.cancelled")


@dataclass(slots=True)
class Request:
    id: UUID
    owner: str
    session_id: str | None
    input: Json
    metadata: dict[str, str]
    priority: int
    timeout: float | None
    on_busy: OnBusy
    retry_of: UUID | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)
    retried_key: int | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)
    agent: str | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)
    run_at: datetime | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)
    webhook: str | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)
    trace: TraceContext | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)
    by_operator: Literal[True] | msgspec.UnsetType = field(default=msgspec.UNSET, kw_only=True)


@dataclass(slots=True)
class PinnedRequest(Request):
    """One that only `holder` may run, because that worker keeps the caller's access token under the number `pin`."""

    holder: str
    pin: int


class Offer(NamedTuple):
    """Free slots that a call may start attempts in. The token marks those that it does start."""

    worker: str
    token: int
    slots: int


@dataclass(slots=True)
class Origin:
    """The first invocation of a line of `retry_of`."""

    key: int
    id: str
    version: str | None


@dataclass(slots=True)
class Claim:
    """An attempt that this worker is to run. `event_id` is that of its `run.started`."""

    key: int
    id: str
    owner: str
    session_id: str | None
    attempt: int
    recovery_reason: str | None  # crash, drain or retry
    event_id: int
    started_event: Json
    input: Json | None  # left out when large
    metadata: dict[str, str]
    created_at: datetime
    started_at: datetime
    seconds_left: float | None
    pin: int | None
    runs_alone: bool  # it is suspected of crashing its workers
    follows_failure: bool
    failures: int  # that were retried
    last_suspended: int  # the latest attempt to end in a wait; 0 for none
    depth: int  # how many ancestors it has
    started_version: str | None
    has_offers: bool  # of steering
    parent_id: str | None
    retry_of: str | None
    origin: Origin | None
    agent: str  # empty for the application's own handlers
    run_at: datetime | None
    trace: TraceContext | None
    subject: int | None  # of a notice: the key of the invocation whose end it reports
    by_operator: bool

    def __post_init__(self) -> None:
        if self.follows_failure:  # the schema keeps this word from format 1
            self.recovery_reason = "retry"

    @property
    def has_history(self) -> bool:
        """Whether it may find steps, waits or checkpoints already stored."""
        return self.attempt > 1 or self.origin is not None


@dataclass(slots=True)
class Judgement:
    key: int | None
    verdict: str  # created, existing, conflict, busy, full, crowded, costly, purged or pending


@dataclass(slots=True)
class AcceptReply:
    receipts: list[Judgement]  # the name that format 1 gave them
    claims: list[Claim]
    cancelled: int


@dataclass(slots=True, frozen=True)
class Fence:
    """Names an attempt. Its writes land only while it is the invocation's active one."""

    key: int
    attempt: int


@dataclass(slots=True)
class Event:
    id: int
    attempt: int
    type: str
    data: Json

    @property
    def is_final(self) -> bool:
        return self.type in FINAL_EVENTS


@dataclass(slots=True)
class Append:
    key: int
    attempt: int
    events: list[Event]


@dataclass(slots=True)
class NumberedChange:
    key: int
    attempt: int
    number: int
    receipt: UUID | None
    change: object  # encoded already


@dataclass(slots=True)
class WriteReply:
    appended: set[Fence]
    changed: set[Fence]
    results: list[Any]  # one for each change of those attempts, in order
    offered: set[int]  # the keys of those that have steering on offer


@dataclass(slots=True)
class Step:
    key: int
    attempt: int
    name: str
    result: Json


@dataclass(slots=True)
class Outcome:
    status: Literal["completed", "failed"]
    http_status: int
    result: Json  # the output or the error
    traceback: str | None = None


@dataclass(slots=True)
class WaitingFor:
    kind: str  # sleep, signal, child, retry or start
    name: str | None
    until: datetime | None
    sender: str | msgspec.UnsetType = msgspec.UNSET  # operator, if nobody else's signal will do


@dataclass(slots=True)
class Suspension:
    """The end of an attempt that another will follow: after a wait or, with `retry_after`, after a failure."""

    waiting_for: Sequence[WaitingFor] = ()
    awaited: Sequence[str] = ()  # topics
    last_letter: int = 0
    retry_after: float | None = None
    traceback: str | None = None
    status: Literal["waiting"] = "waiting"


@dataclass(slots=True)
class Ending:
    key: int
    attempt: int
    outcome: Outcome | Suspension | None  # none when the engine stopped the handler


@dataclass(slots=True)
class StoredResult:
    key: int
    attempt: int
    event_id: int
    status: str
    finished_at: datetime
    event_opening: str  # the final event's text, up to its result


@dataclass(slots=True)
class FinishReply:
    finished: list[StoredResult]
    claims: list[Claim]


@dataclass(slots=True)
class AttemptSummary:
    attempt: int
    worker: str
    started_at: datetime
    finished_at: datetime | None
    outcome: str | None
    version: str | None
    traceback: str | msgspec.UnsetType | None = msgspec.UNSET  # read only for operators


@dataclass(slots=True)
class Invocation:
    key: int
    id: str
    status: str
    session_id: str | None
    attempt: int
    metadata: dict[str, str]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    last_event_id: int
    http_status: int | None
    parent_id: str | None
    retry_of: str | None
    waiting_for: Sequence[WaitingFor] = ()
    agent: str | None = None
    result: Json | None = None  # the output or the error
    input: Json | None = None
    attempts: list[AttemptSummary] | None = None
    owner: str = ""
    by_operator: bool = False  # read only with the input


@dataclass(slots=True)
class Selection:
    """Which invocations to list. Each tag is spelled `name:value`."""

    session_id: str | None = None
    status: Status | None = None
    tags: Sequence[str] = ()
    parent_id: UUID | None = None
    waiting: bool | None = None
    agent: str | None = None  # empty for the application's own handlers


@dataclass(slots=True)
class Page:
    invocations: list[Invocation]
    next_key: int | None


@dataclass(slots=True)
class Progress:
    key: int
    event_id: int
    ended: bool = False


@dataclass(slots=True)
class Backlog:
    """The invocations that wait to start, and apart from them, those that wait for a time or a letter."""

    queued: int
    oldest_seconds: float
    waiting: int
    interrupts: int  # that are open
    agents: list[AgentLoad]

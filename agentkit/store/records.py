"""What goes to the SQL functions and what comes back. A field of type `Json` holds JSON text, already encoded.

A newer schema may send words that this code does not know, so no field that comes back is a `Literal`.
Each call makes about ten of these, and msgspec builds its own `Struct` several times faster than a dataclass.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

from msgspec import UNSET, Struct, UnsetType

from agentkit.store.agents import AgentLoad

Json: TypeAlias = str
GraphRow: TypeAlias = tuple[int, bytes]
Status = Literal["queued", "active", "completed", "failed", "cancelled"]
OnBusy = Literal["enqueue", "reject", "interrupt", "steer"]
TraceContext: TypeAlias = dict[str, str]
"""The headers `traceparent` and `tracestate`."""

FINAL_EVENTS = ("run.completed", "run.failed", "run.cancelled")


class Request(Struct):
    id: UUID
    owner: str
    session_id: str | None
    input: Json
    metadata: dict[str, str]
    priority: int
    timeout: float | None
    on_busy: OnBusy
    retry_of: UUID | UnsetType = UNSET
    retried_key: int | UnsetType = UNSET
    agent: str | UnsetType = UNSET
    run_at: datetime | UnsetType = UNSET
    webhook: str | UnsetType = UNSET
    trace: TraceContext | UnsetType = UNSET
    by_operator: Literal[True] | UnsetType = UNSET


class PinnedRequest(Request, kw_only=True):
    """One that only `holder` may run, because that worker keeps the caller's access token under the number `pin`."""

    holder: str
    pin: int


class Offer(NamedTuple):
    """Free slots that a call may start attempts in. The token marks those that it does start."""

    worker: str
    token: int
    slots: int


class Origin(Struct):
    """The first invocation of a line of `retry_of`."""

    key: int
    id: str
    version: str | None


class Claim(Struct):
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


class Judgement(Struct):
    key: int | None
    verdict: str  # created, existing, conflict, busy, full, crowded, costly, purged or pending


class AcceptReply(Struct):
    receipts: list[Judgement]  # the name that format 1 gave them
    claims: list[Claim]
    cancelled: int


class Fence(Struct, frozen=True):
    """Names an attempt. Its writes land only while it is the invocation's active one."""

    key: int
    attempt: int


class Event(Struct):
    id: int
    attempt: int
    type: str
    data: Json

    @property
    def is_final(self) -> bool:
        return self.type in FINAL_EVENTS


class Append(Struct):
    key: int
    attempt: int
    events: list[Event]


class NumberedChange(Struct):
    key: int
    attempt: int
    number: int
    receipt: UUID | None
    change: object  # encoded already


class WriteReply(Struct):
    appended: set[Fence]
    changed: set[Fence]
    results: list[Any]  # one for each change of those attempts, in order
    offered: set[int]  # the keys of those that have steering on offer


class Step(Struct):
    key: int
    attempt: int
    name: str
    result: Json


class Outcome(Struct):
    status: Literal["completed", "failed"]
    http_status: int
    result: Json  # the output or the error
    traceback: str | None = None


class WaitingFor(Struct):
    kind: str  # sleep, signal, child, retry or start
    name: str | None
    until: datetime | None
    sender: str | UnsetType = UNSET  # operator, if nobody else's signal will do


class Suspension(Struct):
    """The end of an attempt that another will follow: after a wait or, with `retry_after`, after a failure."""

    waiting_for: Sequence[WaitingFor] = ()
    awaited: Sequence[str] = ()  # topics
    last_letter: int = 0
    retry_after: float | None = None
    traceback: str | None = None
    status: Literal["waiting"] = "waiting"


class Ending(Struct):
    key: int
    attempt: int
    outcome: Outcome | Suspension | None  # none when the engine stopped the handler


class StoredResult(Struct):
    key: int
    attempt: int
    event_id: int
    status: str
    finished_at: datetime
    event_opening: str  # the final event's text, up to its result


class FinishReply(Struct):
    finished: list[StoredResult]
    claims: list[Claim]


class AttemptSummary(Struct):
    attempt: int
    worker: str
    started_at: datetime
    finished_at: datetime | None
    outcome: str | None
    version: str | None
    traceback: str | UnsetType | None = UNSET  # read only for operators


class Invocation(Struct):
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


class Selection(Struct):
    """Which invocations to list. Each tag is spelled `name:value`."""

    session_id: str | None = None
    status: Status | None = None
    tags: Sequence[str] = ()
    parent_id: UUID | None = None
    waiting: bool | None = None
    agent: str | None = None  # empty for the application's own handlers


class Page(Struct):
    invocations: list[Invocation]
    next_key: int | None


class Progress(Struct):
    key: int
    event_id: int
    ended: bool = False


class Backlog(Struct):
    """The invocations that wait to start, and apart from them, those that wait for a time or a letter."""

    queued: int
    oldest_seconds: float
    waiting: int
    interrupts: int  # that are open
    agents: list[AgentLoad]

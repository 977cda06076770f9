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
    event_id: int
    started_event: Json
    input: Json | None  # left out when large
    metadata: dict[str, str]
    created_at: datetime
    started_at: datetime
    seconds_left: float | None
    pin: int | None
    started_version: str | None
    agent: str  # empty for the application's own handlers
    trace: TraceContext | None
    by_operator: bool
    recovery_reason: str | None = None  # crash, drain or retry
    runs_alone: bool = False  # it is suspected of crashing its workers
    follows_failure: bool = False
    failures: int = 0  # that were retried
    last_suspended: int = 0  # the latest attempt to end in a wait; 0 for none
    depth: int = 0  # how many ancestors it has
    has_offers: bool = False  # of steering
    parent_id: str | None = None
    retry_of: str | None = None
    origin: Origin | None = None
    run_at: datetime | None = None
    subject: int | None = None  # of a notice: the key of the invocation whose end it reports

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


class Started(Struct):
    """The requests of a batch whose first attempts began as they were stored."""

    keys: set[int]
    created_at: datetime
    started_at: datetime
    version: str | None
    event: Json

    def claim(self, key: int, request: Request) -> Claim:
        """What Postgres would say of the attempt. Asking it would add a sixth to its work for a short call."""
        metadata = request.metadata
        if len(metadata) > 1:  # in the order of jsonb, in which every later read has them
            metadata = {name: metadata[name] for name in sorted(metadata, key=lambda name: (len(name.encode()), name))}
        return Claim(
            key=key,
            id=str(request.id),
            owner=request.owner,
            session_id=request.session_id,
            attempt=1,
            event_id=1,
            started_event=self.event,
            input=request.input,
            metadata=metadata,
            created_at=self.created_at,
            started_at=self.started_at,
            seconds_left=request.timeout,
            pin=request.pin if isinstance(request, PinnedRequest) else None,
            started_version=self.version,
            agent=request.agent or "",
            trace=request.trace or None,
            by_operator=bool(request.by_operator),
        )


class AcceptReply(Struct):
    receipts: list[Judgement]  # the name that format 1 gave them
    started: Started | None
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

"""The evidence of a run, from clients, handlers, supervisors, a webhook receiver and the database's public views."""

import zlib
from dataclasses import dataclass, field
from datetime import datetime
from importlib.util import find_spec
from typing import Any, Literal

from tests.support.calls import Event

ITEMS_PER_APPEND = 2
POISON_EXIT_CODE = 113
MAX_CRASHES = 2
RETRY_DELAY = 0.2
CAPPED = "capped"
"""The name of the agent that has these two caps."""
MAX_ACTIVE = 4
MAX_ACTIVE_PER_OWNER = 2
ON_FINISH = "agentkit.on_finish"
WEBHOOK = "agentkit.webhook"
OWNER_HEADER = "x-owner"
HAS_LANGGRAPH = all(find_spec(name) for name in ("langgraph", "langchain"))
CHAT = "chat "
"""Begins the id of each session of LangGraph turns."""
RAN = "ran "
"""Begins the result of a tool that really ran. The rest is what the tool noted."""


def mark_of(role: str, id: str, text: str) -> str:
    """One word that stands for a chat message, and changes with its text."""
    return f"{role}:{id[-8:]}:{zlib.crc32(text.encode()):x}"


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
class SentSignal:
    """Its value is unique. One that was not acknowledged may have been stored or not."""

    name: str
    value: str
    in_sql: bool
    acknowledged: bool = False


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
    retry_of: str | None = None
    signals: list[SentSignal] = field(default_factory=list)
    """In the order sent."""
    owner: str = ""
    agent: str | None = None
    run_at: datetime | None = None
    """On the wall clock, unlike the other times."""
    webhook: str | None = None


@dataclass
class Plan:
    """A schedule as it was declared. It ticks every `period` seconds, and each tick runs a flow of `stages`."""

    name: str
    period: int
    stages: list[list[Any]]
    owner: str = ""
    agent: str | None = None
    session_id: str | None = None
    surprises: list[str] = field(default_factory=list)

    @property
    def input(self) -> dict[str, Any]:
        usual = {"in_memory": False, "is_child": False, "fails": False, "poison": False}
        return {"name": self.name, "flow": self.stages, **usual}

    @property
    def definition(self) -> dict[str, Any]:
        cron = f"*/{self.period} * * * * *"
        return {"cron": cron, "input": self.input, "agent": self.agent, "session_id": self.session_id}


IN_CODE = Plan("in code", 1, [["work", 0.3]])


@dataclass(frozen=True)
class Sample:
    """How many attempts the view `agents` counted towards the cap at one moment."""

    at: datetime
    active: int


@dataclass(frozen=True)
class Delivery:
    """What a notice told on_finish or the webhooks' receiver. `at` is in seconds since the epoch."""

    agent: str
    notice_id: str
    invocation_id: str
    outcome: Outcome
    at: float
    accepted: bool = True
    """False if it was made to fail, and so must come again."""


@dataclass(frozen=True)
class Note:
    """What a handler really did.

    It started, ran the step `value`, or made process `value` exit. Or it was told that something is committed: event
    `value`, or the append to its transcript or the added memory of round `value`.

    For "model", `value` is the id of the answer and then the mark of each message that the model was given. For "tool"
    it is the call's id and then a word that is new for each run.

    In a flow, `value` is the number of a stage and a fact about it, as JSON: the time at which it fell "asleep" or was
    "awake", or the "answer" that it got. A "flake" is a failure that is to be retried.

    For "told", `value` is what on_finish was given, when, and whether it then returned, as JSON.
    """

    invocation_id: str
    attempt: int
    did: Literal[
        "start", "step", "exit", "emit", "append", "add", "model", "tool", "asleep", "awake", "answer", "flake", "told"
    ]
    value: int | str | None = None


@dataclass(frozen=True)
class Death:
    """A replica's process ended, and no fault had signalled it."""

    replica: str
    pid: int
    exit_code: int


@dataclass(frozen=True)
class Strike:
    """A fault that is known to have reached its target."""

    kind: str
    at: datetime = field(default_factory=lambda: datetime.now().astimezone())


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
    worker: str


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
    signals: list[str] = field(default_factory=list)
    """Their values."""
    parent_id: str | None = None
    waiting_for: list[Any] = field(default_factory=list)
    owner: str = ""
    agent: str | None = None
    run_at: datetime | None = None
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def is_notice(self) -> bool:
        return self.agent in (ON_FINISH, WEBHOOK)

    @property
    def steered_into(self) -> str | None:
        return self.output.get("steered_into") if self.output else None

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.status, self.output, self.error)

    @property
    def crashed_too_often(self) -> bool:
        return bool(self.error) and self.error["code"] == "TOO_MANY_CRASHES"


@dataclass
class StoredWrite:
    """An item of a transcript, or a memory, as its handler signed it. `place` is the session or the actor."""

    place: str
    created_at: datetime
    invocation_id: str
    attempt: int
    round: int
    part: int = 0


@dataclass
class ChatItem:
    """A message in the transcript of a session of LangGraph turns."""

    session_id: str
    message: dict[str, Any]


@dataclass
class Records:
    calls: list[Call]
    notes: list[Note]
    stored: list[Stored]
    items: list[StoredWrite] = field(default_factory=list)
    """Each transcript's are in their order."""
    memories: list[StoredWrite] = field(default_factory=list)
    deaths: list[Death] = field(default_factory=list)
    chat_items: list[ChatItem] = field(default_factory=list)
    """Each transcript's are in their order."""
    samples: list[Sample] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)
    posts: list[Delivery] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    """The webhook-id of each post whose signature did not hold."""
    has_on_finish: bool = False
    healed_at: datetime | None = None
    """When the last fault and the last poison were over."""

"""What goes to the SQL functions for schedules, and what comes back."""

from dataclasses import dataclass
from datetime import datetime

from agentkit.store.records import Json

MAX_PER_OWNER = 100


@dataclass(frozen=True, slots=True)
class Definition:
    owner: str
    name: str
    cron: str
    timezone: str
    input: Json
    agent: str | None
    session_id: str | None
    next_at: datetime | None
    digest: str | None = None  # of one in code


@dataclass(slots=True)
class Schedule:
    name: str
    cron: str
    timezone: str
    input: Json
    agent: str | None
    session_id: str | None
    in_code: bool
    next_at: datetime | None
    last_invocation_id: str | None
    created_at: datetime


@dataclass(slots=True)
class OwnedSchedule(Schedule):
    owner: str


@dataclass(slots=True)
class DueSchedule:
    owner: str
    name: str
    cron: str
    timezone: str
    next_at: datetime


@dataclass(slots=True)
class Survey:
    now: datetime
    wanted: list[str]  # the names of those in this worker's code that it should store
    due: list[DueSchedule]
    next_at: datetime | None  # the earliest tick to come


@dataclass(slots=True)
class Tick:
    owner: str
    name: str
    cron: str
    timezone: str
    tick: datetime
    next_at: datetime | None


@dataclass(slots=True)
class Firings:
    fired: int
    skipped: int

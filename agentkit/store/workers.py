"""What a worker tells the database of itself at each heartbeat, and what it is told."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentkit.store.agents import Duty, LiveAgent


@dataclass(slots=True)
class WorkerState:
    id: str
    heartbeat_interval: float
    stale_after: float
    concurrency: int
    active: int
    draining: bool
    format: int
    application: str
    max_crashes: int | None
    version: str | None
    duties: Sequence[Duty]
    schedules: dict[str, str]  # the digest of each one in its code


@dataclass(slots=True)
class Renewal:
    outgrown: bool
    strangers: list[str]  # other applications that run this schema's invocations
    agents: list[LiveAgent]


@dataclass(slots=True)
class ActiveAttempt:
    key: int
    attempt: int
    token: int

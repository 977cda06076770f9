"""What workers and the database tell each other about agents. An empty name is the application's own handlers."""

import re
from dataclasses import dataclass

AGENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
ON_FINISH = "agentkit.on_finish"
WEBHOOK = "agentkit.webhook"
DEFAULT = "default"
"""Spells the application's own handlers where a name cannot be left out."""


@dataclass(frozen=True, slots=True)
class Duty:
    """What a worker's code says of one agent."""

    agent: str
    runs: bool  # or it only accepts its requests
    can_recover: bool
    is_public: bool
    max_active: int | None
    max_active_per_owner: int | None

    @property
    def is_capped(self) -> bool:
        return bool(self.max_active or self.max_active_per_owner)


@dataclass(frozen=True, slots=True)
class LiveAgent:
    """One that is in the code of a live worker."""

    agent: str
    is_public: bool
    max_active: int | None
    max_active_per_owner: int | None
    workers: int  # that run it


@dataclass(frozen=True, slots=True)
class AgentLoad:
    """A row of the view `agents`."""

    name: str | None
    public: bool | None
    max_active: int | None
    max_active_per_owner: int | None
    workers: int
    active: int
    queued: int
    waiting: int
    warning: str | None


def stored_name(name: str) -> str:
    return "" if name == DEFAULT else name

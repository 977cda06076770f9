"""What goes to the SQL functions for waits, letters, children and steering, and what comes back.

Times are seconds since 1970 on the database's clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from agentkit.store.records import Claim, Json, Request, WaitingFor


@dataclass(slots=True)
class Entry:
    """What is stored of one call to `sleep`, `wait_for`, `spawn` or `steering`."""

    id: str
    is_nested: bool  # in a step or a tool, which a replay may skip
    until: float | None = None
    seconds: float | None = None  # from which the database makes `until`
    child: UUID | None = None
    round: int | None = None  # waits ended in this order
    letter: int | None = None  # that ended it; none if time did
    attempt: int = 0  # in which it ended
    by_operator: bool = False  # whether its letter is an operator's, as read at the start of this attempt


@dataclass(slots=True)
class Letter:
    number: int
    topic: str
    sent_at: float
    http_status: int | None  # of a child
    value: Json | None  # left out when large
    by_operator: bool = False


@dataclass(slots=True)
class StoredJournal:
    entries: list[Entry]
    letters: list[Letter]  # the first page
    last_letter: int


@dataclass(slots=True)
class Spawn:
    entry: Entry
    is_detached: bool
    request: Request


@dataclass(slots=True)
class Taking:
    entry: Entry
    keys: Sequence[int] | None  # of the offers to take; none for any


@dataclass(slots=True)
class Update:
    key: int
    attempt: int
    last_letter: int
    entries: list[Entry]
    spawns: list[Spawn]
    taking: Taking | None
    waiting_for: Sequence[WaitingFor] | None


@dataclass(slots=True)
class UpdateReply:
    now: float
    times: dict[str, float]  # each entry's `until`
    refusals: dict[str, str]  # of spawns, by entry: ancestral or busy
    cancelled: int
    steered: int
    has_place: bool  # under its agent's cap, so that it may go on after a wait in memory
    letters: list[Letter]  # the next page
    last_letter: int


@dataclass(slots=True)
class UpdatesReply:
    replies: list[UpdateReply | None]  # none for an attempt that is no longer the active one
    claims: list[Claim]


@dataclass(slots=True)
class LetterProgress:
    key: int
    last_letter: int


@dataclass(slots=True)
class Signal:
    invocation_id: UUID
    owner: str
    id: UUID
    name: str
    value: Json
    by_operator: bool = False


@dataclass(slots=True)
class SteeringOffer:
    key: int
    input: Json

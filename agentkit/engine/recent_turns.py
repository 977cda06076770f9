"""Reads sessions' latest turns. A chat's front end needs that before each turn, so requests share one query."""

import asyncio
from dataclasses import dataclass, field

from agentkit.store.batching import Awaited, Batcher
from agentkit.store.functions import Functions
from agentkit.store.sessions import RecentTurn
from agentkit.store.store import Store

_TURNS = 50


@dataclass(slots=True)
class _PendingRead(Awaited):
    session_id: str
    turns: list[RecentTurn] = field(default_factory=list)


class RecentTurns:
    def __init__(self, store: Store) -> None:
        # On the connection that their requests go to next, reads gather while it commits.
        self.reads = Batcher(_read, store.accepts, store.reads, metrics=None, patient=False)

    async def read(self, owner: str, session_id: str) -> list[RecentTurn]:
        done = asyncio.get_running_loop().create_future()
        pending = _PendingRead((owner, session_id), owner, 0, done, session_id)
        self.reads.put(pending)
        await done
        return pending.turns


async def _read(functions: Functions, batch: list[_PendingRead]) -> None:
    found = await functions.read_recent_turns([(each.owner, each.session_id) for each in batch], _TURNS)
    for pending, turns in zip(batch, found, strict=True):
        pending.turns = turns
        pending.succeed()

"""An attempt's copy of what is stored of its waits, and of the letters that it has been sent."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from agentkit.errors import AgentError
from agentkit.store.batching import MAX_ROWS
from agentkit.store.budgets import SMALL_BYTES
from agentkit.store.journals import Entry, Letter, Spawn, StoredJournal, Taking, Update, UpdateReply
from agentkit.store.records import Fence, WaitingFor

T = TypeVar("T")
_Asked = deque[tuple[T, asyncio.Future[None]]]

_REFUSALS: dict[str, Callable[[], Exception]] = {
    "busy": lambda: AgentError("SESSION_BUSY", "The session has unfinished work, and on_busy is reject.", 409),
    "ancestral": lambda: ValueError("a child cannot use a session that its parent or another ancestor holds"),
}


class Journal:
    """Changes are made here first. One task sends them with `update`, in order."""

    def __init__(self, fence: Fence, send: Callable[[Update], Awaitable[UpdateReply]]) -> None:
        self.entries: dict[str, Entry] = {}
        self.letters: list[Letter] = []
        """Letter n is at index n - 1."""
        self.by_topic: defaultdict[str, list[Letter]] = defaultdict(list)
        self.by_operator: defaultdict[str, list[Letter]] = defaultdict(list)
        """Those of each topic that operators sent."""
        self.has_all_letters = True
        """Whether it has every letter that was delivered by `now`."""
        self.now = 0.0
        """The database's time at the last update."""
        self.may_be_stale = True
        self.shown: Sequence[WaitingFor] | None = None
        """What clients are told of a wait that lasts in memory."""
        self.has_place = True
        """False while its agent's cap keeps it from going on after such a wait."""
        self._fence = fence
        self._send = send
        self._unsent: dict[str, Entry] = {}
        self._spawns: _Asked[Spawn] = deque()
        self._takings: _Asked[Taking] = deque()
        self._taken: list[asyncio.Future[None]] = []
        self._in_flight: list[asyncio.Future[None]] = []

    @property
    def needs_update(self) -> bool:
        return bool(self.may_be_stale or self._unsent or self._spawns or self._takings or not self.has_all_letters)

    def load(self, stored: StoredJournal) -> None:
        self.entries = {entry.id: entry for entry in stored.entries}
        self._file(stored.letters, stored.last_letter)

    def write(self, entry: Entry) -> None:
        self.entries[entry.id] = self._unsent[entry.id] = entry

    def spawn(self, spawn: Spawn) -> asyncio.Future[None]:
        return _ask(self._spawns, spawn)

    def take(self, taking: Taking) -> asyncio.Future[None]:
        """Done once the letters of what it took are here."""
        return _ask(self._takings, taking)

    async def update(self) -> None:
        entries, self._unsent, self.may_be_stale = list(self._unsent.values()), {}, False
        spawns = self._next_spawns()
        taking, taken = self._takings.popleft() if self._takings else (None, None)
        self._in_flight = [done for _, done in spawns]
        self._taken += [taken] if taken else []
        fence, asked = self._fence, [spawn for spawn, _ in spawns]
        reply = await self._send(
            Update(fence.key, fence.attempt, len(self.letters), entries, asked, taking, self.shown)
        )

        self.now, self.has_place = reply.now, reply.has_place
        for id, until in reply.times.items():
            self.entries[id].until = until
        self._file(reply.letters, reply.last_letter)
        for spawn, done in spawns:
            if refusal := reply.refusals.get(spawn.entry.id):
                settle(done, _REFUSALS.get(refusal, lambda: RuntimeError("the child was refused"))())
            else:
                self.entries[spawn.entry.id] = spawn.entry
                settle(done)
        if taking:
            self.entries[taking.entry.id] = taking.entry
        while self.has_all_letters and self._taken:
            settle(self._taken.pop())

    def fail(self, error: Exception) -> None:
        for done in (*self._in_flight, *self._taken, *(done for _, done in (*self._spawns, *self._takings))):
            settle(done, error)

    def _next_spawns(self) -> list[tuple[Spawn, asyncio.Future[None]]]:
        spawns: list[tuple[Spawn, asyncio.Future[None]]] = []
        size = 0
        while self._spawns and len(spawns) < MAX_ROWS and size < SMALL_BYTES // 2:
            spawns.append(self._spawns.popleft())
            size += len(spawns[-1][0].request.input)
        return spawns

    def _file(self, letters: list[Letter], last: int) -> None:
        self.letters += letters
        for letter in letters:
            self.by_topic[letter.topic].append(letter)
            if letter.by_operator:
                self.by_operator[letter.topic].append(letter)
        self.has_all_letters = len(self.letters) >= last


def settle(future: asyncio.Future[None], error: Exception | None = None) -> None:
    """Whoever waited for it may have been cancelled."""
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)


def _ask(queue: "_Asked[T]", item: T) -> asyncio.Future[None]:
    done = asyncio.get_running_loop().create_future()
    queue.append((item, done))
    return done

"""Following a session: the events of one turn after another, and the waits in between."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agentkit.engine.loops import Loop
from agentkit.engine.streams.feed import Feed
from agentkit.engine.streams.subscription import Subscription
from agentkit.store.budgets import Hold
from agentkit.store.errors import Failed, StoreError
from agentkit.store.functions import Functions
from agentkit.store.records import Event
from agentkit.store.sessions import NextTurns, TurnProgress

log = logging.getLogger("agentkit")

_TURNS_PER_READ = 32
_SESSIONS_PER_READ = 1000
_TRIES = 20


@dataclass(frozen=True, order=True, slots=True)
class Cursor:
    """A turn's position in its session, and the id of the last of its events that the client has."""

    position: int = 0
    event_id: int = 0

    def __str__(self) -> str:
        return f"{self.position}:{self.event_id}"


@dataclass(slots=True)
class TurnEvents:
    events: list[Event]
    position: int = 0
    invocation_id: str = ""


class SessionFeed:
    """Tells subscriptions that their session may have another turn: from this worker's commits, hints and one poll."""

    def __init__(self, feed: Feed, reads: Functions, interval: Callable[[], float]) -> None:
        # The poll reads a row for each session, so with thousands it is made less often.
        self.poll = Loop(self._catch_up, lambda: interval() * max(2, len(self._followed) / _SESSIONS_PER_READ))
        self.feed = feed
        self.reads = reads
        self._followed: dict[tuple[str, str], set[SessionSubscription]] = {}
        self._by_hint: dict[int, tuple[str, str]] = {}
        self._hints: dict[tuple[str, str], int] = {}
        self._is_closed = False

    def subscribe(self, owner: str, session_id: str, after: Cursor, hold: Hold) -> "SessionSubscription":
        """Its holder must `detach` it."""
        subscription = SessionSubscription(self, (owner, session_id), after, hold)
        self._followed.setdefault(subscription.session, set()).add(subscription)
        if self._is_closed:
            subscription.close()
        return subscription

    def detach(self, subscription: "SessionSubscription") -> None:
        subscription.close()
        others = self._followed.get(subscription.session, set())
        others.discard(subscription)
        if not others:
            self._followed.pop(subscription.session, None)
            self._by_hint.pop(self._hints.pop(subscription.session, 0), None)

    def announce(self, owner: str, session_id: str) -> None:
        for subscription in self._followed.get((owner, session_id), ()):
            subscription.look_again()

    def hear(self, hints: Iterable[int]) -> None:
        for hint in hints:
            if session := self._by_hint.get(hint):
                self.announce(*session)

    def note_hint(self, subscription: "SessionSubscription", hint: int) -> None:
        """Its first read has told how hints name the session. One that came during that read is left to the poll."""
        if not subscription.closed:
            self._by_hint[hint] = subscription.session
            self._hints[subscription.session] = hint

    def close(self) -> None:
        self._is_closed = True
        for subscriptions in self._followed.values():
            for subscription in subscriptions:
                subscription.close()

    def __len__(self) -> int:
        return sum(map(len, self._followed.values()))

    async def _catch_up(self) -> None:
        idle = [each for subscriptions in self._followed.values() for each in subscriptions if each.is_idle]
        for start in range(0, len(idle), _SESSIONS_PER_READ):
            some = idle[start : start + _SESSIONS_PER_READ]
            for index in await self.reads.read_session_progress([(*each.session, each.used_at) for each in some]):
                some[index].look_again()


class SessionSubscription:
    """One client's place in one session. It follows each turn with an ordinary subscription."""

    def __init__(self, sessions: SessionFeed, session: tuple[str, str], after: Cursor, hold: Hold) -> None:
        self.session = session
        self.used_at: str | None = None
        """As of the last read."""
        self.is_idle = False
        self.closed = False
        self._sessions = sessions
        self._cursor = after
        self._hold = hold
        self._ahead: deque[TurnProgress] = deque()
        self._current: Subscription | None = None
        self._may_have_more = True
        self._is_nudged = False
        self._changed = asyncio.Event()

    async def read(self) -> TurnEvents | None:
        """The next events; none after a nudge; `None` once it is closed."""
        while not self.closed:
            if self._ahead:
                if (events := await self._read_turn()) is not None:
                    return events
            elif self._is_nudged:
                self._is_nudged = False
                return TurnEvents([])
            elif self._may_have_more:
                await self._find_turns()
            else:
                await self._wait()
        return None

    def look_again(self) -> None:
        self._may_have_more = True
        self._changed.set()

    def nudge(self) -> None:
        if self._current:
            self._current.nudge()
        else:
            self._is_nudged = True
            self._changed.set()

    def close(self) -> None:
        self.closed = True
        self._leave_turn()
        self._changed.set()

    async def _read_turn(self) -> TurnEvents | None:
        """None if the turn has no more events to give."""
        turn = self._ahead[0]
        self._current = self._current or self._follow(turn)
        events = await self._current.read()
        if events is None:  # it may have been deleted, so the database says where to go on
            self._leave_turn()
            self._ahead.clear()
            self._may_have_more = True
            return None
        if not events:
            return TurnEvents([])
        self._cursor = Cursor(turn.position, events[-1].id)
        if events[-1].is_final:
            self._leave_turn()
            self._ahead.popleft()
            self._cursor = Cursor(turn.position + 1)
        return TurnEvents(events, turn.position, turn.id)

    def _follow(self, turn: TurnProgress) -> Subscription:
        feed = self._sessions.feed
        subscription = feed.subscription(self._seen_of(turn), self._hold)
        feed.attach(subscription, turn.key)
        subscription.advance(turn.last_event_id, turn.ended)
        if not turn.ended:
            feed.check(turn.key)  # it may have gone on since it was read
        return subscription

    def _leave_turn(self) -> None:
        if self._current:
            self._sessions.feed.detach(self._current)
            self._current = None

    def _seen_of(self, turn: TurnProgress) -> int:
        return self._cursor.event_id if turn.position == self._cursor.position else 0

    async def _find_turns(self) -> None:
        self._may_have_more = False
        if (found := await self._read_patiently()) is None:
            return self.close()
        self._sessions.note_hint(self, found.hint)
        self.used_at = found.used_at
        self._may_have_more |= len(found.turns) == _TURNS_PER_READ
        self._ahead.extend(turn for turn in found.turns if not turn.ended or self._seen_of(turn) < turn.last_event_id)
        return None

    async def _read_patiently(self) -> NextTurns | None:
        failures = 0
        while not self.closed:
            try:
                return await self._sessions.reads.read_next_turns(*self.session, self._cursor.position, _TURNS_PER_READ)
            except StoreError as error:
                failures += isinstance(error, Failed)
                if failures == _TRIES:
                    log.warning("A session's stream is closed, because its turns cannot be read: %s", error)
                    break
                await asyncio.sleep(0.25)
        return None

    async def _wait(self) -> None:
        self._hold.release()
        self._changed.clear()
        self.is_idle = True
        await self._changed.wait()
        self.is_idle = False

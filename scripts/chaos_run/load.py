"""The mix of calls. Each user waits for its answers before it asks again, which bounds the load."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from random import Random
from threading import Event as Flag
from typing import Any

from .client import Client, Surprise
from .records import CHAT, Call

USERS = 24
TALKERS = 6
LEFT_RUNNING = 4
REST_PER_POISONED_SECOND = 2
SESSIONS = [f"session {n}" for n in range(8)]
CONTESTED_SESSIONS = ["contested 0", "contested 1"]
"""Only these see on_busy, so elsewhere a cancellation that nobody asked for stands out."""


@dataclass(frozen=True)
class Addresses:
    replicas: list[str]
    database: str
    receiver: str


class User:
    def __init__(self, seed: str, addresses: Addresses, give_up: Flag, owner: str = "") -> None:
        self.calls: list[Call] = []
        self.served = 0
        """How often it has got all the answers that it waited for."""
        self._dice = Random(seed)
        self._running: list[Call] = []
        self._give_up = give_up
        self._addresses = addresses
        self._owner = owner
        self._client = Client(addresses.replicas, Random(f"routes {seed}"), give_up, owner)

    def work_until(self, enough: Flag) -> None:
        habits = [self._wait, self._stream, self._leave_running, self._take_turns, self._cancel, self._contest]
        with closing(self._client):
            while not (enough.is_set() or self._give_up.is_set()):
                self._dice.choices(habits, weights=[4, 5, 5, 1, 1, 2])[0]()
                self.served += 1
                time.sleep(self._dice.uniform(0, 0.3))
            self._collect(leave=0)

    def _wait(self) -> None:
        with recording(self._plan(self._some_session())) as call:
            self._client.send(call, background=False)
            self._sometimes_repeat(call)

    def _stream(self) -> None:
        with recording(self._plan(self._some_session())) as call:
            self._client.stream(call, hop_after=self._dice.choice([None, None, 3, 10]))
            self._sometimes_repeat(call)

    def _leave_running(self) -> None:
        """Long ones, not waited for at once, so that every fault finds attempts to interrupt."""
        with recording(self._plan(None, long=True)) as call:
            self._client.send(call, background=True)
            self._running.append(call)
        self._collect(leave=LEFT_RUNNING)

    def _collect(self, leave: int) -> None:
        while len(self._running) > leave:
            with recording(self._running.pop(0)) as call:
                self._client.poll(call)

    def _take_turns(self) -> None:
        """Each is acknowledged before the next is sent, so their accepted order is known."""
        session = self._dice.choice(SESSIONS)
        turns = [self._plan(session) for _ in range(self._dice.randint(2, 5))]
        for call in turns:
            with recording(call):
                self._client.send(call, background=True)
        for call in turns:
            with recording(call):
                self._client.stream(call, hop_after=None)

    def _cancel(self) -> None:
        with recording(self._plan(self._some_session())) as call:
            self._client.send(call, background=True)
            time.sleep(self._dice.uniform(0, 1.5) * call.input["rounds"] * call.input["pause"])
            self._client.cancel(call)
            self._client.stream(call, hop_after=None)

    def _contest(self) -> None:
        with recording(self._plan(self._dice.choice(CONTESTED_SESSIONS))) as call:
            call.on_busy = self._dice.choice(["enqueue", "reject", "interrupt"])
            self._client.stream(call, hop_after=None)

    def _sometimes_repeat(self, call: Call) -> None:
        if self._dice.random() < 0.2:
            self._client.send(call, background=False)
            self._client.reuse_id(call)

    def _some_session(self) -> str | None:
        return self._dice.choice(SESSIONS) if self._dice.random() < 0.3 else None

    def _some_webhook(self) -> str | None:
        return f"{self._addresses.receiver}/{self._dice.choice('ab')}" if self._dice.random() < 0.25 else None

    def _plan(self, session_id: str | None, long: bool = False) -> Call:
        dice = self._dice
        # A long one outlasts a takeover, so that an attempt which thaws finds its successor still at work.
        long = long or dice.random() < (0.05 if session_id in SESSIONS else 0.15)
        input = {
            "rounds": dice.randint(5, 10) if long else dice.randint(0, 4),
            "pause": 0.4 if long else dice.choice([0, 0.01, 0.05]),
            "steps": dice.random() < 0.5,
            "unwaited": dice.choice([0, 0, 2, 8]),
            "waited": dice.random() < 0.7,
            "fails": dice.random() < 0.05,
            "remembers": dice.random() < (0.6 if session_id else 0.25),
            "poison": False,
            "padding": "x" * dice.choice([0, 0, 0, 3000]),  # a large input is read apart from its claim
        }
        timeout = dice.uniform(0.02, 5 if long else 0.2) if dice.random() < 0.08 else None
        id = str(uuid.UUID(int=dice.getrandbits(128), version=4))
        self.calls.append(Call(id, input, session_id, timeout=timeout, webhook=self._some_webhook()))
        return self.calls[-1]


class Poisoner(User):
    """Sends invocations that end their process, one at a time. Each has a harmless turn queued behind it."""

    def work_until(self, enough: Flag) -> None:
        with closing(self._client):
            while not (enough.is_set() or self._give_up.is_set()):
                began = time.monotonic()
                self._poison(f"poisoned {self.served}")
                self.served += 1
                # A poison holds up its neighbours, so most of a run must be free of it.
                enough.wait(REST_PER_POISONED_SECOND * (time.monotonic() - began))

    def _poison(self, session: str) -> None:
        turns = [self._plan(session), self._plan(session)]
        turns[0].input.update(poison=True, fails=False, rounds=self._dice.randint(0, 2))
        turns[0].timeout = None
        for call in turns:
            with recording(call):
                self._client.send(call, background=True)
        for call in turns:
            with recording(call):
                self._client.poll(call)


class Talker(User):
    """Holds conversations with the LangGraph agent, each in a session that no other user has."""

    def work_until(self, enough: Flag) -> None:
        with closing(self._client):
            while not (enough.is_set() or self._give_up.is_set()):
                if self._dice.random() < 0.4:
                    self._take(self._plan_turn(None, None))
                else:
                    self._converse(f"{CHAT}{self._dice.getrandbits(48):x}", enough)

    def _converse(self, session: str, enough: Flag) -> None:
        """Answers most interrupts, and talks over the rest."""
        waiting: list[str] = []
        for _ in range(self._dice.randint(2, 10)):
            if enough.is_set():
                return
            if self._dice.random() < 0.15:
                waiting = []
            interrupt_id = waiting.pop(self._dice.randrange(len(waiting))) if waiting else None
            if result := self._take(self._plan_turn(session, interrupt_id)):
                waiting = [each["id"] for each in result.get("interrupts", [])]

    def _take(self, call: Call) -> Any:
        """Returns the turn's result, if it completed."""
        with recording(call):
            if self._dice.random() < 0.15:
                self._client.send(call, background=True)
                time.sleep(self._dice.uniform(0, 0.05 + 3 * call.input["pause"]))
                self._client.cancel(call)
            self._client.stream(call, hop_after=self._dice.choice([None, None, 5]))
        self.served += 1
        time.sleep(self._dice.uniform(0, 0.3))
        return call.outcomes[-1].output["turn"] if call.outcomes and call.outcomes[-1].output else None

    def _plan_turn(self, session: str | None, interrupt_id: str | None) -> Call:
        dice, call = self._dice, self._plan(session)
        pause = dice.choice([0, 0.02, 0.1, 0.4])
        tools = ["work", "work", "pay"] if session else ["work"]  # an approval takes a session
        rounds = [dice.choices(tools, k=dice.randint(1, 3)) for _ in range(dice.randint(0, 2))]
        script = json.dumps({"turn": call.id, "rounds": rounds, "pause": pause})
        chat: dict[str, Any] = {"messages": [{"role": "user", "content": script}]}
        if interrupt_id:
            chat = {"resume": {"interrupt_id": interrupt_id, "value": dice.random() < 0.75}}
        call.input = {"chat": chat, "pause": pause, "fails": False, "poison": False}
        return call


@contextmanager
def recording(call: Call) -> Iterator[Call]:
    try:
        yield call
    except Surprise as surprise:
        call.surprises.append(str(surprise))

"""Breaks things on a seeded schedule. Faults overlap, but a replica or Postgres suffers one at a time."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from random import Random

from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

from .records import Violation
from .replicas import STALE_AFTER, Replica

SECONDS_BETWEEN = (1.5, 3.5)
SECONDS_TO_EXIT = 15
WRITES = ("accept_invocations", "append_events", "save_steps", "finish_attempts")

Fault = Callable[[Replica, Random], None]


class Faults:
    def __init__(self, seed: int, postgres: Postgres, replicas: list[Replica]) -> None:
        self.injected: list[str] = []
        self.violations: list[Violation] = []
        self._random = Random(f"faults {seed}")
        self._postgres = postgres
        self._replicas = replicas
        self._crashes = 0
        """Goes up as an outage starts and as it ends, so it is odd while Postgres is down."""

    def inject_until(self, end: float) -> None:
        """Goes past `end` if some kind has yet to be tried. Returns once the last fault has healed."""
        latest: dict[Replica | Postgres, Future[None]] = {}
        with ThreadPoolExecutor(len(self._replicas) + 1) as pool:
            for fault in self._deal(end):
                dice = Random(self._random.random())
                targets: list[Replica | Postgres] = [*dice.sample(self._replicas, len(self._replicas))]
                targets = targets if fault else [self._postgres]
                target = next((each for each in targets if each not in latest or latest[each].done()), targets[0])
                if target in latest:
                    latest[target].result()
                if fault and isinstance(target, Replica):
                    latest[target] = pool.submit(self._strike, fault, target, dice)
                else:
                    latest[target] = pool.submit(self._crash_postgres, dice)
        for future in latest.values():
            future.result()
        for replica in self._replicas:
            self._await_ready(replica)

    def _deal(self, end: float) -> Iterator[Fault | None]:
        """Every kind once, shuffled, over and over, with a pause before each. None stands for Postgres's crash."""
        deck = [self._kill, self._freeze, self._terminate, self._cut, self._silence, self._lose_reply, None]
        for round in count():
            for fault in self._random.sample(deck, len(deck)):
                time.sleep(self._random.uniform(*SECONDS_BETWEEN))
                # The first round is always finished, so that a short run meets every kind on a slow machine too.
                if round and time.monotonic() >= end:
                    return
                yield fault

    def _strike(self, fault: Fault, replica: Replica, dice: Random) -> None:
        self._await_ready(replica)
        fault(replica, dice)

    def _kill(self, replica: Replica, dice: Random) -> None:
        replica.server.kill()
        self.injected.append("SIGKILL")
        time.sleep(dice.uniform(0, 1))
        self._restart(replica)

    def _freeze(self, replica: Replica, dice: Random) -> None:
        replica.server.signal(signal.SIGSTOP)
        self.injected.append("SIGSTOP")
        time.sleep(STALE_AFTER + dice.uniform(0.5, 2))
        replica.server.signal(signal.SIGCONT)

    def _terminate(self, replica: Replica, _: Random) -> None:
        replica.server.signal(signal.SIGTERM)
        self.injected.append("SIGTERM")
        try:
            replica.server.wait(SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self.violations.append(Violation("process", replica.name, f"alive {SECONDS_TO_EXIT} s after SIGTERM"))
        self._restart(replica)

    def _cut(self, replica: Replica, _: Random) -> None:
        replica.proxy.cut_all()
        self.injected.append("connections cut")

    def _silence(self, replica: Replica, dice: Random) -> None:
        if replica.proxy.silence(""):
            self.injected.append("connections silent")
        time.sleep(dice.uniform(0.5, 2 * STALE_AFTER))
        replica.proxy.cut_all()

    def _lose_reply(self, replica: Replica, dice: Random) -> None:
        if replica.proxy.lose_reply(dice.choice(WRITES)).wait(10):
            self.injected.append("reply lost")

    def _crash_postgres(self, dice: Random) -> None:
        self._crashes += 1
        self._postgres.crash()
        self.injected.append("Postgres crash")
        time.sleep(dice.choice([0, 0.5, 1.5, 3]) * STALE_AFTER)
        self._postgres.start()
        self._crashes += 1

    def _restart(self, replica: Replica) -> None:
        """Starts it again as a supervisor would: a server that finds no database at startup may exit."""
        while True:
            wait_until(lambda: self._crashes % 2 == 0, timeout=120)
            before = self._crashes // 2 * 2  # an outage may have begun since the wait
            replica.restart()
            if self._comes_up(replica) or self._crashes == before:
                return

    def _await_ready(self, replica: Replica) -> None:
        if not self._comes_up(replica):
            detail = f"process {replica.server.pid} exited unasked, with {replica.server.process.returncode}"
            self.violations.append(Violation("process", replica.name, detail))
            self._restart(replica)

    def _comes_up(self, replica: Replica) -> bool:
        process = replica.server.process
        wait_until(lambda: process.poll() is not None or replica.server.ready(), timeout=120)
        return process.poll() is None

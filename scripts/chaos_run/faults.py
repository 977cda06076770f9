"""The ways to break a replica, the pooler or Postgres. Each heals what it broke, and counts only if it struck."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from random import Random

from tests.support.pooler import Pooler
from tests.support.postgres import Postgres

from .database import set_for_all
from .records import Strike, Violation
from .replicas import STALE_AFTER, Replica

SECONDS_TO_EXIT = 15
SECONDS_TO_START = 30
SECONDS_TO_BITE = 5
WRITES = (
    *("accept_invocations", "append_events", "save_steps", "finish_attempts", "store_writes"),
    *("update_journals", "accept_signals", "wake_waiting"),
)


class Faults:
    def __init__(self, postgres: Postgres, pooler: Pooler, replicas: list[Replica], pooled: Replica) -> None:
        self.strikes: list[Strike] = []
        self.violations: list[Violation] = []
        self.replicas = replicas
        self._postgres = postgres
        self._pooler = pooler
        self._pooled = pooled

    def kill(self, replica: Replica, dice: Random) -> None:
        replica.server.kill()
        if replica.server.process.returncode == -signal.SIGKILL:  # or else it had just died, which is a death
            self.strikes.append(Strike("SIGKILL"))
            time.sleep(dice.uniform(0, 1))
            replica.restart()

    def freeze(self, replica: Replica, dice: Random) -> None:
        replica.server.signal(signal.SIGSTOP)
        if replica.alive:
            self.strikes.append(Strike("SIGSTOP"))
            time.sleep(STALE_AFTER + dice.uniform(0.5, 2))
            replica.server.signal(signal.SIGCONT)

    def terminate(self, replica: Replica, _: Random) -> None:
        if not replica.alive:
            return
        replica.server.signal(signal.SIGTERM)
        self.strikes.append(Strike("SIGTERM"))
        try:
            replica.server.wait(SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self.violations.append(Violation("process", replica.name, f"alive {SECONDS_TO_EXIT} s after SIGTERM"))
        replica.restart()

    def cut(self, replica: Replica, _: Random) -> None:
        if replica.alive:
            replica.proxy.cut_all()
            self.strikes.append(Strike("connections cut"))

    def silence(self, replica: Replica, dice: Random) -> None:
        if replica.proxy.silence(""):
            self.strikes.append(Strike("connections silent"))
        time.sleep(dice.uniform(0.5, 2 * STALE_AFTER))
        replica.proxy.cut_all()

    def lose_reply(self, replica: Replica, dice: Random) -> None:
        lost = replica.proxy.lose_reply(dice.choice(WRITES))
        happens(lambda: lost.is_set() or not replica.alive, SECONDS_TO_BITE)
        if lost.is_set():
            self.strikes.append(Strike("reply lost"))

    def kill_pooler(self, dice: Random) -> None:
        has_a_client = happens(lambda: self._pooled.has_started, SECONDS_TO_START)
        with self._pooled.outage():
            self._pooler.kill()
            if has_a_client:
                self.strikes.append(Strike("pooler killed"))
            time.sleep(dice.choice([0, 0.25, 1.5]) * STALE_AFTER)
            self._pooler.start()

    def crash_postgres(self, dice: Random) -> None:
        with self._outage():
            self._postgres.crash()
            self.strikes.append(Strike("Postgres crash"))
            time.sleep(dice.choice([0, 0, 0.5, 1.5, 3]) * STALE_AFTER)
            self._postgres.start()

    def make_read_only(self, dice: Random) -> None:
        seconds = dice.choice([0.25, 0.5, 1.5]) * STALE_AFTER
        self._spell("read-only spell", "default_transaction_read_only", ["on"], "in a read-only transaction", seconds)

    def shorten_statements(self, dice: Random) -> None:
        limits = ["10ms", "3ms", "1ms"][dice.randrange(3) :]
        self._spell("timeout spell", "statement_timeout", limits, "due to statement timeout", dice.uniform(0.5, 2))

    def _spell(self, kind: str, setting: str, values: list[str], complaint: str, seconds: float) -> None:
        """Tries each value until Postgres logs the `complaint`. It has then struck, and lasts for `seconds` more."""
        with self._outage(), (self._postgres.directory / "log").open("rb") as log:
            start = log.seek(0, 2)

            def has_bitten() -> bool:
                log.seek(start)
                return complaint.encode() in log.read()

            for value in values:
                set_for_all(self._postgres, setting, value)
                if happens(has_bitten, SECONDS_TO_BITE if value == values[-1] else 1):
                    self.strikes.append(Strike(kind))
                    time.sleep(seconds)
                    break
            set_for_all(self._postgres, setting, None)

    @contextmanager
    def _outage(self) -> Iterator[None]:
        with ExitStack() as stack:
            for replica in self.replicas:
                stack.enter_context(replica.outage())
            yield


def happens(condition: Callable[[], bool], seconds: float) -> bool:
    """Waits for it, but not for longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds

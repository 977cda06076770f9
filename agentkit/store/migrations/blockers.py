"""Says whose transactions a migration is waiting for."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psycopg
from psycopg.rows import class_row

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections.blocking import connect

log = logging.getLogger("agentkit")

APPLICATION = "agentkit migrate"

_QUIET_SECONDS = 1.0
_PATIENT_SECONDS = 2.0
_POLL_SECONDS = 0.025  # a migration's try at a lock lasts twice as long

# A prepared transaction is given as process 0, and has no row in the other views.
_BLOCKERS = """
    select blocker.pid, held.virtualxid as transaction, other.usename as role, other.application_name as application,
           wanted.relation::regclass::text as relation
    from pg_stat_activity own
    cross join unnest(pg_blocking_pids(own.pid)) blocker (pid)
    join pg_locks wanted on wanted.pid = own.pid and not wanted.granted
    left join pg_locks held on held.pid = blocker.pid and held.virtualxid = held.virtualtransaction
    left join pg_stat_activity other on other.pid = blocker.pid
    where own.application_name = %s and own.datname = current_database()
"""


_Kind = tuple[str | None, str | None, str | None]


@dataclass(frozen=True)
class _Blocker:
    pid: int
    transaction: str | None
    role: str | None
    application: str | None
    relation: str | None

    def __str__(self) -> str:
        using = f", which is using {self.relation}" if self.relation else ""
        if self.pid == 0:
            return f"a prepared transaction (see pg_prepared_xacts){using}"
        return (
            f"the open transaction of process {self.pid} (role {self.role!r}, application {self.application!r}){using}"
        )


class Blockers:
    """Names a transaction that stays in the way, or else the kind of short ones that keep getting there."""

    def __init__(self) -> None:
        self._first_seen: dict[_Blocker, float] = {}
        self._kinds_first_seen: dict[_Kind, float] = {}
        self._named: set[_Blocker | _Kind] = set()
        self._lasting_seen_at = -math.inf

    @property
    def one_is_lasting(self) -> bool:
        return time.monotonic() - self._lasting_seen_at < _PATIENT_SECONDS

    def note(self, blocker: _Blocker) -> None:
        now, kind = time.monotonic(), (blocker.role, blocker.application, blocker.relation)
        if now - self._first_seen.setdefault(blocker, now) >= _QUIET_SECONDS:
            self._lasting_seen_at = now
            self._say_once(blocker, f"{blocker}. It goes on when that ends")
        elif now - self._kinds_first_seen.setdefault(kind, now) >= _PATIENT_SECONDS and not self.one_is_lasting:
            self._say_once(kind, f"a gap between short transactions, such as {blocker}")

    def _say_once(self, about: _Blocker | _Kind, what: str) -> None:
        if about not in self._named:
            self._named.add(about)
            log.warning("The migration is waiting for %s.", what)


@contextmanager
def watching_blockers(settings: Settings) -> Iterator[Blockers]:
    """Watches from a thread, because the migration's own connection is busy waiting. A quick one is never watched."""
    blockers, done = Blockers(), threading.Event()
    threading.Thread(target=_watch, args=(settings, blockers, done), name="agentkit blockers", daemon=True).start()
    try:
        yield blockers
    finally:
        done.set()


def _watch(settings: Settings, blockers: Blockers, done: threading.Event) -> None:
    if done.wait(_QUIET_SECONDS):
        return
    try:
        with closing(connect(settings)) as connection:
            connection.autocommit = True
            cursor = connection.cursor(row_factory=class_row(_Blocker))
            while not done.wait(_POLL_SECONDS):
                for blocker in cursor.execute(_BLOCKERS, [APPLICATION]):
                    blockers.note(blocker)
    except (SetupError, psycopg.Error) as error:
        if not done.is_set():
            log.warning("The migration is taking a while, and cannot tell what it waits for: %s", error)

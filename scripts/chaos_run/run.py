"""One run, from an empty folder to its verdict."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event as Flag

from tests.support.ports import free_port
from tests.support.postgres import running_postgres

from . import database
from .checker import check
from .faults import Faults
from .load import USERS, User
from .records import Call, Records, Violation
from .replicas import Replica

REPLICAS = 3
SECONDS_TO_SETTLE = 90
"""Longer than the longest crash back-off."""


@dataclass(frozen=True)
class Report:
    faults: Counter[str]
    records: Records
    violations: list[Violation]


def run(directory: Path, seed: int, seconds: float, *, fencing: bool = True) -> Report:
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres(directory / "postgres", free_port()))
        url = postgres.create_database()
        if not fencing:
            database.remove_fencing(url)
        replicas = [stack.enter_context(closing(Replica(directory / f"replica-{n}", url))) for n in range(REPLICAS)]
        for replica in replicas:
            replica.server.wait_ready()

        faults = Faults(seed, postgres, replicas)
        calls = _load_until_settled(seed, seconds, [replica.server.url for replica in replicas], faults, url)
        notes = [note for replica in replicas for note in replica.notes()]
        records = Records(calls, notes, database.read_views(url))
    return Report(Counter(faults.injected), records, faults.violations + check(records))


def _load_until_settled(seed: int, seconds: float, urls: list[str], faults: Faults, database_url: str) -> list[Call]:
    enough, give_up = Flag(), Flag()
    users = [User(f"user {seed} {n}", urls, give_up) for n in range(USERS)]
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(USERS) as pool:
        try:
            working = [pool.submit(user.work_until, enough) for user in users]
            faults.inject_until(end)
            enough.set()
            wait(working, SECONDS_TO_SETTLE)
        finally:
            give_up.set()
    for future in working:
        future.result()
    database.settle(database_url, time.monotonic() + SECONDS_TO_SETTLE)
    return [call for user in users for call in user.calls]

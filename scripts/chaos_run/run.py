"""One run, from an empty folder to its verdict."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Event as Flag

from tests.support.pooler import Pooler
from tests.support.ports import free_port
from tests.support.postgres import running_postgres

from . import database
from .cap_load import OWNERS, Crowder, sampling
from .checker import check
from .faults import Faults
from .flow_load import WAITERS, Waiter
from .load import TALKERS, USERS, Addresses, Poisoner, Talker, User
from .receiver import receiving
from .records import HAS_LANGGRAPH, IN_CODE, Call, Plan, Records, Strike, Violation
from .replicas import Replica
from .schedule import Schedule
from .tick_load import Planner, plans_over_http

DIRECT_REPLICAS = 2
SECONDS_TO_SETTLE = 90
"""Longer than the longest crash back-off."""
SECONDS_FOR_A_POISON = 180


@dataclass(frozen=True)
class Report:
    strikes: list[Strike]
    records: Records
    violations: list[Violation]

    @property
    def faults(self) -> Counter[str]:
        return Counter(strike.kind for strike in self.strikes)


def run(directory: Path, seed: int, seconds: float, least_faults: int = 0, *, fencing: bool = True) -> Report:
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres(directory / "postgres", free_port()))
        url = postgres.create_database()
        database.set_hostile_defaults(postgres)
        if not fencing:
            database.remove_fencing(url)
        pooler = stack.enter_context(closing(Pooler(url)))
        pooler.start()
        receiver = stack.enter_context(receiving(seed))
        replicas = [
            stack.enter_context(closing(Replica(directory / f"replica-{n}", way, receiver.url)))
            for n, way in enumerate([pooler.url, *[url] * DIRECT_REPLICAS])
        ]
        for replica in replicas:
            replica.server.wait_ready()

        faults = Faults(postgres, pooler, replicas, pooled=replicas[0])
        addresses = Addresses([replica.server.url for replica in replicas], url, receiver.url)
        over_http = plans_over_http()
        plans = [IN_CODE, *over_http]
        with _supervised(replicas), sampling(url) as samples:
            calls = _load_under_faults(seed, seconds, least_faults, faults, addresses, over_http)
            healed_at = datetime.now().astimezone()
            database.await_ticks(url, len(plans), healed_at, time.monotonic() + SECONDS_TO_SETTLE)
            database.stop_schedules(url)
            database.settle(url, time.monotonic() + SECONDS_TO_SETTLE)
        records = Records(
            calls,
            [note for replica in replicas for note in replica.notes()],
            database.read_views(url),
            database.read_transcripts(url),
            database.read_memories(url),
            [death for replica in replicas for death in replica.deaths],
            database.read_chats(url),
            samples,
            plans,
            receiver.posts,
            receiver.unverified,
            has_on_finish=True,
            healed_at=healed_at,
        )
    return Report(faults.strikes + _poisonings(records), records, faults.violations + check(records))


@contextmanager
def _supervised(replicas: list[Replica]) -> Iterator[None]:
    over = Flag()
    with ThreadPoolExecutor(len(replicas)) as pool:
        try:
            supervisors = [pool.submit(replica.supervise, over) for replica in replicas]
            yield
        finally:
            over.set()
    for supervisor, replica in zip(supervisors, replicas, strict=True):
        supervisor.result()
        replica.await_ready()


def _load_under_faults(
    seed: int, seconds: float, least_faults: int, faults: Faults, addresses: Addresses, plans: list[Plan]
) -> list[Call]:
    enough, give_up = Flag(), Flag()
    users: list[User] = [Poisoner(f"poisoner {seed}", addresses, give_up)]
    users += [User(f"user {seed} {n}", addresses, give_up) for n in range(USERS)]
    users += [Talker(f"talker {seed} {n}", addresses, give_up) for n in range(TALKERS if HAS_LANGGRAPH else 0)]
    users += [Waiter(f"waiter {seed} {n}", addresses, give_up) for n in range(WAITERS)]
    users += [Crowder(f"crowder {seed} {owner}", addresses, give_up, owner) for owner in OWNERS]
    users += [Planner(f"planner {seed} {plan.name}", addresses, give_up, plan) for plan in plans]
    schedule = Schedule(seed, faults, lambda: sum(user.served for user in users))
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(len(users)) as pool:
        try:
            working = [pool.submit(user.work_until, enough) for user in users]
            schedule.inject_until(lambda: time.monotonic() >= end and len(faults.strikes) >= least_faults)
            enough.set()
            wait(working[:1], SECONDS_FOR_A_POISON)
            wait(working, SECONDS_TO_SETTLE)
        finally:
            give_up.set()
            enough.set()
    for future in working:
        future.result()
    return [call for user in users for call in user.calls]


def _poisonings(records: Records) -> list[Strike]:
    """A poison is one fault, however many processes it ended."""
    deadly = {note.invocation_id for note in records.notes if note.did == "exit"}
    return [Strike("poison", each.started_at) for each in records.stored if each.id in deadly and each.started_at]

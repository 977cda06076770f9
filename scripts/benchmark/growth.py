"""Throughput with a long history, a deep queue or a second replica, against that of an empty database."""

import asyncio
import statistics
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.postgres import connect

from .figures import Figure, Target
from .load import Body, open_gate, result, submit, warm_up
from .probes import scalar
from .rig import Rig
from .wire import API, Connection, invocation
from .workloads import WORKLOADS

COMPARED = ("sync-64", "sessions-64", "streams-64")


@dataclass(frozen=True)
class Pair:
    """The ports of two servers, each on a database of its own."""

    empty: int
    loaded: int


def history(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(1_000_000)
    with rig.database() as url:
        sample = _store_history(rig, url, count)
        with beside_empty(rig, url) as pair:
            asyncio.run(_check_stored(pair.loaded, sample))
            for name in COMPARED:
                yield compare_workload(rig, pair, f"{count:,} finished", name)


def _store_history(rig: Rig, url: str, count: int) -> str:
    """Returns the id of one of the invocations."""

    def execute(statement: str) -> None:
        with connect(url) as db:
            db.execute(statement, {"count": count})

    statements = Path(__file__).with_name("history.sql").read_text().split(";\n")[:-1]
    with ThreadPoolExecutor() as threads:
        list(threads.map(execute, statements))
    with connect(url) as db:
        db.execute("vacuum analyze")
        rig.postgres.execute("checkpoint")
        assert scalar(db, "select count(*) from invocations where status = 'completed'") == count
        return str(scalar(db, "select id from _invocations limit 1"))


async def _check_stored(port: int, id: str) -> None:
    async with Connection(port) as connection:
        names = [event.name async for event in connection.events("GET", f"{API}/{id}/events")]
    assert names == ["run.started", "delta", "delta", "run.completed"], names


def backlog(rig: Rig) -> Iterator[Figure]:
    length = rig.scaled(200)
    label = f"{50 * length:,} queued"
    with rig.database() as url, beside_empty(rig, url) as pair:
        sessions = {port: GatedSession(port, length) for port in (pair.empty, pair.loaded)}
        for _ in range(50):
            asyncio.run(sessions[pair.loaded].extend())
        with connect(url) as db:
            assert scalar(db, "select count(*) from invocations where status = 'queued'") >= 50 * length
        for name in COMPARED:
            yield compare_workload(rig, pair, label, name)
        yield interleave(
            rig, pair, f"{label}: the session's own turns", "turns/s", lambda port: asyncio.run(sessions[port].drain())
        )


def replicas(rig: Rig) -> Iterator[Figure]:
    """A lone worker sends no notifications, so this is what they cost."""
    with rig.database() as url, rig.serve("subject", url), beside_empty(rig, url) as pair:
        for name in ("sync-1", *COMPARED):
            yield replace(compare_workload(rig, pair, "with a second replica", name), target=None)


class GatedSession:
    """A session whose queue is made of stretches: a handler that waits at a gate, then `length` plain turns."""

    def __init__(self, port: int, length: int) -> None:
        self._port = port
        self._length = length
        self._stretches: deque[tuple[str, Body]] = deque()

    async def extend(self) -> None:
        gate = uuid.uuid4().hex
        *turns, last = (invocation({"echo": gate}, session_id="deep") for _ in range(self._length))
        for bodies in ([invocation({"gate": gate}, session_id="deep")], turns, [last]):
            await submit(self._port, bodies)
        self._stretches.append((gate, last))

    async def drain(self) -> float:
        """Turns per second through the oldest stretch. A new one is added first, so the queue keeps its depth."""
        await self.extend()
        gate, last = self._stretches.popleft()
        started = time.perf_counter()
        await open_gate(self._port, gate)
        assert (await result(self._port, last))["output"] == {"echo": gate}
        return self._length / (time.perf_counter() - started)


@contextmanager
def beside_empty(rig: Rig, url: str) -> Iterator[Pair]:
    with rig.database() as other, rig.serve("subject", other) as empty, rig.serve("subject", url) as loaded:
        for server in (empty, loaded):
            warm_up(server.port, rig.seconds)
        yield Pair(empty.port, loaded.port)


def compare_workload(rig: Rig, pair: Pair, label: str, name: str) -> Figure:
    workload = WORKLOADS[name]
    return interleave(
        rig,
        pair,
        f"{label}: {name}",
        workload.unit,
        lambda port: asyncio.run(workload.run(port, port, rig.seconds / 8)),
    )


def interleave(rig: Rig, pair: Pair, label: str, unit: str, throughput: Callable[[int], float]) -> Figure:
    """Each run goes empty, loaded, loaded, empty, so that a steady drift of the machine weighs on both alike."""
    empty, loaded = [], []
    for _ in range(rig.runs):
        first, second, third, fourth = map(throughput, (pair.empty, pair.loaded, pair.loaded, pair.empty))
        empty.append((first + fourth) / 2)
        loaded.append((second + third) / 2)
    shares = [100 * part / whole for part, whole in zip(loaded, empty, strict=True)]
    detail = (
        f"{unit}: loaded {statistics.median(loaded):,.0f}, empty {statistics.median(empty):,.0f}; "
        f"runs {min(shares):.0f}% to {max(shares):.0f}%"
    )
    return Figure(label, statistics.median(shares), "%", Target(">=", 80), detail)

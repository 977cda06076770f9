"""A dead worker's attempts are taken over soon, and a live worker's never."""

import asyncio
import statistics
import time
from collections.abc import Iterator

from tests.support.postgres import connect
from tests.support.servers import Server
from tests.support.waiting import wait_until

from .figures import Figure, Target
from .load import open_gate, submit
from .probes import sampling, scalar
from .rig import Rig
from .wire import API, Connection, invocation

_OLDEST_HEARTBEAT = "select extract(epoch from clock_timestamp() - min(heartbeat_at))::float8 from workers"


def kill(rig: Rig) -> Iterator[Figure]:
    kills = 2 * rig.runs
    with rig.database() as url, rig.serve("subject", url) as survivor:
        _wait_until_judging(url)
        times = []
        for number in range(kills):
            with rig.serve("subject", url) as victim:
                takeover = _time_takeover(url, victim, survivor, phase=number / kills)
                times.append(asyncio.run(asyncio.wait_for(takeover, 60)))
    detail = "kills: " + ", ".join(f"{seconds:.2f}" for seconds in times)
    yield Figure("SIGKILL to the next attempt, median", statistics.median(times), "s", Target("<=", 5), detail)
    yield Figure("SIGKILL to the next attempt, worst", max(times), "s", Target("<=", 6))


async def _time_takeover(url: str, victim: Server, survivor: Server, phase: float) -> float:
    """Kills `phase` of an interval after a heartbeat, and times until a client sees attempt 2 start."""
    body = invocation({"gate": "never"})
    await submit(victim.port, [body])
    async with Connection(survivor.port) as connection:
        events = connection.events("GET", f"{API}/{body['id']}/events")
        assert (await anext(events)).data == {"type": "run.started", "attempt": 1}
        await asyncio.sleep(phase * _wait_for_heartbeat(url, body["id"]))
        killed = time.perf_counter()
        victim.kill()
        assert (await anext(events)).data == {"type": "run.started", "attempt": 2}
        seconds = time.perf_counter() - killed
        assert [event.data async for event in events] == [
            {"type": "run.completed", "output": {"process": survivor.pid}}
        ]
    return seconds


def _wait_for_heartbeat(url: str, id: str) -> float:
    """Returns just after the invocation's next heartbeat, with the interval between heartbeats."""
    query = "select heartbeat_at from invocations where id = %s"
    with connect(url) as db:
        last = scalar(db, query, id)
        wait_until(lambda: scalar(db, query, id) != last)
        return float(scalar(db, "select extract(epoch from max(heartbeat_interval)) from _workers"))


def _wait_until_judging(url: str) -> None:
    """A new worker takes nothing over until its own heartbeats have been steady for a while."""
    with connect(url) as db:
        wait_until(lambda: scalar(db, "select bool_and(heartbeat_at - steady_since >= stale_after) from _workers"))


def active(rig: Rig) -> Iterator[Figure]:
    count, seconds = rig.scaled(5000), 12 * rig.seconds
    with (
        rig.database() as url,
        rig.serve("subject", url, concurrency=count + 1000) as busy,
        rig.serve("subject", url),
        connect(url) as db,
    ):
        _wait_until_judging(url)
        asyncio.run(submit(busy.port, (invocation({"gate": "end"}) for _ in range(count))))
        with sampling(lambda: scalar(db, _OLDEST_HEARTBEAT), 0.23) as ages:
            time.sleep(seconds)
        assert scalar(db, "select count(*) from workers where alive") == 2
        asyncio.run(open_gate(busy.port, "end"))
        wait_until(lambda: scalar(db, "select count(*) from invocations where status = 'completed'") == count)
        taken = scalar(db, "select count(*) from invocations where attempt > 1")
        held = scalar(db, "select count(*) from invocations where (output -> 'process')::int = %s", busy.pid)
    assert taken or held == count, f"only {held} attempts ran on the busy process"
    label = f"false takeovers of {count:,} attempts in {seconds:g} s"
    yield Figure(label, taken, "", Target("<=", 0), f"oldest heartbeat seen: {max(ages):.2f} s")

"""Many quiet streams, and one busy one."""

import asyncio
import gc
import statistics
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack

from tests.support.postgres import connect
from tests.support.servers import Server

from .figures import Figure, Target
from .load import call, open_gate, rate, warm_up
from .probes import resident_mb, sampling, scalar
from .rig import Rig
from .wire import API, Connection, Event, invocation

CALLS_PER_SECOND = 50

CONNECTIONS = """
    select count(*) from pg_stat_activity
    where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()
"""


def idle(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(10_000)
    with rig.database() as url, rig.serve("subject", url, concurrency=count + 1000) as server, connect(url) as db:
        warm_up(server.port, rig.seconds)
        with (
            sampling(lambda: resident_mb(server), 0.25) as memory,
            sampling(lambda: scalar(db, CONNECTIONS), 0.25) as connections,
        ):
            # By default this outlasts the 15 s after which every stream is sent a keep-alive.
            times = asyncio.run(_call_beside_streams(server, count, 4 * rig.seconds))
    label = f"{count:,} idle streams:"
    detail = f"{len(times):,} calls; median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms"
    yield Figure(f"{label} peak memory", max(memory), "MB", Target("<", 600), f"{memory[0]:.0f} MB before")
    yield Figure(f"{label} database connections", max(connections), "", Target("<=", 10))
    yield Figure(f"{label} a sync call's p99", sorted(times)[int(0.99 * len(times))], "ms", Target("<", 50), detail)


async def _call_beside_streams(server: Server, count: int, seconds: float) -> list[float]:
    async with AsyncExitStack() as stack:
        streams: list[AsyncIterator[Event]] = []
        while missing := count - len(streams):
            streams += await asyncio.gather(*(_open_stream(stack, server.port) for _ in range(min(missing, 100))))
        times = await paced_calls_ms(server.port, seconds)
        await open_gate(server.port, "end")
        for events in streams:
            assert [(event.id, event.name) async for event in events] == [(2, "run.completed")]
    return times


async def _open_stream(stack: AsyncExitStack, port: int) -> AsyncIterator[Event]:
    connection = await stack.enter_async_context(Connection(port))
    events = connection.events("POST", API, invocation({"gate": "end"}, stream=True))
    assert (await anext(events)).name == "run.started"
    return events


async def paced_calls_ms(port: int, seconds: float, session: str | None = None) -> list[float]:
    """Times each call from when it was due, so that a pause counts against every call that it holds up."""
    times = []
    async with Connection(port) as connection, AsyncExitStack() as stack:
        gc.disable()  # a collection over this client's streams would count as the server's delay
        stack.callback(gc.enable)
        started = time.perf_counter()
        for number in range(max(1, round(seconds * CALLS_PER_SECOND))):
            due = started + number / CALLS_PER_SECOND
            await asyncio.sleep(due - time.perf_counter())
            await call(connection, session)
            times.append(1000 * (time.perf_counter() - due))
    return times


def no_wait(rig: Rig) -> Iterator[Figure]:
    with rig.database() as url, rig.serve("subject", url) as server:
        warm_up(server.port, rig.seconds)
        waited, unwaited = [], []
        for _ in range(rig.runs):
            waited.append(_events_per_second(server.port, rig.scaled(1000), rig.seconds / 5, wait=True))
            unwaited.append(_events_per_second(server.port, rig.scaled(20_000), rig.seconds / 5, wait=False))
    ratio = statistics.median(fast / slow for fast, slow in zip(unwaited, waited, strict=True))
    detail = f"events/s: unwaited {statistics.median(unwaited):,.0f}, waited {statistics.median(waited):,.0f}"
    yield Figure("one stream, wait=False against a waited emit", ratio, "x", Target(">=", 10), detail)


def _events_per_second(port: int, count: int, seconds: float, *, wait: bool) -> float:
    async def stream(connection: Connection, _: str) -> int:
        events = connection.events("POST", API, invocation({"events": count, "wait": wait}, stream=True))
        assert [event.data["index"] async for event in events if event.name == "delta"] == list(range(count))
        return count

    return asyncio.run(rate(port, 1, seconds, stream))

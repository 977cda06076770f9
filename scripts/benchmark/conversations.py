"""Listing and loading among many sessions, many idle session streams, and erasing a large owner."""

import asyncio
import json
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from agentkit import AgentKitClient
from tests.support.postgres import connect
from tests.support.servers import Server
from tests.support.waiting import wait_until

from .figures import Figure, Target
from .load import call, warm_up
from .probes import resident_mb, sampling, scalar
from .rig import Rig
from .streams import CONNECTIONS, paced_calls_ms
from .wire import Connection, fields_of

_READS = {
    "listing sessions": ("/api/sessions", "sessions"),
    "loading a transcript's last page": ("/api/sessions/transcript", "messages"),
    "loading a hand-written agent's last page": ("/api/sessions/turns", "messages"),
}
_STORE = Path(__file__).with_name("sessions.sql")


def sessions(rig: Rig) -> Iterator[Figure]:
    many, long = max(rig.scaled(1_000_000), 100), max(rig.scaled(10_000), 100)
    with rig.database() as small_url, rig.database() as large_url:
        _store(small_url, "", sessions=100, messages=100)
        _store(large_url, "", sessions=many, messages=long)
        with (
            rig.serve("subject", small_url, conversations=True) as small,
            rig.serve("subject", large_url, conversations=True) as large,
        ):
            for label, (path, field) in _READS.items():
                few_ms, many_ms = asyncio.run(_read_in_turn(small, large, path, field, rig.runs * rig.scaled(100)))
                detail = f"{many_ms:.1f} ms with {many:,} sessions and {long:,} messages, {few_ms:.1f} ms with 100"
                yield Figure(label, many_ms / few_ms, "x", Target("<=", 1.25), detail)


def _store(url: str, owner: str, sessions: int, messages: int) -> None:
    with connect(url) as db:
        for statement in _STORE.read_text().split(";\n")[:-1]:
            db.execute(statement, {"owner": owner, "sessions": sessions, "messages": messages})
        db.execute("vacuum analyze")


async def _read_in_turn(small: Server, large: Server, path: str, field: str, rounds: int) -> list[float]:
    times: list[list[float]] = [[], []]
    async with Connection(small.port) as first, Connection(large.port) as second:
        for _ in range(rounds):
            for connection, taken in zip((first, second), times, strict=True):
                started = time.perf_counter()
                status, page = await connection.call("GET", path)
                taken.append(1000 * (time.perf_counter() - started))
                assert status == 200 and len(page[field]) == 50, (status, page)
    return [statistics.median(taken) for taken in times]


def session_streams(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(10_000)
    with (
        rig.database() as url,
        rig.serve("subject", url, conversations=True) as server,
        connect(url) as db,
    ):
        warm_up(server.port, rig.seconds)
        with (
            sampling(lambda: resident_mb(server), 0.25) as memory,
            sampling(lambda: scalar(db, CONNECTIONS), 0.25) as connections,
        ):
            times = asyncio.run(_call_beside_sessions(server.port, count, 4 * rig.seconds))
    label = f"{count:,} idle session streams:"
    yield Figure(f"{label} peak memory", max(memory), "MB", Target("<", 600), f"{memory[0]:.0f} MB before")
    yield Figure(f"{label} database connections", max(connections), "", Target("<=", 10))
    yield Figure(
        f"{label} a sync call's p99", sorted(times)[int(0.99 * len(times))], "ms", Target("<", 50), _spread(times)
    )


async def _call_beside_sessions(port: int, count: int, seconds: float) -> list[float]:
    """Each stream must then deliver a whole turn."""

    async def open_stream(number: int) -> AsyncIterator[list[bytes]]:
        connection = await stack.enter_async_context(Connection(port))
        frames = connection.frames("GET", f"/api/sessions/{number}/events")
        await anext(frames)
        return frames

    async def take_turns(first: int) -> None:
        async with Connection(port) as connection:
            for number in range(first, count, 32):
                await call(connection, str(number))
                assert await _types_in_turn(streams[number]) == ["run.started", "run.completed"]

    async with AsyncExitStack() as stack:
        streams: list[AsyncIterator[list[bytes]]] = []
        for first in range(0, count, 100):
            streams += await asyncio.gather(*map(open_stream, range(first, min(first + 100, count))))
        times = await paced_calls_ms(port, seconds)
        await asyncio.gather(*map(take_turns, range(32)))
    return times


async def _types_in_turn(stream: AsyncIterator[list[bytes]]) -> list[str]:
    types: list[str] = []
    while "run.completed" not in types:
        types += [json.loads(each["data"])["type"] for each in map(fields_of, await anext(stream)) if "data" in each]
    return types


def erasure(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(100_000)
    for state, fill in (("finished", _store_finished), ("unfinished", _store_unfinished)):
        for way, erase in (("in SQL", _erase_in_sql), ("from Python", _erase_from_python)):
            with rig.database() as url, rig.serve("subject", url) as server, connect(url) as db:
                fill(url, count)
                rig.postgres.execute("checkpoint")
                warm_up(server.port, rig.seconds)
                seconds, times = _time_beside_calls(server, partial(erase, url))
                assert scalar(db, "select count(*) from invocations where owner = 'leaver'") == 0
            label = f"erasing {count:,} {state} {way}: slowest call"
            yield Figure(label, max(times), "ms", Target("<", 250), f"it took {seconds:.1f} s; {_spread(times)}")


def _store_finished(url: str, count: int) -> None:
    _store(url, "leaver", sessions=count, messages=100)


def _store_unfinished(url: str, count: int) -> None:
    """Half are queued in 20 sessions whose handlers are running, and half have a session each and a `run_at`."""
    with connect(url) as db:
        db.execute(
            'select count(submit(gen_random_uuid(), \'{"gate": "never"}\', '
            "(case when mod(n, 2) = 0 then mod(n, 40) else n end)::text, 'leaver', "
            "run_at => case when mod(n, 2) = 1 then now() + interval '1 day' end)) from generate_series(1, %s) n",
            [count],
        )
        wait_until(lambda: not db.execute("select from _queue where state = 'submitted' limit 1").rowcount, 300)


def _erase_in_sql(url: str) -> None:
    with connect(url) as db:
        db.execute("select erase('leaver')")


def _erase_from_python(url: str) -> None:
    async def erase() -> None:
        async with AgentKitClient(owner="leaver", database_url=url) as client:
            await client.erase()

    asyncio.run(erase())


def _time_beside_calls(server: Server, work: Callable[[], None]) -> tuple[float, list[float]]:
    times: list[float] = []
    with ThreadPoolExecutor(1) as thread:
        started, working = time.perf_counter(), thread.submit(work)
        while not (times and working.done()):
            times += asyncio.run(paced_calls_ms(server.port, 0.2, session="stayer"))
        working.result()
        return time.perf_counter() - started, times


def _spread(times: list[float]) -> str:
    return f"{len(times):,} calls, median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms"

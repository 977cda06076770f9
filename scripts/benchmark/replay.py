"""What ten times the events, or ten times the bytes, cost."""

import asyncio
import json
import secrets
import statistics
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from .figures import Figure, Target
from .load import Body, result, warm_up
from .probes import resident_mb, sampling
from .rig import Rig
from .wire import API, Connection, invocation, parse

FLAT_MB = 10  # the longer replay sends about 50 MB


def replay(rig: Rig) -> Iterator[Figure]:
    count, size = rig.scaled(10_000), rig.scaled(1_000_000)
    with rig.database() as url:
        with rig.serve("subject", url) as writer:
            few, many = (_store(writer.port, events, _text(400)) for events in (count, 10 * count))
            small, large = (_store(writer.port, 1, _text(length)) for length in (size, 10 * size))
        # A new process has no memory left over from the writing that could hide what a replay takes.
        with rig.serve("subject", url) as reader:
            port = reader.port
            warm_up(port, rig.seconds)
            peaks = []
            for body in (few, many):
                with sampling(lambda: resident_mb(reader), 0.005) as memory:
                    asyncio.run(_time_replay(port, body))
                peaks.append(max(memory))
            detail = f"peak MB: {peaks[0]:.1f}, then {peaks[1]:.1f}"
            yield Figure(
                "replay of 10x the events, added memory", peaks[1] - peaks[0], "MB", Target("<", FLAT_MB), detail
            )
            yield _time_ratio(rig, f"replay of 10x {count:,} events", _time_replay, port, few, many)
            yield _time_ratio(rig, f"replay of an event of 10x {size:,} bytes", _time_replay, port, small, large)
            yield _time_ratio(rig, f"sync call that echoes 10x {size:,} bytes", _time_echo, port, small, large)


def _text(length: int) -> str:
    """Random, or Postgres would compress it to nothing."""
    return secrets.token_urlsafe(length)[:length]


def _store(port: int, events: int, content: str) -> Body:
    body = invocation({"events": events, "content": content, "wait": False})
    asyncio.run(result(port, body))
    return body


def _time_ratio(
    rig: Rig, label: str, timed: Callable[[int, Body], Coroutine[Any, Any, float]], port: int, small: Body, large: Body
) -> Figure:
    pairs = [[asyncio.run(timed(port, body)) for body in (small, large)] for _ in range(3 * rig.runs)]
    short, long = (statistics.median(times) for times in zip(*pairs, strict=True))
    return Figure(label, long / short, "x", Target("<=", 12), f"ms: {1000 * short:,.1f}, then {1000 * long:,.1f}")


async def _time_replay(port: int, body: Body) -> float:
    seconds, reply = await _time_request(port, "GET", f"{API}/{body['id']}/events")
    deltas = [
        (event.data["index"], event.data["content"]) for event in parse(reply.split(b"\n\n")) if event.name == "delta"
    ]
    assert deltas == [(index, body["input"]["content"]) for index in range(body["input"]["events"])]
    return seconds


async def _time_echo(port: int, body: Body) -> float:
    input = {"echo": body["input"]["content"]}
    seconds, reply = await _time_request(port, "POST", API, json.dumps(invocation(input)).encode())
    assert json.loads(reply)["output"] == input
    return seconds


async def _time_request(port: int, method: str, path: str, body: bytes | None = None) -> tuple[float, bytes]:
    """Leaves parsing for later: the client's linear work would dilute a server's worse than linear."""
    async with Connection(port) as connection:
        started = time.perf_counter()
        status = await connection.send(method, path, body)
        chunks = [chunk async for chunk in connection.chunks()]
        seconds = time.perf_counter() - started
    assert status == 200, (status, chunks[:1])
    return seconds, b"".join(chunks)

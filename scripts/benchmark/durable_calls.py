"""Steps and children, beside DBOS's steps and child workflows."""

import asyncio
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from .figures import Figure, Target
from .load import rate, result, warm_up
from .rig import Rig
from .wire import API, Connection, invocation

_STEPS_EACH = 50


def steps(rig: Rig) -> Iterator[Figure]:
    with _contestants(rig) as ports:
        for clients, target in ((1, 5), (64, 30)):
            speed = partial(_step_rate, clients=clients, seconds=rig.seconds / 2)
            yield _against_dbos(rig, ports, f"steps-{clients}", "steps/s", speed, target)


def fan_out(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(1000)
    with _contestants(rig) as ports:
        yield _against_dbos(rig, ports, f"fan-out of {count:,}", "children/s", partial(_child_rate, count=count), 15)
        runs = [(_child_rate(ports[0], count), _child_rate(ports[0], 10 * count)) for _ in range(rig.runs)]
    few, many = (statistics.median(rates) for rates in zip(*runs, strict=True))
    detail = f"s: {count / few:.2f}, then {10 * count / many:.2f}"
    yield Figure(f"fan-out of 10x {count:,} children", 10 * few / many, "x", Target("<=", 12), detail)


@contextmanager
def _contestants(rig: Rig) -> Iterator[tuple[int, int]]:
    with (
        rig.database() as url,
        rig.database(migrated=False) as other,
        rig.serve("waiter", url) as ours,
        rig.serve("peer_dbos", other) as peer,
    ):
        rig.settle()
        for port in (ours.port, peer.port):
            warm_up(port, rig.seconds)
            _child_rate(port, 10)
        yield ours.port, peer.port


def _against_dbos(
    rig: Rig, ports: tuple[int, int], label: str, unit: str, speed: Callable[[int], float], target: float
) -> Figure:
    runs = [(speed(ports[0]), speed(ports[1])) for _ in range(rig.runs)]
    ratios = [ours / peer for ours, peer in runs]
    ours, peer = (statistics.median(speeds) for speeds in zip(*runs, strict=True))
    detail = f"{unit}: agentkit {ours:,.0f}, dbos {peer:,.0f}; runs {min(ratios):.1f}x to {max(ratios):.1f}x"
    return Figure(f"{label} against DBOS", statistics.median(ratios), "x", Target(">=", target), detail)


def _step_rate(port: int, clients: int, seconds: float) -> float:
    async def call(connection: Connection, _: str) -> int:
        status, reply = await connection.call("POST", API, invocation({"steps": _STEPS_EACH}))
        assert status == 200 and reply["output"]["sum"] == sum(range(_STEPS_EACH)), (status, reply)
        return _STEPS_EACH

    return asyncio.run(rate(port, clients, seconds, call))


def _child_rate(port: int, count: int) -> float:
    started = time.perf_counter()
    assert asyncio.run(result(port, invocation({"children": count})))["output"] == {"sum": sum(range(count))}
    return count / (time.perf_counter() - started)

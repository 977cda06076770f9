"""The six workloads, on AgentKit, on DBOS and on a bare INSERT."""

import asyncio
import statistics
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .figures import Figure, Target
from .load import call, rate, stream, warm_up
from .rig import Rig
from .wire import API, Connection, invocation


async def relay_ms(writer: int, reader: int, seconds: float) -> float:
    """Median milliseconds from emit on one replica to a client of another."""
    body = invocation({"events": max(1, int(seconds / 0.02)), "gap": 0.02}, background=True)
    async with Connection(writer) as first, Connection(reader) as second:
        await first.call("POST", API, body)
        events = second.events("GET", f"{API}/{body['id']}/events")
        delays: list[float] = [time.time() - event.data["at"] async for event in events if event.name == "delta"]
    assert len(delays) == body["input"]["events"], len(delays)
    return 1000 * statistics.median(delays)


@dataclass(frozen=True)
class Workload:
    unit: str
    run: Callable[[int, int, float], Coroutine[Any, Any, float]]
    target: float  # times better than DBOS
    has_floor: bool = False


WORKLOADS = {
    "sync-1": Workload("calls/s", lambda a, _, s: rate(a, 1, s, lambda c, _: call(c)), 2, True),
    "sync-64": Workload("calls/s", lambda a, _, s: rate(a, 64, s, lambda c, _: call(c)), 8, True),
    "sessions-64": Workload("turns/s", lambda a, _, s: rate(a, 64, s, call), 15),
    "one-session": Workload("turns/s", lambda a, _, s: rate(a, 8, s, lambda c, _: call(c, "one")), 15),
    "streams-64": Workload("events/s", lambda a, _, s: rate(a, 64, s, stream), 15),
    "relay": Workload("ms", relay_ms, 2),
}
APPS = {"agentkit": "agent", "dbos": "peer_dbos", "floor": "peer_floor"}


def run_once(rig: Rig, contestant: str, chosen: Sequence[str], route: Callable[[str], str] = str) -> dict[str, float]:
    """Each workload's figure on a new database, which the servers reach at `route(url)`."""
    chosen = [name for name in chosen if contestant != "floor" or WORKLOADS[name].has_floor]
    if not chosen:
        return {}
    app, figures = APPS[contestant], {}
    with rig.database(migrated=contestant == "agentkit") as url, rig.serve(app, route(url)) as first:
        rig.settle()
        warm_up(first.port, rig.seconds)
        for name in chosen:
            if name == "relay":
                with rig.serve(app, route(url), {"DBOS__VMID": "second"}) as second:
                    figures[name] = asyncio.run(WORKLOADS[name].run(first.port, second.port, rig.seconds))
            else:
                figures[name] = asyncio.run(WORKLOADS[name].run(first.port, first.port, rig.seconds))
    return figures


def compare(
    rig: Rig, chosen: Sequence[str], contestants: Sequence[str] = tuple(APPS), route: Callable[[str], str] = str
) -> Iterator[Figure]:
    """The median of the runs' ratios to DBOS, with each contestant's median beside it."""
    runs = [{each: run_once(rig, each, chosen, route) for each in contestants} for _ in range(rig.runs)]
    for name in chosen:
        workload = WORKLOADS[name]
        ratios = [run["agentkit"][name] / run["dbos"][name] for run in runs]
        if workload.unit == "ms":
            ratios = [1 / ratio for ratio in ratios]
        medians = ", ".join(
            f"{each} {statistics.median(run[each][name] for run in runs):,.1f}"
            for each in contestants
            if name in runs[0][each]
        )
        detail = f"{workload.unit}: {medians}; runs {min(ratios):.1f}x to {max(ratios):.1f}x"
        yield Figure(f"{name} against DBOS", statistics.median(ratios), "x", Target(">=", workload.target), detail)

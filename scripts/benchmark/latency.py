"""The six workloads on a database that is a network hop away."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tests.support.postgres import connect
from tests.support.servers import environment
from tests.support.waiting import wait_until

from .figures import Figure
from .rig import Rig
from .workloads import WORKLOADS, compare

DELAY = 0.002


def latency(rig: Rig) -> Iterator[Figure]:
    with delayed(rig) as route:
        url = rig.postgres.url()
        added = round_trip_ms(route(url)) - round_trip_ms(url)
        yield Figure("delay added to a round trip", added, "ms", detail=f"{1000 * DELAY:g} ms asked for")
        for figure in compare(replace(rig, seconds=rig.seconds / 2), list(WORKLOADS), ["agentkit", "dbos"], route):
            yield replace(figure, label=f"delayed {figure.label}", target=None)


@contextmanager
def delayed(rig: Rig, delay: float = DELAY) -> Iterator[Callable[[str], str]]:
    """Gives a function that turns a database's URL into one through the proxy."""
    with rig.process([f"{__package__}.delay_proxy", str(rig.postgres.port), str(delay)], environment()) as proxy:
        wait_until(lambda: _listens(proxy.port))
        yield lambda url: url.replace(f":{rig.postgres.port}/", f":{proxy.port}/")


def round_trip_ms(url: str) -> float:
    times = []
    with connect(url) as connection:
        for _ in range(100):
            started = time.perf_counter()
            connection.execute("select 1")
            times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

"""Looking at a server from outside while it works."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil
import psycopg

from tests.support.servers import Server


def scalar(db: psycopg.Connection[Any], query: str, *parameters: object) -> Any:
    row = db.execute(query, parameters).fetchone()
    assert row is not None, query
    return next(iter(row.values()))


def resident_mb(server: Server) -> float:
    return float(psutil.Process(server.pid).memory_info().rss / 1e6)


@contextmanager
def sampling(read: Callable[[], float], interval: float) -> Iterator[list[float]]:
    """Collects readings from the start of the block to its end."""
    samples, done = [read()], threading.Event()

    def collect() -> None:
        while not done.wait(interval):
            samples.append(read())

    with ThreadPoolExecutor(1) as thread:
        collecting = thread.submit(collect)
        try:
            yield samples
        finally:
            done.set()
        collecting.result()
    samples.append(read())

"""What large payloads cost a process in memory, and other callers in time."""

import json
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx

from tests.support.servers import Server

from .figures import Figure, Target
from .probes import resident_mb, sampling
from .rig import Rig
from .wire import API, invocation

MIB = 1024 * 1024
PEAK_MB = 700

Load = Callable[[Rig, Server], None]


def pressure(rig: Rig) -> Iterator[Figure]:
    loads: dict[str, Load] = {
        "50 bodies of 15 MiB at once": _many_bodies,
        "one body of 5,000,000 objects": _many_objects,
        "40 stalled readers of 8 MiB events": _stalled_readers,
        "repeats of 8 MB of numbers": _costly_repeats,
    }
    for label, load in loads.items():
        with rig.database() as url, rig.serve("subject", url) as server:
            with sampling(lambda: resident_mb(server), 0.005) as memory, sampling(_timer(server), 0.05) as waits:
                load(rig, server)
            detail = f"{len(waits)} small calls meanwhile, the slowest {max(waits):.2f} s"
            yield Figure(f"{label}, peak memory", max(memory), "MB", Target("<", PEAK_MB), detail)


def _timer(server: Server) -> Callable[[], float]:
    def time_small_call() -> float:
        started = time.perf_counter()
        assert server.http.post(API, json=invocation({"echo": 1}), timeout=120).json()["output"] == {"echo": 1}
        return time.perf_counter() - started

    return time_small_call


def _post(server: Server, input: bytes, **fields: object) -> httpx.Response:
    """`input` is JSON already, so that the client spends no time on it."""
    body = json.dumps({**invocation({}), **fields, "input": "INPUT"}).encode().replace(b'"INPUT"', input)
    return server.http.post(API, content=body, headers={"content-type": "application/json"}, timeout=300)


def _many_bodies(rig: Rig, server: Server) -> None:
    text = secrets.token_hex(rig.scaled(15 * MIB // 2)).encode()
    with ThreadPoolExecutor(50) as pool:
        assert all(pool.map(lambda _: text in _post(server, b'{"echo": "%s"}' % text).content, range(50)))


def _many_objects(rig: Rig, server: Server) -> None:
    count = rig.scaled(5_000_000)
    assert _post(server, b'{"echo": [%s{}]}' % (b"{}," * count)).content.count(b"{}") > count


def _stalled_readers(rig: Rig, server: Server) -> None:
    stored = _post(server, json.dumps({"events": 3, "content": secrets.token_hex(rig.scaled(4 * MIB))}).encode())
    with ExitStack() as stack:
        for _ in range(40):
            reader = stack.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", server.port))
            reader.sendall(f"GET {API}/{stored.json()['id']}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        time.sleep(3 * rig.seconds)


def _costly_repeats(rig: Rig, server: Server) -> None:
    for numbers in (b"0.12345," * rig.scaled(1_000_000), b"1e300," * rig.scaled(270_000)):
        first = _post(server, b'{"echo": 1, "numbers": [%s0]}' % numbers).json()
        assert _post(server, b'{"numbers": [%s0], "echo": 1}' % numbers, id=first["id"]).json() == first

"""Clients. Each checks its reply, so that a wrong answer is not a fast one."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .wire import API, Connection, invocation

Body = dict[str, Any]
Operation = Callable[[Connection, str], Awaitable[int]]


async def call(connection: Connection, session: str | None = None) -> int:
    mark = uuid.uuid4().hex
    status, reply = await connection.call("POST", API, invocation({"echo": mark}, session_id=session))
    assert status == 200 and reply["output"] == {"echo": mark}, (status, reply)
    return 1


async def stream(connection: Connection, _: str) -> int:
    events = connection.events("POST", API, invocation({"events": 20}, stream=True))
    assert [event.data["index"] async for event in events if event.name == "delta"] == list(range(20))
    return 20


async def rate(port: int, clients: int, seconds: float, operation: Operation) -> float:
    """Units of work per second from closed-loop clients, each with a session name of its own."""
    started = time.perf_counter()

    async def client() -> int:
        done, session = 0, uuid.uuid4().hex
        async with Connection(port) as connection:
            while not done or time.perf_counter() - started < seconds:
                done += await operation(connection, session)
        return done

    return sum(await asyncio.gather(*(client() for _ in range(clients)))) / (time.perf_counter() - started)


def warm_up(port: int, seconds: float) -> None:
    asyncio.run(rate(port, 8, min(seconds, 0.5), lambda connection, _: call(connection)))


async def submit(port: int, bodies: Iterable[Body]) -> None:
    """Starts invocations in the background, in no particular order."""
    remaining = iter(bodies)

    async def client() -> None:
        async with Connection(port) as connection:
            for body in remaining:
                status, reply = await connection.call("POST", API, {**body, "background": True})
                assert status == 202, (status, reply)

    await asyncio.gather(*(client() for _ in range(16)))


async def result(port: int, body: Body) -> Body:
    """Waits for an invocation, new or not, to complete."""
    async with Connection(port) as connection:
        status, reply = await connection.call("POST", API, body)
    assert status == 200 and reply["status"] == "completed", (status, reply)
    return dict(reply)


async def open_gate(port: int, name: str) -> None:
    """Lets the handlers that wait at this gate return."""
    async with Connection(port) as connection:
        assert await connection.call("POST", f"/gates/{name}") == (200, "open")

"""The HTTP API as tests call it."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx
from httpx_sse import EventSource

from tests.support.servers import Server
from tests.support.waiting import wait_until

API = "/api/invocations"
FINAL = ("completed", "failed", "cancelled")
QUICK_TAKEOVER = {"heartbeat_interval": 0.25, "stale_after": 2}


@dataclass(frozen=True)
class Event:
    id: int
    type: str
    data: Any


def new_id() -> str:
    return str(uuid.uuid4())


def script(*actions, **rest) -> dict:
    """Input for the test agent. Each action is a pair of a name and its argument."""
    plain = json.loads(json.dumps({"do": actions, **rest}, default=str))
    return dict(plain)


HANG = script(("hang", None))


def call(server: Server, input: Any = "hi", **fields) -> httpx.Response:
    body = json.dumps({"id": new_id(), "input": input, **fields})
    return server.http.post(API, content=body, headers={"content-type": "application/json"})


def submit(server: Server, input: Any = "hi", **fields) -> str:
    reply = call(server, input, background=True, **fields)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def get(server: Server, id: str, **params) -> dict:
    reply = server.http.get(f"{API}/{id}", params=params)
    assert reply.status_code == 200, reply.text
    return reply.json()


def wait_for(server: Server, id: str, *statuses: str, timeout: float = 30) -> dict:
    """Waits for one of these statuses; by default, for any final one."""

    def reached():
        invocation = get(server, id)
        return invocation if invocation["status"] in (statuses or FINAL) else None

    return wait_until(reached, timeout)


def parse(response: httpx.Response) -> Iterator[Event]:
    for frame in EventSource(response).iter_sse():
        if frame.data:
            yield Event(int(frame.id), frame.event, frame.json())


@contextmanager
def follow(server: Server, id: str, after: int = 0) -> Iterator[Iterator[Event]]:
    with server.http.stream("GET", f"{API}/{id}/events", params={"after": after}) as response:
        assert response.status_code == 200, response.read()
        yield parse(response)


@contextmanager
def stream(server: Server, input: Any = "hi", **fields) -> Iterator[Iterator[Event]]:
    with server.http.stream("POST", API, json={"id": new_id(), "input": input, "stream": True, **fields}) as response:
        assert response.status_code == 200, response.read()
        yield parse(response)


def events(server: Server, id: str, after: int = 0) -> list[Event]:
    with follow(server, id, after) as live:
        return list(live)

"""Handlers as text, for the test agent to run, and what tests ask of them."""

from textwrap import dedent

from tests.support.calls import API, events, get, script, submit, wait_for
from tests.support.waiting import wait_until


def code(body):
    """Input whose handler is `body`, an async function of `context`."""
    return script(("python", dedent(body).strip()))


def start(server, body, **fields):
    return submit(server, code(body), **fields)


def output(server, id):
    invocation = wait_for(server, id)
    assert invocation["status"] == "completed", (invocation, server.log())
    return invocation["output"]


def run(server, body, **fields):
    return output(server, start(server, body, **fields))


def suspended(server, id, attempt=1):
    """Waits until that attempt has ended in a wait, and returns the invocation."""

    def found():
        invocation = get(server, id)
        assert not invocation["finished_at"], (invocation, server.log())
        is_there = invocation["status"] == "queued" and invocation["attempt"] >= attempt
        return is_there and invocation["waiting_for"] and invocation

    return wait_until(found)


def signal(server, id, /, name, value=None, **fields):
    return server.http.post(f"{API}/{id}/signals", json={"name": name, "value": value, **fields})


def children(server, id):
    return server.http.get(API, params={"parent_id": id, "limit": 1000}).json()["invocations"]


def emitted(server, id):
    return [event.data for event in events(server, id) if not event.type.startswith("run.")]


def outcomes(server, id):
    return [attempt["outcome"] for attempt in get(server, id, include="attempts")["attempts"]]

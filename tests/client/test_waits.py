"""Signals, retries, steering and children, through both clients."""

import json
from dataclasses import fields
from datetime import datetime
from uuid import UUID

import pytest

from agentkit.client import Invocation, retries
from tests.api.test_values import nested
from tests.client.gateway import Answer, Cut
from tests.client.test_calls import error_from
from tests.support.calls import HANG, new_id, script, wait_for
from tests.support.shared import MAX_PAYLOAD_BYTES
from tests.support.waiting import wait_until
from tests.waiting.scripts import code, suspended

TAKES_TWO = code("return [await context.wait_for('go'), await context.wait_for('go')]")


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.01)


def fails_once(mark):
    return code(f"""
        first = await context.step("first", lambda: context.invocation_id)
        note({str(mark)!r}, "ran")
        assert first != context.invocation_id
        return first
    """)


def test_a_waiting_invocation_is_described_listed_and_signalled(client, server):
    tags = {"run": new_id()}
    spawns = """
        child = await context.spawn("a", "hi", metadata=context.metadata)
        await child.result()
        return [await context.wait_for("go"), await context.wait_for("go")]
    """
    id = client.submit(code(spawns), metadata=tags).id
    wait_until(lambda: suspended(server, id)["waiting_for"][0]["kind"] == "signal")

    [child] = client.list(parent_id=UUID(id))
    [parent] = client.list(metadata=tags, waiting=True)
    assert list(client.list(metadata=tags, waiting=False)) == [child]
    assert (child.parent_id, child.waiting_for, parent.id, parent.parent_id) == (id, [], id, None)
    assert parent.waiting_for == [{"kind": "signal", "name": "go", "until": None}]

    assert UUID(client.signal(id, "go")) != UUID(client.signal(UUID(id), "go", {"at": datetime(2030, 1, 2)}))
    assert client.wait(id).output == [None, {"at": "2030-01-02T00:00:00"}]


def test_a_signal_whose_reply_is_lost_is_stored_once(connect, gateway):
    client = connect(gateway.url)
    id = client.submit(TAKES_TWO).id
    gateway.faults += [Cut(), Answer(503), Cut()]

    sent = client.signal(id, "go", 1)

    assert gateway.posted_ids[1:] == [sent] * 4
    client.signal(id, "go", 2)
    assert client.wait(id).output == [1, 2]


def test_a_signal_that_was_given_up_on_can_be_sent_again_without_doubling(connect, gateway):
    client = connect(gateway.url, retry_for=0)
    id = client.submit(TAKES_TWO).id
    gateway.faults.append(Cut())

    error = error_from(client.signal, id, "go", 1)

    signal_id = gateway.posted_ids[-1]
    assert (error.invocation_id, f"signal_id {signal_id}" in error.message) == (id, True)
    assert client.signal(id, "go", 1, signal_id=signal_id) == signal_id
    assert error_from(client.signal, id, "go", 2, signal_id=signal_id).code == "ID_CONFLICT"
    client.signal(id, "go", 2)
    assert client.wait(id).output == [1, 2]


def test_a_refused_signal_raises_with_its_cause(connect, gateway, client):
    id = client.submit(HANG).id
    assert error_from(client.signal, client.invoke("hi").id, "go").code == "ALREADY_FINISHED"
    assert error_from(client.signal, new_id(), "go").code == "NOT_FOUND"
    assert error_from(client.signal, id, "go", "x" * MAX_PAYLOAD_BYTES).code == "PAYLOAD_TOO_LARGE"
    assert "name" in error_from(client.signal, id, "").message
    assert "NaN" in error_from(client.signal, id, "go", float("nan")).message
    assert "signal_id must be a UUID" in error_from(client.signal, id, "go", signal_id="1").message
    assert "parent_id must be a UUID" in error_from(lambda: list(client.list(parent_id="1"))).message
    assert client.signal(id, "go", nested(200))
    gateway.faults.append(Answer(200))
    assert error_from(connect(gateway.url).signal, id, "go").code == "BAD_REPLY"
    client.cancel(id)


@pytest.mark.parametrize("background", [False, True])
def test_a_retry_whose_reply_is_lost_runs_once_from_the_old_steps(connect, gateway, tmp_path, background):
    client = connect(gateway.url)
    old = error_from(client.invoke, fails_once(tmp_path / "runs")).invocation_id
    gateway.faults += [Answer(503), Cut()] if background else [Cut()]

    new = client.retry(old, background=background, timeout=30, priority=1)

    done = client.wait(new.id) if background else new
    assert (done.status, done.output, done.retry_of) == ("completed", old, old)
    assert set(gateway.posted_ids[1:]) == {new.id}
    assert client.retry(old, new_id=new.id) == done
    assert (tmp_path / "runs").read_text() == "ran\n" * 2


def test_a_retry_raises_its_own_failure_or_its_refusal(client):
    old = error_from(client.invoke, script(("refuse", ["NO_CREDIT", "Pay.", 402]))).invocation_id
    again = error_from(client.retry, old)
    assert (again.status, again.invocation.retry_of, again.invocation.id) == (402, old, again.invocation_id)
    assert error_from(client.retry, client.invoke("hi").id).code == "NOT_RETRYABLE"
    assert error_from(client.retry, new_id()).code == "NOT_FOUND"
    with pytest.raises(TypeError, match="'session_id'"):
        client.retry(old, session_id="another")


def test_a_call_can_steer_the_running_one(client, server, gate):
    session = new_id()
    running = client.submit(code(f"await gate({str(gate)!r}); return await context.steering()"), session_id=session).id
    wait_for(server, running, "active")
    steering = client.submit("shorter", session_id=session, on_busy="steer").id
    gate.touch()
    assert (client.wait(running).output, client.wait(steering).output) == (["shorter"], {"steered_into": running})


def test_an_invocation_of_the_first_release_is_read_and_its_fields_keep_their_places(connect, gateway):
    released = ["id", "status", "session_id", "attempt", "metadata", "created_at", "started_at", "finished_at"]
    released += ["output", "error", "input", "attempts"]
    assert [field.name for field in fields(Invocation)][: len(released)] == released

    document = {**dict.fromkeys(released), "id": new_id(), "status": "queued", "attempt": 0, "metadata": {}}
    gateway.faults.append(Answer(200, body=json.dumps(document).encode()))
    found = connect(gateway.url).get(document["id"])
    assert (found.id, found.parent_id, found.retry_of, found.waiting_for) == (document["id"], None, None, [])

"""Calls and streams stay whole through gateways, cut connections and dying servers."""

import signal
import time
from email.utils import formatdate

import httpx
import pytest

from agentkit.client import replies, requests, retries
from tests.client.gateway import Answer, Cut
from tests.client.test_calls import error_from
from tests.support.calls import QUICK_TAKEOVER, events, new_id, script, wait_for
from tests.support.ports import free_port
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.01)


def assert_whole(seen, server, id):
    assert [(event.id, event.type, event.data) for event in seen] == [
        (event.id, event.type, event.data) for event in events(server, id)
    ]
    assert seen[-1].type == "run.completed"


@pytest.mark.parametrize("method", ["invoke", "stream", "submit"])
def test_passing_failures_are_retried_with_the_same_id(connect, gateway, server, tmp_path, method):
    gateway.faults += [Answer(429), Cut(), Answer(502), Answer(503), Answer(504)]
    result = getattr(connect(gateway.url), method)(script(("note", tmp_path / "runs")))
    id = gateway.posted_ids[0] if method != "stream" else result.invocation_id
    if method == "stream":
        assert_whole(list(result), server, id)
    wait_for(server, id, "completed")
    assert not gateway.faults
    assert len(gateway.posted_ids) >= 3
    assert set(gateway.posted_ids) == {id}
    assert (tmp_path / "runs").read_text() == f"{id} 1\n"


def test_a_conflict_is_still_raised_when_its_first_reply_is_lost(connect, gateway):
    client = connect(gateway.url)
    id = client.invoke("first").id
    gateway.faults.append(Cut())
    assert error_from(client.invoke, "second", id=id).code == "ID_CONFLICT"


def test_a_final_failure_is_never_retried(connect, gateway):
    client = connect(gateway.url)
    assert error_from(client.invoke, script(("refuse", ["DOWN", "Try later.", 503]))).code == "DOWN"
    gateway.faults += [Answer(503, {"X-Should-Retry": "false"}), Answer(500)]
    assert [error_from(client.invoke, "hi").status for _ in range(2)] == [503, 500]
    assert gateway.requests == 3


def test_retry_after_sets_the_pause():
    def pause(value):
        setback = replies.setback_of(httpx.Response(429, headers={"Retry-After": value}))
        return retries.Retries(retries.Peer(httpx.URL(), 1000), None).pause_after(setback)

    assert 7 <= pause("7") < 8
    assert 400 < pause(formatdate(time.time() + 500, usegmt=True)) < 501
    assert all(0 < pause(value) < 1 for value in ("soon", "", "-5", "nan"))


@pytest.mark.parametrize(
    ("retry_for", "faults"),
    [(0.2, [Cut(), *[Answer(502)] * 1000]), (0, [Cut()]), (60, [Cut(), Answer(503, {"Retry-After": "3600"})])],
)
def test_giving_up_tells_the_id_that_resumes_the_call(connect, gateway, tmp_path, retry_for, faults):
    client, work = connect(gateway.url, retry_for=retry_for), script(("note", tmp_path / "runs"))
    gateway.faults += faults
    error = error_from(client.invoke, work)
    assert error.invocation_id == gateway.posted_ids[0]
    assert error.invocation_id in error.message
    assert gateway.requests < 20
    gateway.faults.clear()
    assert client.invoke(work, id=error.invocation_id).status == "completed"
    assert (tmp_path / "runs").read_text() == f"{error.invocation_id} 1\n"


def test_a_stream_that_gave_up_can_be_looped_over_again(connect, gateway):
    stream, seen = connect(gateway.url, retry_for=0.1).stream(script(("count", 2))), []
    gateway.faults += [Cut(b"0}\n\n"), *[Answer(502)] * 1000]
    assert error_from(seen.extend, stream).invocation_id == stream.invocation_id
    gateway.faults.clear()
    assert [[event.id for event in part] for part in (seen, stream)] == [[1, 2], [3, 4]]


def test_a_stream_cut_anywhere_in_a_frame_has_no_gap_or_repeat(connect, gateway, server):
    gateway.faults += map(Cut, [b"id: 2", b"event: cou", b"0}\n", "é".encode()[:1], b"\n\n", b'"output": '])
    stream = connect(gateway.url).stream(script(("count", 2), ("emit", {"text": "é"})))
    assert_whole(list(stream), server, stream.invocation_id)
    assert (len(gateway.posted_ids), gateway.requests) == (1, 7)


def test_a_keep_alive_is_no_event(connect, gateway):
    body = b"id: 1\nevent: a\ndata: {}\n\n: keep-alive\n\nid: 2\nevent: run.cancelled\ndata: {}\n\n"
    gateway.faults.append(Answer(200, {"Content-Type": "text/event-stream"}, body))
    assert [event.id for event in connect(gateway.url).events(new_id())] == [1, 2]


def test_a_reply_from_another_program_is_named_as_such(connect, gateway):
    client = connect(gateway.url)
    for call in (lambda: client.invoke("hi"), lambda: list(client.stream("hi")), lambda: list(client.list())):
        gateway.faults += [Answer(200), Answer(200, body=b"[]"), Answer(404), Answer(302, {"Location": "/login?a=b"})]
        errors = [error_from(call) for _ in range(4)]
        assert {error.code for error in errors} == {"BAD_REPLY"}
        assert "'/login'" in errors[-1].message


def test_a_wrong_address_fails_without_spending_the_budget(connect, monkeypatch):
    monkeypatch.setattr(retries, "_SECONDS_FOR_FIRST_CONTACT", 0.1)
    address = f"127.0.0.1:{free_port()}"
    client = connect(f"http://me:secret@{address}", retry_for=float("inf"))
    for error in (error_from(client.invoke, "hi"), error_from(list, client.stream("hi"))):
        assert error.code == "UNREACHABLE"
        assert error.message.startswith(f"Cannot connect to http://{address}: ")


def test_the_timeout_of_wait_holds_through_an_outage(connect, gateway):
    gateway.faults += [Answer(503, {"Retry-After": "1000"})] * 2
    assert error_from(connect(gateway.url, retry_for=float("inf")).wait, new_id(), timeout=0.1).code == "WAIT_TIMEOUT"


@pytest.mark.slow
def test_long_calls_outlast_a_proxy_that_keeps_cutting_them(through_proxy, proxy, server, gate, in_thread):
    client, work = through_proxy(retry_for=0.3), script(("gate", gate), output="done")
    id = client.submit(work).id
    calls = [in_thread(client.invoke, work, id=id), in_thread(client.wait, id), in_thread(list, client.events(id))]
    for _ in range(4):
        time.sleep(0.5)  # the proxy's limit on a connection, which is longer than the whole budget
        wait_until(lambda: server.http.get("/inside").json()["subscriptions"] >= len(calls))
        proxy.cut_all()
    gate.touch()
    assert [call.result(30).output for call in calls[:2]] == ["done", "done"]
    assert_whole(calls[2].result(30), server, id)


def test_a_connection_that_goes_silent_is_replaced(through_proxy, proxy, server, gate, in_thread, monkeypatch):
    monkeypatch.setattr(requests, "SILENCE_SECONDS", 0.5)
    client, work = through_proxy(), script(("gate", gate), ("count", 2))
    stream = client.stream(work)
    live = iter(stream)
    first = next(live)
    invoking = in_thread(client.invoke, work, id=stream.invocation_id)
    wait_until(lambda: proxy.silence("client") >= 2)
    gate.touch()
    assert_whole([first, *live], server, stream.invocation_id)
    assert invoking.result(30).status == "completed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("connect", "ending"),
    [("Client", "SIGKILL"), ("AsyncClient", "SIGKILL"), ("Client", "SIGTERM")],
    indirect=["connect"],
)
def test_a_stream_stays_whole_while_another_server_takes_over_the_address(
    connect, serve, gate, in_thread, ending, monkeypatch
):
    monkeypatch.setattr(retries, "_LONGEST_PAUSE", 0.2)
    first = serve(**QUICK_TAKEOVER, drain_timeout=0.1)
    client, work = connect(first.url), script(("tick_until", gate), output="done")
    stream, seen = client.stream(work), []
    for event in stream:
        seen.append(event)
        if event.id == 1:
            invoking = in_thread(client.invoke, work, id=stream.invocation_id)
        elif event.id == 5:
            first.signal(signal.Signals[ending])
            first.wait()
            second = serve(port=first.port, wait=False, **QUICK_TAKEOVER)
        elif event.data == {"type": "tick", "attempt": 2}:
            gate.touch()
    assert_whole(seen, second, stream.invocation_id)
    assert [event.data["attempt"] for event in seen if event.type == "run.started"] == [1, 2]
    assert invoking.result(30).output == "done"

"""What each method does when the network is well."""

import asyncio
import gc
import pickle
import subprocess
import sys
from datetime import datetime, timezone
from uuid import UUID, uuid4

import httpx
import pytest
from pydantic import BaseModel

from agentkit import AgentError, AsyncClient, Client
from agentkit.client import Event, calls
from tests.api.test_values import VALUES, nested
from tests.support.calls import HANG, new_id, script, wait_for
from tests.support.shared import MAX_PAYLOAD_BYTES, python


def error_from(function, *args, **kwargs):
    with pytest.raises(AgentError) as raised:
        function(*args, **kwargs)
    return raised.value


def test_invoke_returns_the_completed_invocation(client):
    id = uuid4()
    done = client.invoke("hi", id=id, session_id="s", priority=3, timeout=30, metadata={"k": "v"})
    assert (done.id, done.status, done.output, done.error) == (str(id), "completed", {"echo": "hi"}, None)
    assert (done.session_id, done.attempt, done.metadata) == ("s", 1, {"k": "v"})
    assert done.created_at <= done.finished_at <= datetime.now(timezone.utc)
    assert client.get(f" {str(id).upper()}\n") == client.wait(id, timeout=30) == client.cancel(id) == done
    detailed = client.get(id, include=["input", "attempts"])
    assert (detailed.input, [attempt["outcome"] for attempt in detailed.attempts]) == ("hi", ["completed"])


def test_a_stream_ends_with_its_final_event_and_can_be_replayed_from_anywhere(client):
    stream = client.stream(script(("emit", {"type": "note"}), output=7))
    id, events = stream.invocation_id, list(stream)
    assert events == [
        Event(1, "run.started", {"type": "run.started", "attempt": 1}),
        Event(2, "note", {"type": "note"}),
        Event(3, "run.completed", {"type": "run.completed", "output": 7}),
    ]
    assert [list(client.events(id, after)) for after in range(5)] == [events[after:] for after in range(5)]


def test_a_second_loop_goes_on_where_the_first_stopped(client, gate):
    stream = client.stream(script(("count", 2), ("gate", gate)))
    assert next(iter(stream)).id == 1
    gate.touch()
    assert [event.id for event in stream] == [2, 3, 4]
    assert list(stream) == []


def test_submit_returns_before_the_end_and_wait_after_it(client, gate, in_thread):
    job = client.submit(script(("gate", gate), output="done"))
    assert job.status in ("queued", "active")
    waiting = in_thread(client.wait, job.id)
    for timeout in (0, 0.3):
        error = error_from(client.wait, job.id, timeout=timeout)
        assert (error.code, error.invocation_id, error.invocation) == ("WAIT_TIMEOUT", job.id, None)
    gate.touch()
    assert waiting.result(30).output == "done"


def test_a_cancel_ends_every_kind_of_waiting(client, server, in_thread):
    id = client.submit(HANG).id
    wait_for(server, id, "active")
    waiting = [in_thread(client.invoke, HANG, id=id), in_thread(client.wait, id)]
    assert client.cancel(id).status == "cancelled"
    for error in (call.exception(30) for call in waiting):
        assert (error.code, error.status, error.invocation.status) == ("CANCELLED", 409, "cancelled")
    assert [event.type for event in client.events(id)] == ["run.started", "run.cancelled"]


@pytest.mark.parametrize(
    ("input", "options", "code", "status", "status_in_wait"),
    [
        (script(("fail", "oops")), {}, "HANDLER_ERROR", 500, 500),
        (script(("refuse", ["NO_CREDIT", "Pay \ud800.", 429])), {}, "NO_CREDIT", 429, 500),
        (HANG, {"timeout": 0.05}, "TIMEOUT", 504, 504),
    ],
)
def test_a_failure_raises_with_its_invocation(client, input, options, code, status, status_in_wait):
    error = error_from(client.invoke, input, **options)
    id = error.invocation_id
    assert (error.code, error.status, error.invocation) == (code, status, client.get(id))
    again = error_from(client.wait, id)
    assert (again.code, again.message, again.status) == (code, error.message, status_in_wait)
    assert list(client.events(id))[-1].data["error"] == error.invocation.error
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_a_refusal_raises_with_the_servers_code_and_message(client):
    session = new_id()
    id = client.submit(HANG, session_id=session).id
    assert error_from(client.invoke, "other", id=id).code == "ID_CONFLICT"
    assert error_from(list, client.stream("hi", session_id=session, on_busy="reject")).code == "SESSION_BUSY"
    assert error_from(client.invoke, "x" * 10 * MAX_PAYLOAD_BYTES).code == "PAYLOAD_TOO_LARGE"
    assert "priority" in error_from(client.submit, "hi", priority="high").message
    for method in (client.get, client.wait, client.cancel, lambda id: list(client.events(id))):
        assert error_from(method, new_id()).status == 404
    assert client.invoke("hi", session_id=session, on_busy="interrupt").status == "completed"


def test_a_handlers_own_failed_call_is_not_shown_to_its_clients(client, server):
    work = python(
        "from agentkit import AsyncClient",
        f"async with AsyncClient({server.url!r}) as other:",
        f"    await other.get({new_id()!r})",
    )
    error = error_from(client.invoke, work)
    assert (error.code, error.status) == ("HANDLER_ERROR", 500)
    assert "CallError: NOT_FOUND" in server.log()


def test_what_cannot_be_sent_is_refused_with_the_cause(client):
    assert "NaN" in error_from(client.invoke, [float("nan")]).message
    assert "200 levels" in error_from(client.submit, nested(201)).message
    assert "UUID" in error_from(client.cancel, "../../healthz").message
    with pytest.raises(TypeError, match="'background'"):
        client.invoke("hi", background=True)


def test_values_come_back_equal(client):
    value = {**VALUES, "line ends": "a\x85b\u2028c\u2029d\re\n\nf\x0b\x0c\x1c", "deep": nested(190)}
    session = new_id()
    stream = client.stream(script(("emit", value), output=value), session_id=session)
    _, emitted, final = stream
    (listed,) = client.list(session_id=session, include=["input", "output"])
    copies = [emitted.data, final.data["output"], listed.input["output"], listed.output]
    copies += [client.wait(stream.invocation_id).output, client.invoke(value).output["echo"]]
    assert {repr(copy) for copy in copies} == {repr(value)}
    assert client.submit(nested(200)).id


def test_an_input_may_be_a_model_or_none(client):
    class Order(BaseModel):
        id: UUID
        at: datetime

    order = Order(id=uuid4(), at=datetime(2030, 1, 2))
    assert client.invoke([order]).output == {"echo": [{"id": str(order.id), "at": "2030-01-02T00:00:00"}]}
    assert client.invoke(None).output == {"echo": None}


def test_list_pages_through_the_matches_newest_first(client, monkeypatch):
    monkeypatch.setattr(calls, "_PAGE_SIZE", 2)
    tags = {"run": new_id(), "a:b": "c:d &é"}
    ids = [client.invoke(number, metadata=tags).id for number in range(5)][::-1]
    client.invoke("another", metadata={"run": tags["run"]})
    assert [found.id for found in client.list(metadata=tags)] == ids
    for limit in (0, 2, 3, 9):
        assert [found.id for found in client.list(metadata=tags, status="completed", limit=limit)] == ids[:limit]
    assert list(client.list(metadata=tags, status="failed")) == []
    assert "status" in error_from(list, client.list(status="done")).message


def test_credentials_go_as_a_token_an_auth_or_headers(serve):
    class Bearer(httpx.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = "Bearer open-sesame-open-sesame"
            yield request

    async def invoke(**options):
        async with AsyncClient(url, **options) as client:
            return await client.invoke("hi")

    url = serve(api_token="open-sesame-open-sesame").url
    headers = {"Authorization": "Bearer open-sesame-open-sesame"}
    for options in ({"token": "open-sesame-open-sesame\n"}, {"auth": Bearer()}, {"headers": headers}):
        with Client(url, **options) as client:
            assert list(client.stream("hi"))[-1].type == "run.completed"
        assert asyncio.run(invoke(**options)).status == "completed"
    assert error_from(asyncio.run, invoke(token="wrong")).code == "UNAUTHENTICATED"


@pytest.mark.parametrize("ending", ["/", " \n", "/api/invocations"])
def test_a_url_may_be_pasted(server, ending):
    with Client(server.url + ending) as client:
        assert client.invoke("hi").status == "completed"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"url": url}, "http://") for url in ("127.0.0.1:8000", "", "http://127.0.0.1:x", "http://127.0.0.1:99999")),
        ({"token": "secret\nsecret"}, "header"),
        ({"token": "secret", "auth": ("a", "b")}, "not both"),
        ({"retry_for": -1}, "retry_for"),
    ],
)
def test_a_bad_argument_is_named_and_a_token_never_quoted(connect, options, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        connect(**{"url": "http://127.0.0.1:8000", **options})
    assert "secret" not in str(raised.value)


def test_many_waiting_tasks_hold_up_no_other_call(server, gate):
    async def main():
        async with AsyncClient(server.url) as client:
            streams = [aiter(client.stream(script(("gate", gate)))) for _ in range(110)]  # httpx's usual cap is 100
            await asyncio.gather(*map(anext, streams))
            assert (await client.invoke("hi")).status == "completed"
            gate.touch()
            return {event.type for stream in streams async for event in stream}

    assert asyncio.run(main()) == {"run.completed"}


def test_leaving_an_async_loop_early_is_quiet_and_cancels_nothing(server, gate, caplog):
    async def main():
        async with AsyncClient(server.url) as client:
            stream = client.stream(script(("gate", gate)))
            async for _ in stream:
                break
        return stream.invocation_id

    id = asyncio.run(main())
    gc.collect()
    gate.touch()
    assert wait_for(server, id)["status"] == "completed"
    assert not [record for record in caplog.records if record.name == "asyncio"]


@pytest.mark.slow
def test_a_server_does_not_import_the_clients():
    code = "import sys; from agentkit import AgentKitClient, DurableAgentServer, start_trace; print(*sys.modules)"
    assert not {"httpx", "agentkit.client"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )

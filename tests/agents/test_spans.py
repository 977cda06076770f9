"""A request's trace goes on in each attempt, step and child."""

import json
import signal as signals

import pytest

from tests.support.calls import API, QUICK_TAKEOVER, call, get, new_id, script, wait_for
from tests.support.waiting import wait_until
from tests.waiting.scripts import code, signal, suspended

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def traced(serve, tmp_path):
    def start(delay_ms=10):
        env = {"OTEL_BSP_SCHEDULE_DELAY": str(delay_ms)}
        return serve("tests.agents.traced:app", cwd=tmp_path, env=env, **QUICK_TAKEOVER)

    return start


def spans(folder):
    return [json.loads(line) for line in (folder / "spans").read_text().splitlines()]


def named(folder, name):
    return [span for span in spans(folder) if span["name"] == name]


def start(server, input, traceparent=f"00-{TRACE}-{CALLER}-01"):
    body = {"id": new_id(), "input": input, "background": True}
    assert server.http.post(API, json=body, headers={"traceparent": traceparent}).status_code == 202
    return body["id"]


@pytest.mark.slow
def test_a_trace_goes_on_across_a_crash_and_a_wake_and_into_a_child(serve, traced, tmp_path):
    front, first = serve("tests.agents.apps:app", concurrency=0, **QUICK_TAKEOVER), traced()
    body = """
        await context.step("before", lambda: 1)
        if context.attempt == 1:
            await asyncio.Event().wait()
        await context.wait_for("go")
        await context.step("after", lambda: 2)
        await (await context.spawn("child", agent="reader")).result()
    """
    id = start(front, code(body))
    wait_until(lambda: named(tmp_path, "step before") and get(front, id)["attempt"] == 1)
    first.kill()
    traced()
    suspended(front, id)
    signal(front, id, "go", None)
    last = wait_for(front, id)["attempt"]
    wait_until(lambda: len(named(tmp_path, "attempt agent")) == last - 1 and named(tmp_path, "attempt reader"))

    assert {span["context"]["trace_id"] for span in spans(tmp_path)} == {f"0x{TRACE}"}
    recovered, woken, *_ = attempts = named(tmp_path, "attempt agent")
    assert {(span["parent_id"], span["status"]["status_code"]) for span in attempts} == {(f"0x{CALLER}", "UNSET")}
    assert (recovered["attributes"]["agentkit.invocation_id"], woken["attributes"]["agentkit.attempt"]) == (id, 3)
    for name in ("step after", "attempt reader"):
        assert [span["parent_id"] for span in named(tmp_path, name)] == [woken["context"]["span_id"]]


def test_without_a_valid_traceparent_all_attempts_share_a_new_trace_which_is_sent_at_shutdown(traced, tmp_path):
    server = traced(delay_ms=3_600_000)
    body = {"id": new_id(), "input": script(("fail", "once"), again=[]), "agent": "stubborn"}
    server.http.post(API, json=body, headers={"traceparent": f"00-{'0' * 32}-{CALLER}-01"})
    server.signal(signals.SIGTERM)
    server.wait()

    accepted, failed, retried = spans(tmp_path)
    assert failed["parent_id"] == retried["parent_id"] == accepted["context"]["span_id"]
    assert failed["status"] == {"status_code": "ERROR", "description": "once"}


def test_without_an_sdk_opentelemetry_is_not_even_imported(serve):
    body = "import sys\nawait context.step('a', lambda: 1)\nreturn ['opentelemetry.trace' in sys.modules]"

    assert call(serve(), code(body)).json()["output"] == [False]

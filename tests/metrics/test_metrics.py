"""What /metrics says of real work."""

import re
import signal
from contextlib import closing

import pytest
from litestar.testing import TestClient

from agentkit import DurableAgentServer
from tests.metrics.scraping import finished, scrape
from tests.support.agent import run
from tests.support.calls import API, HANG, QUICK_TAKEOVER, call, get, new_id, script, submit, wait_for
from tests.support.proxy import Proxy
from tests.support.servers import ROOT
from tests.support.shared import python
from tests.waiting import scripts


def application(database_url, **settings):
    app = DurableAgentServer(database_url=database_url, **settings)
    app.invoke(run)
    return app


def test_a_call_shows_in_its_own_application_only(database_url):
    with TestClient(application(database_url)) as busy, TestClient(application(database_url, concurrency=0)) as idle:
        input = python("await context.step('nap', asyncio.sleep, 0.03)", "await context.emit({})")
        busy.post(API, json={"id": new_id(), "input": input}).raise_for_status()
        samples = scrape(busy)
        assert (finished(busy), finished(idle)) == ([1, 0, 0], [0, 0, 0])
    for kind in ("accept", "append", "step", "finish"):
        assert samples[f"commit_batch_size_bucket {kind} 1.0"] == samples[f"commit_duration_seconds_count {kind}"] == 1
    assert [samples[f"attempt_duration_seconds_bucket {bound}"] for bound in ("0.025", "3600.0", "+Inf")] == [0, 1, 1]
    assert samples["attempt_duration_seconds_sum"] > 0.025
    assert [samples[name] for name in ("queue_wait_seconds_count", "active_attempts", "slots")] == [1, 0, 1000]


def test_the_route_follows_the_caller_rules_and_the_manual_lists_its_metrics(database_url):
    with TestClient(application(database_url, api_token="sesame")) as client:
        assert client.get("/metrics").status_code == 401
        reply = client.get("/metrics", headers={"authorization": "Bearer sesame"})
    assert reply.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
    served = set(re.findall(r"^# TYPE (\w+)", reply.text, re.MULTILINE))
    manual = (ROOT / "docs" / "operations.md").read_text()
    assert set(re.findall(r"^\| `(agentkit_\w+)\S*` \| (?:counter|gauge|histogram)", manual, re.MULTILINE)) == served
    assert set(re.findall(r"agentkit_\w+", manual.split("```yaml")[1].split("```")[0])) <= {
        *served,
        *(f"{name}_{part}" for name in served for part in ("bucket", "sum", "count")),
    }


def test_each_outcome_is_counted_once_across_replicas_whoever_decides_it(serve, db, wait_until):
    one, other = serve.several(2)
    call(one)
    call(other, script(("fail", "no")))
    call(one, HANG, timeout=0.05)

    running, behind, further, last = (submit(one, HANG, session_id="s") for _ in range(4))
    for server in (one, other):
        server.http.post(f"{API}/{behind}/cancel").raise_for_status()
    db.execute("select cancel(%s)", [further])
    wait_for(one, further)
    call(other, session_id="s", on_busy="interrupt")
    assert [get(one, id)["status"] for id in (running, last)] == ["cancelled", "cancelled"]

    wait_until(lambda: finished(one.http, other.http) == [2, 2, 4])


def test_an_interrupted_invocation_is_counted_by_the_worker_that_fails_it(serve, wait_until):
    doomed = serve(drain_timeout=0)
    id = submit(doomed, HANG)
    doomed.signal(signal.SIGTERM)
    doomed.wait()
    one, other = serve.several(2, app="tests.support.agent:unrecoverable")
    assert wait_for(one, id)["error"]["code"] == "INTERRUPTED"
    wait_until(lambda: finished(one.http, other.http) == [0, 1, 0])


@pytest.mark.slow
def test_the_queue_is_read_from_the_database_and_takeovers_are_counted(serve, db, wait_until):
    front, leaving = serve(concurrency=0), serve(concurrency=1, drain_timeout=0, **QUICK_TAKEOVER)

    def backlog():
        samples = scrape(front.http)
        return samples["queued_invocations"], samples["oldest_wait_seconds"] // 3600

    assert scrape(front.http)["oldest_wait_seconds"] == 0
    first = submit(leaving, HANG, session_id="s")
    blocked, ready = submit(front, session_id="s"), submit(front)
    for id, hours in ((first, 9), (blocked, 2), (ready, 1)):
        db.execute("update _invocations set created_at = now() - %s * interval '1 hour' where id = %s", [hours, id])
    assert backlog() == (2, 2)
    assert scrape(leaving.http)["active_attempts"] == 1

    leaving.signal(signal.SIGTERM)
    leaving.wait()
    assert backlog() == (3, 2)
    db.execute("update _attempts set finished_at = now() - interval '5 hours'")
    assert backlog() == (3, 5)

    heir = serve()
    wait_until(lambda: backlog() == (1, 2))
    samples = wait_until(lambda: (samples := scrape(heir.http))["takeovers_total drain"] and samples)
    assert (samples["takeovers_total drain"], samples["takeovers_total crash"]) == (1, 0)


def test_waits_signals_children_steering_and_retries_are_each_counted_once(serve, db, wait_until):
    server, signal_id = serve("tests.waiting.retrying_agent:app"), new_id()
    body = """
        for name in "ab":
            await context.spawn(name, detach=True)
        await context.wait_for("go")
        taken = await context.steering()
        if not context.is_recovery:
            raise ConnectionError
        return taken
    """
    id = scripts.start(server, body, session_id="s")
    scripts.suspended(server, id)
    wait_until(lambda: finished(server.http) == [2, 0, 0])
    samples = wait_until(lambda: (samples := scrape(server.http))["active_attempts"] == 0 and samples)
    assert [samples[name] for name in ("waiting_invocations", "queued_invocations")] == [1, 0]

    for input in "xyz":
        submit(server, input, session_id="s", on_busy="steer")
    db.execute("select signal(%s, 'from sql')", [id])
    for _ in range(2):
        scripts.signal(server, id, "go", id=signal_id).raise_for_status()
    assert scripts.output(server, id) == ["x", "y", "z"]

    wait_until(lambda: finished(server.http) == [6, 0, 0])
    samples = scrape(server.http)
    expected = {"suspensions": 1, "retries": 1, "signals": 1, "children": 2, "steered": 3}
    assert {name: samples[f"{name}_total"] for name in expected} == expected
    assert [samples[name] for name in ("waiting_invocations", "takeovers_total crash")] == [0, 0]
    assert samples["commit_batch_size_sum signal"] == samples["commit_duration_seconds_count signal"] == 2
    assert samples["commit_batch_size_count journal"] == samples["commit_duration_seconds_count journal"] > 0


@pytest.mark.slow
def test_a_blocked_loop_shows_and_so_does_a_database_that_is_silent_or_gone(serve, database_url, wait_until):
    with closing(Proxy(database_url)) as proxy:
        server = serve(url=proxy.url)
        call(server, script(("block", 0.4)))
        samples = scrape(server.http)
        assert samples["loop_lag_seconds_count"] > samples["loop_lag_seconds_bucket 0.25"]
        wait_until(lambda: scrape(server.http)["listeners"] == scrape(server.http)["database_up"] == 1)

        assert proxy.silence("reads")
        wait_until(lambda: scrape(server.http)["database_up"] == 0)
    samples = wait_until(lambda: (samples := scrape(server.http))["listeners"] == 0 and samples)
    assert (samples["database_up"], samples["invocations_finished_total completed"]) == (0, 1)
    assert "queued_invocations" not in samples

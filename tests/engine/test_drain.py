"""A worker that is told to stop finishes what it can and hands over the rest."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import API, call, events, follow, get, new_id, script, submit, wait_for

NO_TAKEOVER = {"stale_after": 300}


@pytest.mark.parametrize("runner", ["agentkit", "uvicorn"])
def test_sigterm_finishes_short_runs_hands_over_long_ones_and_claims_nothing(serve, db, runner, tmp_path, wait_until):
    leaving = serve(runner=runner, drain_timeout=5, **NO_TAKEOVER)
    gate, cancelled, long = tmp_path / "gate", tmp_path / "cancelled", new_id()
    short = submit(leaving, script(("gate", gate)), session_id="s")
    follower = submit(leaving, session_id="s")

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(call, leaving, script(("flood", 50), ("hang", cancelled), again=[]), id=long)
        wait_until(lambda: db.execute("select from invocations where status = 'active'").rowcount == 2)
        with follow(leaving, long) as idle:
            leaving.signal(signal.SIGTERM)
            wait_until(lambda: leaving.http.get("/readyz").status_code == 503)
            gate.touch()
            late = submit(leaving)
            seen = list(idle)

    assert (waiting.result().status_code, waiting.result().json()["error"]["code"]) == (503, "DRAINING")
    assert [event.type for event in seen] == ["run.started"] + ["count"] * 50
    assert leaving.wait(15) in (0, -signal.SIGTERM)
    assert cancelled.read_text() == "cancelled 1\n"
    assert "Traceback" not in leaving.log()
    left = {str(row["id"]): (row["status"], row["attempt"]) for row in db.execute("select * from invocations")}
    assert left == {short: ("completed", 1), long: ("queued", 1), follower: ("queued", 0), late: ("queued", 0)}
    assert not db.execute("select from workers").rowcount

    successor = serve(**NO_TAKEOVER)
    moved = wait_for(successor, long)["output"]
    assert (moved["attempt"], moved["recovery_reason"]) == (2, "drain")
    assert [attempt["outcome"] for attempt in get(successor, long, include="attempts")["attempts"]] == [
        "drained",
        "completed",
    ]
    assert events(successor, long, after=seen[-1].id)[0].data == {"type": "run.started", "attempt": 2}


def test_a_running_replica_takes_released_work_without_waiting_for_staleness(serve):
    leaving, staying = serve.several(2, drain_timeout=0, **NO_TAKEOVER)
    id = submit(leaving, script(("hang", None), again=[]))

    leaving.signal(signal.SIGTERM)

    assert wait_for(staying, id)["output"]["pid"] == staying.pid


def test_a_handler_that_ignores_cancellation_does_not_keep_the_process_alive(serve, db, tmp_path):
    server = serve(drain_timeout=0.1)
    submit(server, script(("ignore_cancel_until", tmp_path / "never")))
    submit(server, script(("python", "import time\nawait asyncio.to_thread(time.sleep, 600)")))

    server.signal(signal.SIGTERM)

    server.wait(15)
    assert [row["outcome"] for row in db.execute("select outcome from attempts")] == ["drained", "drained"]


def test_a_second_interrupt_ends_the_wait(serve, db, wait_until):
    server = serve(drain_timeout=300)
    submit(server, script(("hang", None)))

    server.signal(signal.SIGINT)
    wait_until(lambda: server.http.get("/readyz").status_code == 503)
    server.signal(signal.SIGINT)

    server.wait()
    assert db.execute("select outcome from attempts").fetchone() == {"outcome": "drained"}


@pytest.mark.slow
def test_a_worker_that_cannot_reach_the_database_still_exits(serve, proxy):
    server = serve(url=proxy.url, drain_timeout=0.5)
    submit(server, script(("tick_until", "never")))
    for job in ("accept", "append", "finish", "control", "heartbeat", "listener", "reads"):
        proxy.silence(job)

    server.signal(signal.SIGTERM)

    assert server.wait(15) in (0, -signal.SIGTERM)


@pytest.mark.slow
def test_a_request_that_is_stuck_on_the_database_at_exit_gets_503(serve, proxy):
    server = serve(url=proxy.url, drain_timeout=0)
    call(server)
    assert proxy.silence("accept")
    body = json.dumps({"id": new_id()})
    head = f"POST {API} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"

    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as stuck:
        stuck.sendall(f"{head}\r\n\r\n{body}".encode())
        assert server.http.get("/healthz").status_code == 200  # by now it has read the earlier request too
        server.signal(signal.SIGTERM)

        assert stuck.recv(100).startswith(b"HTTP/1.1 503")
    server.wait(15)

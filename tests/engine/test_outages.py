"""Postgres crashes under load, and comes back."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from tests.support.calls import API, QUICK_TAKEOVER, call, events, follow, script, submit, wait_for
from tests.support.postgres import connect


@contextmanager
def outage(postgres):
    """Lasts three times stale_after: that length is the fault, not a wait for something to happen."""
    postgres.crash()
    back_at = time.monotonic() + 3 * QUICK_TAKEOVER["stale_after"]
    yield
    time.sleep(max(back_at - time.monotonic(), 0))
    postgres.start()


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_and_healthy_handlers_keep_their_attempts(
    serve, own_postgres, tmp_path, wait_until
):
    url = own_postgres.create_database()
    replicas = serve.several(2, url=url, **QUICK_TAKEOVER)
    gate, stop, acknowledged = tmp_path / "gate", Event(), []
    long = [submit(replica, script((action, gate))) for replica in replicas for action in ("tick_until", "gate")]

    def keep_calling(n):
        while not stop.is_set():
            reply = call(replicas[n % 2], script(("count", 2)), background=True, session_id=f"s{n}")
            assert reply.status_code in (202, 503)
            if reply.status_code == 202:
                acknowledged.append(reply.json()["id"])
            stop.wait(0.02)

    with ThreadPoolExecutor(4) as pool, follow(replicas[1], long[0]) as live:
        callers = [pool.submit(keep_calling, n) for n in range(4)]
        try:
            wait_until(lambda: len(acknowledged) >= 20)
            with outage(own_postgres):
                refusals = [
                    call(replicas[0]),
                    replicas[0].http.get(f"{API}/{long[0]}"),
                    replicas[1].http.get("/readyz"),
                ]
                assert [(reply.status_code, reply.headers["retry-after"]) for reply in refusals] == [(503, "1")] * 3
                assert replicas[0].http.get("/healthz").status_code == 200
            before = len(acknowledged)
            wait_until(lambda: len(acknowledged) >= before + 20 and all(replica.ready() for replica in replicas))
            with connect(url) as db:
                steady = "select from _workers where heartbeat_at > pg_postmaster_start_time() + 2 * stale_after"
                wait_until(lambda: db.execute(steady).rowcount == 2)
        finally:
            stop.set()
        gate.touch()
        seen = list(live)

    assert [caller.result() for caller in callers] == [None] * 4
    assert seen == events(replicas[0], long[0])
    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    with connect(url) as db:
        wait_until(lambda: not db.execute("select from invocations where finished_at is null").rowcount)
        stored = {str(row["id"]): (row["status"], row["attempt"]) for row in db.execute("select * from invocations")}
    assert {stored[id] for id in long + acknowledged} == {("completed", 1)}


@pytest.mark.slow
def test_a_takeover_that_an_outage_interrupts_takes_only_the_dead_workers_attempts(serve, own_postgres, tmp_path):
    dying, *living = serve.several(3, url=own_postgres.create_database(), **QUICK_TAKEOVER)
    gate = tmp_path / "gate"
    orphans = [submit(dying, script(("hang", None), again=[])) for _ in range(5)]
    healthy = [submit(replica, script(("gate", gate))) for replica in living]

    dying.kill()
    with outage(own_postgres):
        pass
    living[0].wait_ready()

    assert {wait_for(living[0], id)["attempt"] for id in orphans} == {2}
    gate.touch()
    assert {wait_for(living[0], id)["attempt"] for id in healthy} == {1}

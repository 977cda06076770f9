"""A worker dies or freezes, and its invocations go on elsewhere."""

import signal
from itertools import islice

import pytest

from tests.support.calls import QUICK_TAKEOVER, call, events, follow, get, script, submit, wait_for


def outcomes(db, id):
    rows = db.execute("select outcome from attempts where invocation_id = %s order by attempt", [id])
    return [row["outcome"] for row in rows]


def test_a_stream_killed_midway_resumes_elsewhere_and_the_next_turn_waits(serve, db, tmp_path):
    owner, other = serve.several(2, **QUICK_TAKEOVER)
    id = submit(owner, script(("tick_until", tmp_path / "never"), again=[("count", 3)]), session_id="s")
    follower = submit(other, session_id="s")
    with follow(owner, id) as live:
        seen = list(islice(live, 5))
        owner.kill()

    seen += events(other, id, after=seen[-1].id)

    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    assert [event.data["attempt"] for event in seen if event.type == "run.started"] == [1, 2]
    assert [event.type for event in seen[-5:]] == ["run.started", "count", "count", "count", "run.completed"]
    assert seen[-1].data["output"] == {
        "pid": other.pid,
        "invocation_id": id,
        "session_id": "s",
        "attempt": 2,
        "is_recovery": True,
        "recovery_reason": "crash",
        "owner": "",
        "metadata": {},
    }
    assert outcomes(db, id) == ["crashed", "completed"]
    wait_for(other, follower)
    first, second = db.execute("select started_at, finished_at from invocations order by created_at")
    assert first["finished_at"] <= second["started_at"]


@pytest.mark.slow
def test_all_work_ends_when_one_replica_returns_long_after_all_died(serve, db):
    replicas = serve.several(2, **QUICK_TAKEOVER)
    hanging = script(("hang", None), again=[])
    ids = [submit(replicas[n % 2], hanging, session_id=f"s{n}") for n in range(4)]
    ids += [submit(replicas[0], session_id=f"s{n}") for n in range(4)]
    for replica in replicas:
        replica.kill()
    db.execute("update _queue set heartbeat_at = heartbeat_at - interval '30 days'")
    db.execute("update _workers set heartbeat_at = heartbeat_at - interval '30 days'")

    returned = serve(**QUICK_TAKEOVER)

    ended = [wait_for(returned, id) for id in ids]
    assert [(each["status"], each["attempt"]) for each in ended] == [("completed", 2)] * 4 + [("completed", 1)] * 4
    assert db.execute("select count(*) from workers").fetchone() == {"count": 1}


def test_without_a_recover_handler_an_interrupted_invocation_fails_and_its_session_moves_on(serve):
    owner, other = serve.several(2, app="tests.support.agent:unrecoverable", **QUICK_TAKEOVER)
    id = submit(owner, script(("hang", None)), session_id="s")
    owner.kill()

    assert call(other, session_id="s").status_code == 200
    failed = get(other, id)
    assert (failed["status"], failed["attempt"], failed["error"]["code"]) == ("failed", 1, "INTERRUPTED")
    assert [event.type for event in events(other, id)] == ["run.started", "run.failed"]
    assert "no @app.recover handler" in other.log()


@pytest.mark.slow
def test_a_frozen_owner_that_thaws_is_cancelled_and_writes_nothing(serve, db, tmp_path, wait_until):
    owner, other = serve.several(2, **QUICK_TAKEOVER)
    gate, cancelled = tmp_path / "gate", tmp_path / "cancelled"
    writing = submit(owner, script(("tick_until", gate)))
    silent = submit(owner, script(("hang", cancelled), again=[("gate", gate)]))
    with follow(owner, writing) as live:
        list(islice(live, 3))

    owner.signal(signal.SIGSTOP)
    wait_until(lambda: [get(other, id)["attempt"] for id in (writing, silent)] == [2, 2])
    owner.signal(signal.SIGCONT)
    wait_until(lambda: owner.http.get("/inside").json()["attempts"] == 0)
    gate.touch()

    assert cancelled.read_text() == "cancelled 1\n"
    for id in (writing, silent):
        assert wait_for(owner, id)["output"]["pid"] == other.pid
        assert outcomes(db, id) == ["crashed", "completed"]
    writers = [event.data["attempt"] for event in events(owner, writing)[:-1]]
    assert writers == sorted(writers)


@pytest.mark.slow
def test_a_handler_that_blocks_the_loop_or_stays_silent_keeps_its_attempt(serve):
    owner, other = serve.several(2, **QUICK_TAKEOVER)
    seconds = 3 * QUICK_TAKEOVER["stale_after"]
    silent = submit(owner, script(("sleep", seconds)))
    blocking = submit(owner, script(("sleep", 0.05), ("block", seconds)))

    assert [wait_for(other, id)["attempt"] for id in (silent, blocking)] == [1, 1]


@pytest.mark.slow
def test_a_loop_blocked_past_stall_limit_loses_its_attempts(serve):
    owner, other = serve.several(2, stall_limit=0.5, **QUICK_TAKEOVER)
    id = submit(owner, script(("sleep", 0.2), ("block", 600), again=[]))

    assert wait_for(other, id)["output"]["pid"] == other.pid
    assert "stall_limit" in owner.log()


@pytest.mark.slow
def test_five_replicas_racing_for_stale_attempts_start_each_once(serve, tmp_path, wait_until):
    owner = serve(**QUICK_TAKEOVER)
    racers = serve.several(5, concurrency=25, **QUICK_TAKEOVER)
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    ids = [submit(owner, script(("hang", None), again=[("note", runs), ("gate", gate)])) for _ in range(100)]
    owner.kill()

    wait_until(lambda: runs.exists() and len(runs.read_text().splitlines()) >= 100)
    gate.touch()

    assert {wait_for(racers[0], id)["attempt"] for id in ids} == {2}
    assert sorted(runs.read_text().splitlines()) == sorted(f"{id} 2" for id in ids)


@pytest.mark.slow
def test_an_invocation_that_keeps_killing_its_worker_backs_off(serve, db, wait_until):
    front = serve(concurrency=0, **QUICK_TAKEOVER)
    id = submit(front, script(("python", "import os\nif context.attempt < 4: os._exit(1)")))
    for _ in range(3):
        assert serve(wait=False, **QUICK_TAKEOVER).wait() == 1
    delay = "select resume_at - finished_at as delay from _queue join _attempts using (key, attempt) where attempt = 3"
    assert wait_until(lambda: db.execute(delay).fetchone())["delay"].total_seconds() > 1.5

    serve(**QUICK_TAKEOVER)

    assert wait_for(front, id)["status"] == "completed"
    assert outcomes(db, id) == ["crashed", "crashed", "crashed", "completed"]

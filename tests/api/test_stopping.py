"""Cancel, on_busy, timeout and priority, asked of one replica while another runs the work."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice

import pytest

from tests.support.calls import API, HANG, call, events, follow, get, new_id, script, stream, submit, wait_for
from tests.support.shared import error_of, python
from tests.support.waiting import wait_until


def cancel(server, id):
    reply = server.http.post(f"{API}/{id}/cancel")
    assert reply.status_code == 200, reply.text
    return reply.json()


def running(server, marker, *actions, **fields):
    """Returns the id once the handler is past its first line."""
    id = submit(server, script(("note", marker), *actions), **fields)
    wait_until(lambda: marker.exists() and id in marker.read_text())
    return id


def types(server, id):
    return [event.type for event in events(server, id)]


def seconds_between(earlier, later):
    start, end = (datetime.fromisoformat(time.replace("Z", "+00:00")) for time in (earlier, later))
    return (end - start).total_seconds()


def test_a_cancel_stops_the_handler_and_tells_every_kind_of_caller(replicas, tmp_path):
    owner, other = replicas
    id, work = new_id(), script(("count", 2), ("hang", tmp_path / "stopped"))
    with stream(owner, work, id=id) as live, ThreadPoolExecutor() as pool:
        seen = list(islice(live, 3))
        waiting = pool.submit(call, owner, work, id=id)
        wait_until(lambda: owner.http.get("/inside").json()["subscriptions"] == 2)
        cancelled = cancel(other, id)
        seen += live

    assert (cancelled["status"], cancelled.keys() & {"output", "error"}) == ("cancelled", set())
    assert [event.type for event in seen] == ["run.started", "count", "count", "run.cancelled"]
    for reply in (waiting.result(), call(other, work, id=id)):
        error_of(reply, 409, "CANCELLED")
        assert reply.headers["x-should-retry"] == "false"
    wait_until((tmp_path / "stopped").exists)
    assert cancel(owner, id) == get(other, id) == cancelled
    assert events(other, id) == seen


@pytest.mark.parametrize("work", ["hi", script(("fail", "x"))], ids=["completed", "failed"])
def test_a_finished_invocation_stays_as_it_is(replicas, work):
    id = call(replicas[0], work).json()["id"]
    before = get(replicas[0], id)
    assert cancel(replicas[1], id) == get(replicas[0], id) == before


def test_a_queued_invocation_is_cancelled_without_running_or_disturbing_its_session(replicas, tmp_path):
    owner, other = replicas
    session, runs = new_id(), tmp_path / "runs"
    first = running(owner, runs, ("gate", tmp_path / "go"), session_id=session)
    second, third = (submit(owner, script(("note", runs)), session_id=session) for _ in range(2))

    assert cancel(other, second).items() >= {"status": "cancelled", "attempt": 0, "started_at": None}.items()
    assert [get(other, id)["status"] for id in (first, third)] == ["active", "queued"]
    (tmp_path / "go").touch()
    wait_for(other, third)
    assert runs.read_text().splitlines() == [f"{first} 1", f"{third} 1"]
    assert [(event.id, event.type) for event in events(owner, second)] == [(1, "run.cancelled")]


def test_a_cancel_that_races_completion_leaves_one_final_state(replicas):
    owner, other = replicas

    def race(n):
        session = new_id()
        id = submit(owner, script(("count", 1), ("sleep", n / 1000), output="done"), session_id=session)
        told = cancel(other, id)
        assert call(other, session_id=session).status_code == 200
        assert get(owner, id) == told
        assert told.get("output") == {"completed": "done", "cancelled": None}[told["status"]]
        stored = events(owner, id)
        assert [event.id for event in stored] == list(range(1, len(stored) + 1))
        assert [event.type for event in stored[:-1]] == ["run.started", "count"][: len(stored) - 1]
        assert stored[-1].type == f"run.{told['status']}"

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(race, range(40)))


def test_a_cancel_among_unwaited_events_leaves_no_gap_and_comes_last(replicas):
    owner, other = replicas
    id, session = new_id(), new_id()
    with stream(owner, script(("flood", 10**9)), id=id, session_id=session) as live:
        seen = list(islice(live, 100))
        cancel(other, id)
        seen += live

    assert call(other, session_id=session).status_code == 200
    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    assert [event.data["index"] for event in seen[1:-1]] == list(range(len(seen) - 2))
    assert seen[-1].type == "run.cancelled"
    assert events(other, id) == seen


def test_the_next_turn_waits_for_a_cancelled_handler_to_clean_up(replicas, tmp_path):
    owner, other = replicas
    session, notes = new_id(), tmp_path / "notes"
    body = f"try: await asyncio.Event().wait()\nfinally:\n await asyncio.sleep(0.2)\n note({str(notes)!r}, 'clean')"
    first = running(owner, notes, ("python", body), session_id=session)
    second = submit(other, script(("note", notes)), session_id=session)
    cancel(other, first)

    wait_for(other, second)
    assert notes.read_text().splitlines() == [f"{first} 1", "clean", f"{second} 1"]


@pytest.mark.slow
def test_a_handler_that_ignores_the_cancel_loses_its_session_after_five_seconds_and_stores_nothing(replicas, tmp_path):
    owner, other = replicas
    session, refused = new_id(), tmp_path / "refused"
    late = f"try: await context.emit({{}})\nexcept RuntimeError as error: note({str(refused)!r}, error)"
    actions = [("ignore_cancel_until", tmp_path / "go"), ("python", late)]
    id = running(owner, tmp_path / "runs", *actions, session_id=session)
    cancelled = cancel(other, id)

    following = call(other, session_id=session).json()
    assert following["status"] == "completed"
    assert seconds_between(cancelled["finished_at"], following["started_at"]) >= 5
    (tmp_path / "go").touch()
    assert "cancelled" in wait_until(lambda: refused.exists() and refused.read_text())
    wait_until(lambda: owner.http.get("/inside").json()["attempts"] == 0)
    assert (get(owner, id), types(owner, id)) == (cancelled, ["run.started", "run.cancelled"])


def test_a_cancel_needs_no_notification(serve, db, tmp_path):
    db.execute(
        "create or replace function send_hint(p_topic text, p_sender text default '-', p_items text[] default '{}')"
        " returns void language plpgsql as 'begin end'"
    )
    owner, other = serve.several(2)
    id = running(owner, tmp_path / "runs", ("hang", tmp_path / "stopped"), session_id="s")
    with follow(owner, id) as live:
        next(live)
        cancel(other, id)
        assert [event.type for event in live] == ["run.cancelled"]
    wait_until((tmp_path / "stopped").exists)
    assert call(other, session_id="s").status_code == 200


@pytest.mark.slow
def test_a_cancel_and_a_timeout_need_no_living_owner(serve):
    owner, other = serve.several(2, stale_after=600)  # so that no takeover does their work for them
    cancelled = submit(owner, script(("count", 1), ("hang", None)), session_id="a")
    with follow(other, cancelled) as live:
        list(islice(live, 2))
    overdue = submit(owner, HANG, session_id="b", timeout=1)
    owner.kill()

    assert cancel(other, cancelled)["status"] == "cancelled"
    assert [call(other, session_id=session).status_code for session in "ab"] == [200, 200]
    assert types(other, cancelled) == ["run.started", "count", "run.cancelled"]
    assert (get(other, overdue)["error"]["code"], types(other, overdue)) == ("TIMEOUT", ["run.started", "run.failed"])


def test_reject_refuses_only_new_work_and_only_while_the_session_is_busy(replicas, tmp_path):
    owner, other = replicas
    work, fields = script(("gate", tmp_path / "go")), {"session_id": new_id(), "on_busy": "reject"}
    first, second = submit(owner, work, **fields), new_id()

    for mode in ({}, {"stream": True}, {"background": True}):
        error_of(call(other, id=second, **fields, **mode), 409, "SESSION_BUSY")
    error_of(other.http.get(f"{API}/{second}"), 404, "NOT_FOUND")
    assert submit(other, work, id=first, **fields) == first
    (tmp_path / "go").touch()
    wait_for(other, first)
    assert call(other, id=second, **fields).status_code == 200


def test_of_racing_requests_that_reject_one_gets_the_session(replicas):
    fields = {"session_id": new_id(), "on_busy": "reject", "background": True}
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda server: call(server, HANG, **fields), replicas * 5))
    assert sorted(reply.status_code for reply in replies) == [202] + [409] * 9
    cancel(replicas[0], next(reply.json()["id"] for reply in replies if reply.is_success))


def test_interrupt_cancels_all_of_its_session_and_nothing_else_and_only_once(replicas, tmp_path):
    owner, other = replicas
    session, notes = new_id(), tmp_path / "notes"
    bystander = submit(owner, HANG)
    active = running(owner, notes, ("hang", notes), session_id=session)
    queued = submit(owner, script(("note", notes)), session_id=session)

    request = {"input": script(("note", notes)), "id": new_id(), "session_id": session, "on_busy": "interrupt"}
    assert call(other, **request).status_code == 200
    assert [get(owner, id)["status"] for id in (active, queued)] == ["cancelled", "cancelled"]
    assert notes.read_text().splitlines() == [f"{active} 1", "cancelled 1", f"{request['id']} 1"]

    later = running(owner, notes, ("hang", None), session_id=session)
    assert [call(other, **request).status_code, call(other, on_busy="interrupt").status_code] == [200, 200]
    for id in (later, bystander):
        assert get(other, id)["status"] == "active"
        cancel(other, id)


def test_of_racing_interrupts_the_last_accepted_survives(replicas, tmp_path):
    session, work = new_id(), script(("gate", tmp_path / "go"))
    with ThreadPoolExecutor(10) as pool:
        ids = list(pool.map(lambda server: submit(server, work, session_id=session, on_busy="interrupt"), replicas * 5))
    (tmp_path / "go").touch()
    for id in ids:
        wait_for(replicas[0], id)
    newest_first = replicas[1].http.get(API, params={"session_id": session}).json()["invocations"]
    assert [invocation["status"] for invocation in newest_first] == ["completed"] + ["cancelled"] * 9


def test_a_timeout_cancels_the_handler_and_does_not_count_time_in_the_queue(replicas, tmp_path):
    owner, other = replicas
    session = new_id()
    first = running(owner, tmp_path / "runs", ("hang", tmp_path / "stopped"), session_id=session, timeout=1)
    reply = call(other, HANG, session_id=session, timeout=0.2)

    error_of(reply, 504, "TIMEOUT")
    second = reply.json()
    assert (second["status"], second["attempt"], reply.headers["x-should-retry"]) == ("failed", 1, "false")
    assert seconds_between(second["started_at"], second["finished_at"]) >= 0.2
    assert events(other, first)[-1].data == {"type": "run.failed", "error": second["error"]}
    wait_until((tmp_path / "stopped").exists)


def test_a_timeout_is_enforced_on_a_handler_that_blocks_its_loop(replicas, tmp_path):
    owner, other = replicas
    go = tmp_path / "go"
    blocking = ("import os, time", "await context.emit({})", f"while not os.path.exists({str(go)!r}): time.sleep(0.01)")
    id = submit(owner, python(*blocking), timeout=0.3)
    failed = wait_for(other, id)
    go.touch()
    assert failed["error"]["code"] == "TIMEOUT"
    wait_until(lambda: owner.http.get("/inside").json()["attempts"] == 0)
    assert get(owner, id) == failed


def test_the_timeout_setting_is_for_requests_that_name_none(serve):
    server = serve(timeout=0.1)
    error_of(call(server, HANG), 504, "TIMEOUT")
    assert call(server, script(("sleep", 0.3)), timeout=600).status_code == 200


def test_a_live_call_overtakes_a_queued_batch_but_not_its_own_session(serve, tmp_path):
    one, other = serve.several(2, concurrency=1)
    runs, work = tmp_path / "runs", script(("note", tmp_path / "runs"))
    holders = [running(server, tmp_path / "holders", ("hang", None)) for server in (one, other)]
    background = submit(one, work, priority=-1)
    batch = [submit(one, work) for _ in range(5)]
    turns = [submit(one, work, session_id="s", priority=priority) for priority in (0, 99)]

    with stream(other, work, id=(live := new_id()), priority=1) as reply:
        cancel(other, holders[0])  # frees a single slot, so that the order of running is the order of starting
        assert [event.type for event in reply] == ["run.started", "run.completed"]
    wait_for(other, background)
    assert runs.read_text().split()[::2] == [live, *batch, *turns, background]

"""Sleeps and signals, on two replicas."""

import sys
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.calls import API, QUICK_TAKEOVER, events, get, new_id, submit, wait_for
from tests.support.waiting import wait_until
from tests.waiting.scripts import emitted, outcomes, output, run, signal, start, suspended

needs_3_11 = pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio has it from Python 3.11")


@pytest.fixture
def server(replicas):
    return replicas[0]


def test_a_short_sleep_stays_in_memory(server):
    assert run(server, "await context.sleep('nap', 0.7)")["attempt"] == 1


def test_a_long_sleep_gives_up_its_attempt_and_ends_no_sooner_than_asked(server):
    id = start(
        server, "await context.sleep('nap', 2); return [context.attempt, context.is_replay, context.is_recovery]"
    )

    [wait] = suspended(server, id)["waiting_for"]

    assert (wait["kind"], wait["name"]) == ("sleep", "nap")
    assert output(server, id) == [2, True, False]
    assert outcomes(server, id) == ["suspended", "completed"]
    assert [event.data.get("reason") for event in events(server, id)] == [None, "wake", None]
    done, until = get(server, id), moment(wait["until"])
    assert moment(done["started_at"]) + timedelta(seconds=2) <= until <= moment(done["finished_at"])


def moment(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def test_a_sleep_takes_a_timedelta_or_a_time_with_any_zone(server):
    id = start(
        server,
        """
        from datetime import datetime, timedelta, timezone
        await context.sleep("past", datetime(1960, 1, 1, tzinfo=timezone.utc))
        await context.sleep("none", timedelta())
        await context.sleep("far", datetime(2999, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))))
        """,
    )

    assert moment(suspended(server, id)["waiting_for"][0]["until"]) == datetime(2999, 1, 1, tzinfo=timezone.utc)


def test_a_signal_on_another_replica_wakes_it_and_nothing_happens_twice(replicas, tmp_path):
    id = start(
        replicas[0],
        f"""
        first = await context.emit({{"type": "question"}})
        await context.step("ask", note, "{tmp_path / "asked"}", "once")
        answers = []
        for _ in range(2):
            await context.emit({{"type": "listening"}})
            answers.append(await context.wait_for("answer"))
        return [first, answers]
        """,
    )

    for attempt, value in enumerate([None, {"yes": "\0"}], 1):
        assert suspended(replicas[1], id, attempt)["waiting_for"] == [
            {"kind": "signal", "name": "answer", "until": None}
        ]
        assert signal(replicas[1], id, "answer", value).status_code == 202

    assert output(replicas[1], id) == [2, [None, {"yes": "\0"}]]
    assert [event["type"] for event in emitted(replicas[0], id)] == ["question", "listening", "listening"]
    assert (tmp_path / "asked").read_text() == "once\n"


def test_signals_are_kept_in_order_until_their_name_is_waited_for(server):
    session = new_id()
    ahead = start(server, "await context.wait_for('go')", session_id=session)
    id = start(server, "return [await context.wait_for(name) for name in 'bab']", session_id=session)
    large = "x" * 100_000
    for name, value in [("a", 1), ("b", large), ("b", 3), ("a", 4)]:
        signal(server, id, name, value)
    suspended(server, ahead)
    assert get(server, id)["attempt"] == 0, "a waiting invocation keeps its session"

    signal(server, ahead, "go")

    assert output(server, id) == [large, 1, 3]


def test_a_signal_of_another_name_wakes_nothing(server):
    id = start(server, "return await context.wait_for('mine')")
    suspended(server, id)

    signal(server, id, "other")

    assert get(server, id)["waiting_for"]
    signal(server, id, "mine", 1)
    assert output(server, id) == 1
    assert outcomes(server, id) == ["suspended", "completed"]


def test_a_wait_that_timed_out_does_so_again_and_leaves_the_late_signal_to_the_next(server):
    id = start(
        server,
        """
        try:
            first = await context.wait_for("answer", timeout=0.05)
        except TimeoutError:
            first = "timed out"
        return [first, await context.wait_for("answer", timeout=3600)]
        """,
    )
    assert suspended(server, id)["waiting_for"][0]["until"]

    signal(server, id, "answer", "late")

    assert output(server, id) == ["timed out", "late"]


def test_a_signal_is_safe_to_repeat_and_refused_after_the_end(server):
    id, once = start(server, "return [await context.wait_for('n'), await context.wait_for('n')]"), new_id()

    assert [signal(server, id, "n", {"a": 1, "b": 2}, id=once).json() for _ in range(2)] == [{"id": once}] * 2
    assert signal(server, id, "n", "other", id=once).json()["error"]["code"] == "ID_CONFLICT"
    signal(server, id, "n", 2)

    assert output(server, id) == [{"a": 1, "b": 2}, 2]
    assert signal(server, id, "n", {"b": 2, "a": 1}, id=once).status_code == 202
    late = signal(server, id, "n")
    assert (late.status_code, late.json()["error"]["code"]) == (409, "ALREADY_FINISHED")
    assert signal(server, new_id(), "n").status_code == 404


@pytest.mark.parametrize("body", [{}, {"name": ""}, {"name": "a\0"}, {"name": 1}, {"name": "a", "extra": 1}])
def test_a_bad_signal_is_refused(server, body):
    assert server.http.post(f"{API}/{new_id()}/signals", json=body).status_code == 422


RACE = """
    tasks = {{asyncio.create_task(context.sleep("nap", {seconds})): "sleep",
             asyncio.create_task(context.wait_for("go")): "signal"}}
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    winners = [tasks[task] for task in done]
    await context.emit({{"winners": winners}})
    await asyncio.gather(*tasks)
    await context.wait_for("end")
    return winners
"""


@pytest.mark.parametrize(("seconds", "winner"), [(0.01, "sleep"), (2, "signal")])
def test_a_race_has_the_same_winner_on_a_replay_in_which_both_have_ended(server, seconds, winner):
    id = start(server, RACE.format(seconds=seconds))
    suspended(server, id)
    signal(server, id, "go")
    wait_until(lambda: [wait["name"] for wait in get(server, id)["waiting_for"]] == ["end"])

    signal(server, id, "end")

    assert output(server, id) == [winner]
    assert emitted(server, id) == [{"winners": [winner]}]


def test_the_loser_of_a_race_takes_no_signal(server):
    id = start(
        server,
        """
        await context.wait_for("start")
        tasks = [asyncio.create_task(context.wait_for(name)) for name in "ab"]
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        return [winner.result(), await context.wait_for("a")]
        """,
    )
    for name in ("b", "a", "start"):
        signal(server, id, name, name)

    assert output(server, id) == ["b", "a"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "await asyncio.gather(context.step('slow', gate, GATE), context.sleep('nap', 3600))",
        "step = asyncio.create_task(context.step('slow', gate, GATE)); await context.sleep('nap', 3600)",
        "nap = asyncio.create_task(context.sleep('nap', 3600)); await gate(GATE); await nap",
        "await asyncio.gather(gate(GATE), context.sleep('nap', 3600))",
        pytest.param(
            "async with asyncio.TaskGroup() as group:\n group.create_task(gate(GATE))\n await context.sleep('n', 999)",
            marks=needs_3_11,
        ),
    ],
)
def test_work_beside_a_wait_is_not_cut_short(server, tmp_path, work):
    id = start(server, f"GATE = '{tmp_path / 'gate'}'\n{work}")
    wait_for(server, id, "active")
    suspended(server, start(server, "await context.sleep('a', 0.3); await context.sleep('b', 3600)"))
    assert get(server, id)["status"] == "active"

    (tmp_path / "gate").touch()

    assert suspended(server, id)["attempt"] == 1


@needs_3_11
def test_a_task_group_of_waits_is_suspended_and_its_events_are_stored_once(server):
    id = start(
        server,
        """
        async def branch(name):
            await context.emit({"before": name})
            value = await context.wait_for(name)
            await context.emit({"after": name})
            return value
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch(name)) for name in "ab"]
        return [task.result() for task in tasks]
        """,
    )
    for attempt, name in enumerate("ba", 1):
        suspended(server, id, attempt)
        signal(server, id, name, name)

    assert output(server, id) == ["a", "b"]
    assert emitted(server, id) == [{"before": "a"}, {"before": "b"}, {"after": "b"}, {"after": "a"}]


@pytest.mark.parametrize(
    "wait",
    [
        "await asyncio.wait_for(context.wait_for('never'), 1.5)",
        pytest.param("async with asyncio.timeout(1.5): await context.wait_for('never')", marks=needs_3_11),
    ],
)
def test_a_timeout_of_asyncio_keeps_the_wait_in_memory_and_fires(server, wait):
    assert run(server, f"try:\n {wait}\nexcept asyncio.TimeoutError:\n return context.attempt") == 1


def test_a_wait_inside_a_step_stays_in_memory_without_a_slot_and_keeps_its_signal(serve):
    server = serve(concurrency=1)
    id = start(server, "return [await context.step('ask', context.wait_for, 'n'), await context.wait_for('n')]")
    assert wait_until(lambda: get(server, id)["waiting_for"])[0]["name"] == "n"
    assert wait_for(server, submit(server))["status"] == "completed"

    signal(server, id, "n", 1)
    assert suspended(server, id)["attempt"] == 1
    signal(server, id, "n", 2)

    assert output(server, id) == [1, 2]
    wait_until(lambda: server.http.get("/inside").json()["free"] == 1)


def test_a_finally_block_can_tell_a_suspension_from_a_cancel(server, tmp_path):
    notes = tmp_path / "notes"
    id = start(
        server,
        f"""
        try:
            await context.wait_for("go")
            await asyncio.Event().wait()
        finally:
            note("{notes}", context.is_suspending)
            await context.emit({{"type": "never stored"}})
        """,
    )
    suspended(server, id)
    signal(server, id, "go")
    wait_for(server, id, "active")
    server.http.post(f"{API}/{id}/cancel")

    wait_until(lambda: notes.read_text() == "True\nFalse\n")
    assert emitted(server, id) == []


def test_a_waiting_invocation_is_listed_and_can_be_cancelled_or_time_out(server):
    session = new_id()
    timed = start(server, "await context.sleep('nap', 3600)", timeout=1.5)
    held, follower = (
        start(server, "await context.wait_for('x')", session_id=session),
        submit(server, session_id=session),
    )
    suspended(server, held)

    def listed(**params):
        return [
            each["id"] for each in server.http.get(API, params={"session_id": session, **params}).json()["invocations"]
        ]

    assert (listed(waiting="true"), listed(waiting="false")) == ([held], [follower])
    assert listed(status="queued") == [follower, held]
    assert server.http.post(f"{API}/{held}/cancel").json()["waiting_for"] == []
    assert wait_for(server, follower)["status"] == "completed"
    assert wait_for(server, timed)["error"]["code"] == "TIMEOUT"


def test_a_wake_needs_no_recover_handler_and_a_wait_is_no_backlog(serve):
    server = serve("tests.support.agent:unrecoverable", max_queued=1, concurrency=1)
    ids = []
    for _ in range(3):
        ids.append(start(server, "await context.wait_for('go')"))
        suspended(server, ids[-1])
    metrics = server.http.get("/metrics").text
    assert "agentkit_queued_invocations 0.0" in metrics and "agentkit_waiting_invocations 3.0" in metrics

    for id in ids:
        signal(server, id, "go")

    assert [output(server, id)["attempt"] for id in ids] == [2, 2, 2]


def test_a_wait_survives_its_server_and_a_recovery_stays_one(serve, tmp_path):
    first = serve(**QUICK_TAKEOVER)
    id = start(first, f"await gate('{tmp_path / 'gate'}'); await context.wait_for('go')")
    wait_for(first, id, "active")
    first.kill()
    (tmp_path / "gate").touch()
    second = serve(**QUICK_TAKEOVER)
    suspended(second, id, 2)
    second.kill()
    third = serve(**QUICK_TAKEOVER)

    signal(third, id, "go")

    assert (output(third, id)["is_recovery"], outcomes(third, id)) == (True, ["crashed", "suspended", "completed"])


def test_a_signal_in_sql_counts_once_its_transaction_commits(serve, db):
    server = serve()
    id = start(server, "return await context.wait_for('go')")
    suspended(server, id)

    with db.transaction(force_rollback=True):
        db.execute("select signal(%s, 'go', '1')", [id])
    with db.transaction():
        db.execute("select signal(%s, 'go', jsonb_build_array(2))", [id])
        assert signal(server, id, "other").status_code == 202

    assert output(server, id) == [2]
    assert db.execute("select name, value from signals order by name").fetchall()[0] == {"name": "go", "value": [2]}


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("context.sleep('a', -1)", "from 0 to 1e9 seconds"),
        ("context.sleep('a', float('nan'))", "from 0 to 1e9 seconds"),
        ("context.sleep('a', '5')", "seconds, a timedelta or a datetime"),
        ("context.sleep('a', __import__('datetime').datetime.now())", "without a time zone"),
        ("context.sleep(5, 5)", "text of 1 to 512"),
        ("context.sleep('used', 0)", "used already"),
        ("context.wait_for('a', timeout=float('inf'))", "from 0 to 1e9 seconds"),
        ("context.spawn('a', float('nan'))", "NaN"),
        ("context.spawn('a', 1, timeout=-1)", "spawn's timeout"),
        ("context.spawn('a', 1, stream=True)", "takes no stream"),
    ],
)
def test_a_bad_call_is_refused_and_uses_nothing_up(server, call, complaint):
    body = f"""
        await context.sleep("used", 0)
        try:
            await {call}
        except (TypeError, ValueError) as error:
            await context.sleep("a", 0)
            await context.spawn("a", 1)
            return str(error)
    """
    assert complaint in run(server, body)


def test_a_call_in_a_finally_block_does_not_make_a_failure_of_a_suspension(server, tmp_path):
    notes = tmp_path / "notes"
    id = start(
        server,
        f"""
        child = await context.spawn("child", 1)
        async def guarded(name, last):
            try:
                try:
                    await context.wait_for(name)
                finally:
                    await last()
            except Exception as error:
                note("{notes}", repr(error))
        await asyncio.gather(
            guarded("a", lambda: context.emit({{"type": "done"}})),
            guarded("b", lambda: context.step("release", int)),
            guarded("c", lambda: context.sleep("cool off", 0)),
            guarded("d", child.result),
        )
        """,
    )
    suspended(server, id)
    for name in "abcd":
        signal(server, id, name)

    assert wait_for(server, id)["status"] == "completed"
    assert emitted(server, id) == [{"type": "done"}]
    assert not notes.exists()


def test_a_suspended_attempt_is_freed_without_the_garbage_collector(serve):
    server = serve()
    output(server, start(server, "import gc; gc.disable(); return 1"))
    id = start(server, "await context.step('a', lambda: 1)\nfor _ in range(2): await context.wait_for('go')")
    suspended(server, id)
    signal(server, id, "go", 1)
    wait_until(lambda: suspended(server, id)["attempt"] == 2)

    count = "import gc; return sum(type(each).__name__ == 'Attempt' for each in gc.get_objects())"
    wait_until(lambda: output(server, start(server, count)) == 1, timeout=10)

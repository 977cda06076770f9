"""Waits in awkward company: large values, busy parents, drains, lost replies and a pooler."""

import signal as signals

import pytest

from tests.support.calls import API, HANG, get, new_id, script, submit, wait_for
from tests.support.pooler import pooler
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.waiting.scripts import children, code, outcomes, output, run, signal, start, suspended

IN_MEMORY = "await context.step('ask', context.wait_for, 'go')"


@pytest.fixture(scope="module")
def proxy(shared_url):
    proxy = Proxy(shared_url)
    yield proxy
    proxy.close()


@pytest.fixture(scope="module")
def server(shared_serve, proxy):
    """It has one slot."""
    return shared_serve(url=proxy.url, concurrency=1)


def inside(server, name):
    return server.http.get("/inside").json()[name]


def test_a_large_signal_wins_the_race_that_it_came_first_in(server):
    id = start(
        server,
        """
        await context.wait_for("start")
        tasks = {asyncio.create_task(context.wait_for(name)): name for name in ("large", "small")}
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        return [tasks[winner], len(winner.result()), len(await context.wait_for(tasks[loser], timeout=0))]
        """,
    )
    for name, length in [("large", 100_000), ("small", 1), ("start", 0)]:
        signal(server, id, name, "x" * length)

    assert output(server, id) == ["large", 100_000, 1]


@pytest.mark.parametrize("then", ["tasks[0].cancel()", "await tasks[0]"])
def test_a_race_inside_a_step_that_runs_again_has_the_same_winner(serve, tmp_path, then):
    server, notes = serve("tests.waiting.retrying_agent:app"), tmp_path / "notes"
    id = start(
        server,
        f"""
        async def race():
            tasks = [asyncio.create_task(context.wait_for("go")), asyncio.create_task(context.sleep("nap", 0))]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            note("{notes}", [task in done for task in tasks])
            {then}
            await gate("{tmp_path / "gate"}")
            if not context.is_recovery:
                raise ConnectionError
        await context.step("race", race)
        """,
    )
    wait_until(notes.exists)
    signal(server, id, "go")
    (tmp_path / "gate").touch()

    output(server, id)

    assert notes.read_text() == "[False, True]\n" * 2


@pytest.mark.parametrize(
    "pastime",
    [
        "await context.sleep(f'tick {n}', 0.1)",
        "await context.steering(); await asyncio.sleep(0.1)",
    ],
)
def test_a_parent_that_keeps_busy_beside_its_child_leaves_it_a_slot(server, pastime):
    body = f"""
        result = asyncio.create_task((await context.spawn("child", "hi")).result())
        for n in range(100):
            if result.done():
                return result.result()
            {pastime}
        return "the child never ran"
    """
    assert run(server, body) == {"echo": "hi"}
    wait_until(lambda: inside(server, "free") == 1)


def test_retry_of_finds_each_message_that_came_after_a_failed_child(server, tmp_path):
    session, fixed = new_id(), tmp_path / "fixed"
    old = start(
        server,
        f"""
        child = await context.spawn("bad", {script(("fail", "no"))!r})
        await asyncio.gather(child.result(), return_exceptions=True)
        got = [await context.wait_for("a"), await context.wait_for("b"), await context.steering()]
        assert __import__("os").path.exists("{fixed}")
        return got
        """,
        session_id=session,
    )
    wait_until(lambda: [wait["name"] for wait in get(server, old)["waiting_for"]] == ["a"])
    submit(server, "more", session_id=session, on_busy="steer")
    for name in "ab":
        signal(server, old, name, name)
    assert wait_for(server, old)["status"] == "failed"
    fixed.touch()

    new = server.http.post(API, json={"id": new_id(), "retry_of": old}).json()

    assert new["output"] == ["a", "b", ["more"]]


@pytest.mark.parametrize("function", ["update_journals", "finish_attempts", "accept_signals"])
def test_a_lost_reply_doubles_no_child_and_no_signal(server, proxy, function):
    lost = proxy.lose_reply(function)
    id = start(
        server,
        """
        child = await context.spawn("child", "hi")
        got = [await context.wait_for("n"), await context.wait_for("n")]
        return [*got, await child.result()]
        """,
    )
    suspended(server, id)
    for value in (1, 2):
        assert signal(server, id, "n", value).status_code == 202

    assert output(server, id) == [1, 2, {"echo": "hi"}]
    assert lost.is_set() and len(children(server, id)) == 1
    wait_until(lambda: inside(server, "free") == 1)


def test_cancelling_waits_in_memory_leaves_no_task_and_no_slot_behind(server):
    run(server, "await context.sleep('warm up', 0)")
    tasks = inside(server, "tasks")
    lent, returning = start(server, IN_MEMORY), start(server, IN_MEMORY)
    wait_until(lambda: all(get(server, id)["waiting_for"] for id in (lent, returning)))
    occupant = submit(server, HANG)
    wait_for(server, occupant, "active")
    signal(server, returning, "go")

    for id in (lent, returning, occupant):
        assert server.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"

    wait_until(lambda: (inside(server, "attempts"), inside(server, "free")) == (0, 1))
    wait_until(lambda: inside(server, "tasks") <= tasks)


def test_a_drain_suspends_the_waits_that_it_can_and_hands_over_the_others(serve):
    leaving = serve(drain_timeout=2)
    in_step = start(leaving, f"return [{IN_MEMORY}, context.recovery_reason]")
    wait_until(lambda: get(leaving, in_step)["waiting_for"])
    plain = start(leaving, "return [await context.wait_for('go'), context.recovery_reason]")

    leaving.signal(signals.SIGTERM)
    successor = serve()
    leaving.wait()
    for id in (in_step, plain):
        signal(successor, id, "go", 1)

    assert [output(successor, id) for id in (in_step, plain)] == [[1, "drain"], [1, None]]
    assert [outcomes(successor, id)[0] for id in (in_step, plain)] == ["drained", "suspended"]


def test_every_kind_of_wait_ends_behind_a_pooler_where_no_hint_arrives(serve, database_url, db):
    with pooler(database_url) as url:
        worker, front = serve(url=url), serve(url=url, concurrency=0)
        child = code("return await context.wait_for('go')")
        spawn = f"context.spawn('a', {child!r})"
        ids = {
            "signal": start(front, "return await context.wait_for('go')"),
            "signal in SQL": start(front, "return await context.wait_for('go')"),
            "signal in memory": start(front, f"return {IN_MEMORY}"),
            "signal in SQL and in memory": start(front, f"return {IN_MEMORY}"),
            "child": start(front, f"return await (await {spawn}).result()"),
            "child in memory": start(front, f"return await context.step('a', (await {spawn}).result)"),
        }
        sleeper = start(front, "await context.sleep('nap', 2); return 1")
        parent = start(front, f"await context.spawn('a', {HANG!r})")
        wait_until(lambda: all(get(front, id)["waiting_for"] for id in ids.values()))

        for kind, id in ids.items():
            if "SQL" in kind:
                db.execute("select signal(%s, 'go', '1')", [id])
            else:
                signal(front, children(front, id)[0]["id"] if "child" in kind else id, "go", 1)

        assert {output(front, id) for id in (*ids.values(), sleeper)} == {1}
        assert wait_for(front, children(front, parent)[0]["id"])["status"] == "cancelled"
        assert not inside(worker, "hears")


@pytest.mark.slow
def test_the_child_past_the_limit_is_refused_in_a_replay_too_and_the_others_end_with_their_parent(serve, db):
    server = serve()
    submit(server, HANG, session_id="held")  # so that the children need not run
    id = start(
        server,
        """
        await asyncio.gather(*(context.spawn(str(n), n, session_id="held") for n in range(10_000)))
        try:
            await context.spawn("one more")
        except ValueError as error:
            await context.wait_for("go")
            return str(error)
        """,
    )
    suspended(server, id)
    signal(server, id, "go")

    assert "at most 10,000 children" in output(server, id)
    count = "select count(*) as stored, count(finished_at) as ended from invocations where parent_id = %s"
    wait_until(lambda: db.execute(count, [id]).fetchone() == {"stored": 10_000, "ended": 10_000}, timeout=120)

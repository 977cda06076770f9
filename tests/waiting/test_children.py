"""Children and steering."""

import pytest

from tests.support.calls import API, HANG, get, new_id, script, submit, wait_for
from tests.support.waiting import wait_until
from tests.waiting.scripts import children, code, emitted, output, run, signal, start, suspended

FAN_OUT = """
    spawned = await asyncio.gather(*(context.spawn(f"child {{n}}", n) for n in range({count})))
    return [result["echo"] for result in await asyncio.gather(*(child.result() for child in spawned))]
"""


@pytest.fixture
def server(replicas):
    return replicas[0]


def test_a_fan_out_gets_each_childs_result(server):
    id = start(server, FAN_OUT.format(count=300))

    assert output(server, id) == list(range(300))
    assert [child["parent_id"] for child in children(server, id)] == [id] * 300


@pytest.mark.slow
@pytest.mark.parametrize(
    "join",
    [
        "return await (await context.spawn('child', 'hi')).result()",
        "child = await context.spawn('child', 'hi'); return await context.step('join', child.result)",
        "child = await context.spawn('child', 'hi'); return await asyncio.wait_for(child.result(), 60)",
    ],
)
def test_parents_on_every_slot_leave_room_for_their_children(serve, tmp_path, join):
    server = serve(concurrency=6)
    ids = [start(server, f"await gate('{tmp_path / 'gate'}')\n{join}") for _ in range(6)]
    wait_until(lambda: server.http.get("/inside").json()["attempts"] == 6)

    (tmp_path / "gate").touch()

    assert [output(server, id) for id in ids] == [{"echo": "hi"}] * 6
    wait_until(lambda: server.http.get("/inside").json()["free"] == 6)


def test_a_replay_finds_the_same_child_with_the_options_that_it_was_given(server):
    session = new_id()
    id = start(
        server,
        f"""
        child = await context.spawn("slow", {code("return await context.wait_for('go')")!r},
                                    session_id="{session}", metadata={{"page": "3"}})
        return [child.id, await child.result(), await child.result()]
        """,
    )
    assert suspended(server, id)["waiting_for"] == [{"kind": "child", "name": "slow", "until": None}]
    [child] = children(server, id)

    signal(server, child["id"], "go", "x" * 50_000)

    assert output(server, id) == [child["id"], "x" * 50_000, "x" * 50_000]
    assert (child["session_id"], child["metadata"], len(children(server, id))) == (session, {"page": "3"}, 1)


@pytest.mark.parametrize(
    ("input", "options", "error"),
    [
        (script(("refuse", ["NO_PAGE", "There is none.", 404])), "", ["NO_PAGE", 404]),
        (script(("fail", "secret")), "", ["HANDLER_ERROR", 500]),
        (HANG, "timeout=0.1", ["TIMEOUT", 504]),
        (HANG, "session_id='s'); await context.spawn('b', session_id='s', on_busy='interrupt'", ["CANCELLED", 409]),
    ],
)
def test_a_child_that_does_not_complete_raises_its_code(server, input, options, error):
    body = f"""
        child = await context.spawn("a", {input!r}, {options})
        try:
            await child.result()
        except AgentError as error:
            return [error.code, error.status]
    """
    assert run(server, body) == error


@pytest.mark.parametrize("end", ["completes", "fails", "is cancelled"])
def test_a_parents_end_cancels_its_descendants_but_the_detached(server, end):
    middle = code(f"await (await context.spawn('grandchild', {HANG!r})).result()")
    id = start(
        server,
        f"""
        await context.spawn("detached", {code("await context.wait_for('go')")!r}, detach=True)
        await context.spawn("attached", {middle!r})
        assert await context.wait_for("end") == "completes"
        """,
    )
    suspended(server, id)
    attached, detached = children(server, id)
    [grandchild] = wait_until(lambda: children(server, attached["id"]))

    server.http.post(f"{API}/{id}/cancel") if end == "is cancelled" else signal(server, id, "end", end)

    assert [wait_for(server, each["id"])["status"] for each in (attached, grandchild)] == ["cancelled"] * 2
    signal(server, detached["id"], "go")
    assert wait_for(server, detached["id"])["status"] == "completed"


def test_a_session_that_an_ancestor_holds_is_refused(server):
    session = new_id()
    inner = code(
        f"try: await context.spawn('a', session_id='{session}')\nexcept ValueError as error: return str(error)"
    )

    assert "ancestor" in run(server, f"return await (await context.spawn('a', {inner!r})).result()", session_id=session)


def test_children_nest_no_deeper_than_the_limit(server):
    body = """
        depth = int(context.metadata["depth"])
        again = {"do": [["python", context.metadata["body"]]]}
        try: child = await context.spawn("a", again, metadata={**context.metadata, "depth": str(depth + 1)})
        except ValueError as error: return [depth, str(error)]
        return await child.result()
    """
    depth, message = run(server, body, metadata={"depth": "0", "body": code(body)["do"][0][1]})

    assert depth == 16 and "16 deep" in message


def test_steering_is_taken_in_order_once_and_again_on_a_replay(replicas):
    server, session = replicas[1], new_id()
    id = start(
        replicas[0],
        """
        before = await context.steering()
        await context.wait_for("look")
        taken = await context.steering()
        await context.wait_for("end")
        return [before, taken]
        """,
        session_id=session,
    )
    suspended(server, id)
    first = submit(server, "first", session_id=session, on_busy="steer")
    queued = submit(server, "queued", session_id=session)
    second = submit(server, "x" * 50_000, session_id=session, on_busy="steer")
    dropped = submit(server, "dropped", session_id=session, on_busy="steer")
    server.http.post(f"{API}/{dropped}/cancel")
    signal(server, id, "look")
    suspended(server, id, 2)
    late = submit(server, "late", session_id=session, on_busy="steer")
    signal(server, id, "end")

    assert output(server, id) == [[], ["first", "x" * 50_000]]
    assert [output(server, each) for each in (first, second)] == [{"steered_into": id}] * 2
    assert [output(server, each) for each in (queued, late)] == [{"echo": "queued"}, {"echo": "late"}]
    assert get(server, first)["attempt"] == 0


def test_steering_with_nothing_running_is_a_turn_of_its_own(server):
    assert output(server, submit(server, "hi", session_id=new_id(), on_busy="steer")) == {"echo": "hi"}
    assert run(server, "return await context.steering()") == []


def test_children_that_ended_together_are_heard_of_in_the_same_order_on_a_replay(server):
    id = start(
        server,
        """
        spawned = [await context.spawn(f"child {n}", n) for n in range(8)]
        await context.wait_for("all have ended")
        order = [(await result)["echo"] for result in asyncio.as_completed([child.result() for child in spawned])]
        await context.emit({"order": order})
        await context.wait_for("go")
        return order
        """,
    )
    wait_until(lambda: [child["status"] for child in children(server, id)] == ["completed"] * 8)
    signal(server, id, "all have ended")
    wait_until(lambda: [wait["name"] for wait in suspended(server, id)["waiting_for"]] == ["go"])
    signal(server, id, "go")

    order = output(server, id)

    assert emitted(server, id) == [{"order": order}]


def test_each_step_has_names_of_its_own_though_a_replay_skips_it(server):
    id = start(
        server,
        """
        async def ask(question):
            return (await (await context.spawn("helper", question)).result())["echo"]
        first = await context.step("first", ask, 1)
        await context.wait_for("go")
        return [first, await context.step("second", ask, 2)]
        """,
    )
    suspended(server, id)
    signal(server, id, "go")

    assert output(server, id) == [1, 2]

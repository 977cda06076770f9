"""Who may read the private routes behind an invocation's page, and how much they give at once."""

import sys

import pytest

from tests.console.pages import MANY_CHILDREN
from tests.support.calls import API, call, get, new_id, script
from tests.support.ports import free_port
from tests.support.postgres import connect
from tests.waiting.scripts import code

APP = "tests.console.runs_agent:with_owners"
OPEN_PARTS = ["summary", "times", "usage"]
SECRET_PARTS = ["steps", "step?name=the+secret+name", "tracebacks"]
SECRETIVE = code("""
    await context.step("the secret name", lambda: "the secret result")
    raise RuntimeError("the secret cause")
""")
USE = """
    from agentkit.chat import Reply
    await Reply(context).usage("small", 100, 10, cached_tokens=40)
"""


@pytest.fixture(scope="module")
def server(shared_serve):
    """It is its own webhooks' receiver, and answers them with 404."""
    port = free_port()
    hooks = {"webhook_urls": f"http://127.0.0.1:{port}/hooks", "webhook_secret": "whsec_" + "A" * 44}
    return shared_serve(APP, port=port, console=True, **hooks)


@pytest.fixture(scope="module")
def dev(shared_serve):
    return shared_serve(APP, dev=True, concurrency=0)


def headers(caller, owner=None):
    return {"Authorization": f"Bearer {caller}", **({"X-AgentKit-Owner": owner} if owner else {})}


def run(server, caller, input, owner=None, **fields):
    body = {"id": new_id(), "input": input, **fields}
    return server.http.post(API, json=body, headers=headers(caller, owner)).json()["id"]


def read(server, id, part, caller, owner=None):
    return server.http.get(f"/console/api/invocations/{id}/{part}", headers=headers(caller, owner))


@pytest.fixture(scope="module")
def failed(server):
    return run(server, "ann", SECRETIVE)


def test_an_owner_learns_nothing_of_steps_and_tracebacks(server, failed):
    for part in OPEN_PARTS:
        reply = read(server, failed, part, "ann")
        assert reply.status_code == 200
        assert "secret" not in reply.text
    assert read(server, failed, "summary", "ann").json()["steps"] is None
    for part in [*SECRET_PARTS, "step?name=another", "owners"]:
        assert read(server, failed, part, "ann").status_code == 403, part


def test_an_operator_sees_them_and_so_does_the_owner_under_dev(server, dev, failed):
    for where, *caller in [(server, "supervisor", "ann"), (dev, "ann")]:
        steps, step, tracebacks = (read(where, failed, part, *caller).json() for part in SECRET_PARTS)
        assert [each["name"] for each in steps["steps"]] == ["the secret name"]
        assert step == {"result": "the secret result"}
        assert tracebacks["tracebacks"][0]["traceback"].endswith("RuntimeError: the secret cause\n")
    assert read(server, failed, "owners", "supervisor").json() == {"owners": ["ann"]}
    assert read(dev, failed, "owners", "ann").status_code == 403


def test_nobody_reaches_another_owner_s_invocation(server, dev, failed):
    for part in [*OPEN_PARTS, *SECRET_PARTS]:
        assert read(dev, failed, part, "bob").status_code == 404, part
        assert read(dev, failed, part, "bob", owner="ann").status_code == 403, part
        assert read(server, failed, part, "supervisor").status_code == 404, part


def test_the_routes_need_the_token_and_the_console_and_are_not_documented(serve):
    on, off = serve(console=True, api_token="right"), serve(api_token="right")
    id = run(on, "right", "hi")
    for part in [*OPEN_PARTS, *SECRET_PARTS, "owners"]:
        assert read(on, id, part, "wrong").status_code == 401, part
        assert read(off, id, part, "right").status_code == 404, part
    assert "/console" not in on.http.get("/schema/openapi.json", headers=headers("right")).text


def test_an_owner_is_shown_only_a_webhook_of_their_own(server):
    url = f"{server.url}/hooks/key"
    own, operators = run(server, "ann", "hi", webhook=url), run(server, "supervisor", "hi", "ann", webhook=url)
    parent = run(server, "ann", code(f"return (await context.spawn('child', 'hi', webhook={url!r})).id"))
    child = server.http.get(f"{API}/{parent}", headers=headers("ann")).json()["output"]
    shown = [read(server, id, "summary", "ann").json()["webhook"] for id in (own, operators, child)]
    assert shown == [url, None, None]
    assert read(server, child, "summary", "supervisor", "ann").json()["webhook"] == url


def test_steps_and_times_come_in_pages_and_a_large_result_only_by_itself(server, shared_url):
    body = """
        await context.step("large ../?é", lambda: "x" * 16_000_000)
        await asyncio.gather(*(context.step(f"step {n}", lambda: 0) for n in range(119)))
    """
    id = run(server, "supervisor", {"do": [*code(body)["do"], ["flood", 700]]})
    pages = [read(server, id, f"steps?after={after}", "supervisor").json()["steps"] for after in (0, 50, 100)]
    assert [len(page) for page in pages] == [50, 50, 20]
    assert len({step["name"] for page in pages for step in page}) == 120
    assert [step["preview"] for step in pages[0][:2]] == [None, "0"]
    assert read(server, id, "step?name=large+..%2F%3F%C3%A9", "supervisor").json()["result"] == "x" * 16_000_000

    times = [read(server, id, f"times?after={after}", "supervisor").json()["times"] for after in (0, 500, 2**62)]
    assert [len(page) for page in times] == [500, 202, 0]
    with connect(shared_url) as db:
        query = "select to_json(created_at) as time from events where invocation_id = %s order by id"
        assert times[0] + times[1] == [row["time"] for row in db.execute(query, [id])]


def test_bad_parameters_are_refused(server, failed):
    for part, status in [("times?after=-1", 422), ("steps?limit=9", 422), ("step?name=%00", 422), ("step?name=x", 404)]:
        assert read(server, failed, part, "supervisor", "ann").status_code == status, part
    assert read(server, "no-uuid", "summary", "ann").status_code == 404


def test_usage_adds_up_descendants_of_the_same_owner_only(server):
    def spawning(input):
        return code(f"{USE}\n    await (await context.spawn('child', {input!r})).result()")

    id = run(server, "ann", spawning(spawning(code(USE))))
    run(server, "bob", spawning(code(USE)), id=id)
    reply = read(server, id, "usage", "ann").json()
    totals = [(row["is_own"], row["calls"], row["input_tokens"], row["cached_tokens"]) for row in reply["usage"]]
    assert totals == [(True, 1, 100, 40), (False, 2, 200, 80)]
    assert not reply["is_partial"]
    assert read(server, id, "summary", "ann").json()["children"] == 1


def test_usage_counts_what_the_view_does_and_says_when_descendants_are_left_out(server, shared_url):
    counts = {"input_tokens": 1, "output_tokens": 1, "cached_tokens": 0, "reasoning_tokens": 0}
    odd = [{}, {**counts, "model": "\0"}, {**counts, "model": "m", "input_tokens": 1e30}, {**counts, "model": "m"}]
    id = run(server, "ann", script(*(("emit", {"type": "usage", **fields}) for fields in odd)))
    with connect(shared_url) as db:
        assert db.execute("select model from usage where invocation_id = %s", [id]).fetchall() == [{"model": "m"}]
        db.execute(MANY_CHILDREN, ["ann", id])
    reply = read(server, id, "usage", "ann").json()
    assert [(row["model"], row["calls"]) for row in reply["usage"]] == [("m", 1)]
    assert reply["is_partial"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="task groups need Python 3.11")
def test_under_dev_the_message_names_a_failed_assert_and_what_a_group_holds(serve):
    server = serve(APP, dev=True)
    messages = [call(server, input, agent="faulty").json()["error"]["message"] for input in ("assert", "pear")]
    assert messages == [
        "AssertionError: assert total > 0",
        "KeyError: 'pear'\nConnectionError: the warehouse does not know pear",
    ]
    assert get(server, call(server, script(("fail", "why"))).json()["id"])["error"]["message"] == "RuntimeError: why"

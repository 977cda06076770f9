"""Several agents in one service, their caps, and starting later."""

import signal as signals
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest

from agentkit import DurableAgentServer, Retry
from agentkit.errors import SetupError
from agentkit.testing import serve as serve_in_kit
from tests.agents.apps import release, tagged
from tests.support.calls import API, HANG, QUICK_TAKEOVER, call, get, new_id, script, submit, wait_for
from tests.support.waiting import wait_until
from tests.waiting.scripts import code, signal

APP = "tests.agents.apps:app"


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP)


def listed(server, **params):
    return [each["id"] for each in server.http.get(API, params=params).json()["invocations"]]


def agents(server):
    return {agent.pop("name"): agent for agent in server.http.get("/api/agents").json()["agents"]}


def in_seconds(seconds):
    return (datetime.now(timezone(timedelta(hours=2))) + timedelta(seconds=seconds)).isoformat()


def test_a_request_names_its_agent_and_the_listing_filters_by_it(server):
    session = new_id()
    own, spelled, named = (call(server, session_id=session, agent=name).json() for name in (None, "default", "reader"))

    assert [(each["agent"], each["output"]["agent"]) for each in (own, spelled, named)] == [
        *[(None, None)] * 2,
        ("reader", "reader"),
    ]
    assert listed(server, session_id=session, agent="reader") == [named["id"]]
    assert listed(server, session_id=session, agent="default") == [spelled["id"], own["id"]]
    assert call(server, id=named["id"], session_id=session).json()["error"]["code"] == "ID_CONFLICT"


@pytest.mark.parametrize("name", ["Reader", "hidden", "agentkit.on_finish", "agentkit.webhook"])
def test_an_unknown_or_private_agent_is_refused_with_those_that_there_are(server, name):
    reply = call(server, agent=name)

    assert reply.status_code == 422
    assert reply.json()["detail"].endswith("The agents are fragile, reader, single, stubborn.")


def test_the_public_agents_are_listed(server):
    assert list(agents(server)) == [None, "fragile", "reader", "single", "stubborn"]
    assert agents(server)["single"] == {"max_active": 1, "max_active_per_owner": None, "workers": 1}


def test_a_handler_reaches_a_private_agent_but_its_caller_cannot_retry_that(server):
    body = f"""
        try:
            await context.spawn("typo", agent="hiden")
        except ValueError as error:
            assert "none named 'hiden'" in str(error)
        failing = await context.spawn("bad", {script(("fail", "no"))!r}, agent="hidden")
        await asyncio.gather(failing.result(), return_exceptions=True)
        return [failing.id, (await (await context.spawn("good", agent="hidden")).result())["agent"]]
    """
    failed, agent = call(server, code(body)).json()["output"]["result"]

    assert agent == "hidden"
    assert call(server, None, retry_of=failed).status_code == 422


def test_each_agent_has_its_own_retry_policy_and_a_retry_keeps_its_agent(server):
    flaky = script(("fail", "once"), again=[])
    assert call(server, flaky, agent="stubborn").json()["status"] == "completed"

    failed = call(server, flaky, agent="reader").json()
    assert (failed["status"], call(server, None, retry_of=failed["id"]).json()["agent"]) == ("failed", "reader")


def test_an_application_needs_no_handlers_of_its_own(serve):
    server = serve("tests.agents.apps:only_named")

    assert call(server, agent="reader").status_code == 200
    assert call(server).json()["detail"].startswith("agent: name one")


def test_a_process_runs_only_its_agents_and_the_rest_show_as_having_no_worker(serve, db):
    front = serve(APP, agents="default, single")
    id = submit(front, agent="reader")

    assert call(front).json()["output"]["pid"] == front.pid
    assert (agents(front)["reader"]["workers"], get(front, id)["status"]) == (0, "queued")
    metrics = front.http.get("/metrics").text
    assert 'agentkit_agent_workers{agent="reader"} 0' in metrics and 'agent_queued{agent="reader"} 1' in metrics
    worker = serve(APP, agents="reader")
    assert wait_for(front, id)["output"]["pid"] == worker.pid


@pytest.mark.slow
def test_a_deploy_that_adds_an_agent_and_one_that_removes_it_lose_nothing(serve):
    old, new = serve("tests.agents.apps:first"), serve(APP, drain_timeout=0)
    wait_until(lambda: "reader" in agents(old))
    assert call(old, agent="reader").json()["output"]["pid"] == new.pid
    recoverable, fragile = (submit(old, script(("hang", None), again=[]), agent=name) for name in ("reader", "fragile"))
    wait_for(old, recoverable, "active"), wait_for(old, fragile, "active")

    new.signal(signals.SIGTERM)
    new.wait()
    assert call(old).status_code == 200
    assert [get(old, id)["status"] for id in (recoverable, fragile)] == ["queued"] * 2
    serve(APP)
    assert (wait_for(old, recoverable)["status"], wait_for(old, fragile)["error"]["code"]) == (
        "completed",
        "INTERRUPTED",
    )


def test_a_cap_holds_across_replicas_and_a_crash(serve, db):
    servers = serve.several(2, app=APP, **QUICK_TAKEOVER)
    doomed = submit(servers[0], script(("hang", None), again=[]), agent="single")
    wait_for(servers[0], doomed, "active")
    ids = [submit(servers[n % 2], script(("sleep", 0.01)), agent="single") for n in range(10)]
    worker = db.execute("select worker from attempts").fetchone()["worker"]
    victim, survivor = sorted(servers, key=lambda server: f"-{server.pid}-" not in worker)

    victim.kill()

    assert {wait_for(survivor, id)["status"] for id in (doomed, *ids)} == {"completed"}
    spans = db.execute("select started_at, finished_at from attempts order by started_at").fetchall()
    assert len(spans) == 12
    assert all(a["finished_at"] <= b["started_at"] for a, b in pairwise(spans))


@pytest.mark.parametrize("join", ["child.result()", "context.step('in memory', child.result)"])
def test_a_waiting_parent_leaves_its_place_to_its_child(server, join):
    body = f"child = await context.spawn('child', agent='single')\nreturn (await {join})['agent']"

    assert call(server, code(body), agent="single").json()["output"]["result"] == "single"


def test_a_wait_in_memory_goes_on_only_when_it_has_a_place_again(serve, db, tmp_path):
    server = serve(APP, concurrency=2)
    waiter = submit(server, code("return await context.step('in memory', context.wait_for, 'go')"), agent="single")
    other = submit(server, script(("gate", tmp_path / "gate")), agent="single")
    wait_for(server, other, "active")

    signal(server, waiter, "go", 1)
    wait_until(lambda: db.execute("select from _queue where wants_place").fetchall())
    assert db.execute("select from steps").fetchall() == []
    assert call(server).status_code == 200, "it keeps no slot meanwhile"
    (tmp_path / "gate").touch()
    assert wait_for(server, waiter)["output"]["result"] == 1


def test_a_handler_that_gives_up_on_a_wait_goes_on_only_when_it_has_a_place_again(serve, db, tmp_path):
    server = serve(APP)
    body = f"""
        child = await context.spawn("child", {script(("gate", tmp_path / "child"))!r}, agent="single")
        joining = asyncio.ensure_future(context.step("join", child.result))
        await gate("{tmp_path / "give up"}")
        joining.cancel()
        await asyncio.wait([joining])
        await context.step("gone on", lambda: 1)
    """
    parent = submit(server, code(body), agent="single")
    wait_until(lambda: db.execute("select from attempts").rowcount == 2)

    (tmp_path / "give up").touch()
    wait_until(lambda: db.execute("select from _queue where wants_place").fetchall())
    assert db.execute("select from steps").fetchall() == []
    (tmp_path / "child").touch()
    assert wait_for(server, parent)["status"] == "completed"


def test_a_question_is_answered_only_to_the_agent_that_asked_it(server):
    opening = (
        "from agentkit.memory.conversation import Conversation\nturn = await Conversation.open(context, 'asked')\n"
    )
    asking = code(opening + "ids = turn.ask({'pay?': None})\nturn.save()\nreturn ids")
    (id,) = call(server, asking, session_id="asked", agent="reader").json()["output"]["result"]

    answering = code(opening + f"return turn.answer({id!r})")
    replies = [call(server, answering, session_id="asked", agent=name) for name in (None, "single", "reader")]
    assert [reply.status_code for reply in replies] == [409, 409, 200]


def test_the_responses_api_chooses_a_public_agent_by_its_model(serve, db):
    server = serve(APP, responses=True)
    for model in ("reader", "hidden", "gpt"):
        server.http.post("/v1/responses", json={"model": model, "input": "hi"})

    rows = db.execute("select agent from invocations order by created_at")
    assert [row["agent"] for row in rows] == ["reader", None, None]


def test_a_busy_session_does_not_keep_a_capped_agent_from_the_only_slot(serve, tmp_path):
    server = serve(APP, concurrency=1)
    submit(server, script(("gate", tmp_path / "gate")), session_id="s")
    capped = submit(server, agent="single")
    turns = [submit(server, session_id="s") for _ in range(20)]

    (tmp_path / "gate").touch()

    assert wait_for(server, capped)["started_at"] < wait_for(server, turns[-1])["started_at"]


def test_the_settings_cap_the_applications_own_handlers_and_each_owners_queue(serve):
    server = serve(APP, max_active_per_owner=1, max_queued_per_owner=2)
    wait_for(server, submit(server, HANG), "active")

    replies = [call(server, background=True) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert "max_queued_per_owner" in replies[2].json()["detail"] and replies[2].headers["retry-after"]
    assert server.http.post(API, json={"id": new_id()}, headers={"x-owner": "other"}).status_code == 200


def test_an_invocation_starts_at_its_run_at_and_holds_nothing_until_then(server):
    session, far, near = new_id(), in_seconds(3600), in_seconds(0.3)
    delayed = submit(server, session_id=session, run_at=far)

    (wait,) = get(server, delayed)["waiting_for"]
    assert (wait["kind"], datetime.fromisoformat(wait["until"].replace("Z", "+00:00"))) == (
        "start",
        datetime.fromisoformat(far),
    )
    assert listed(server, session_id=session, waiting=True, status="queued") == [delayed]
    started = call(server, session_id=session, run_at=near).json()["started_at"]
    assert datetime.fromisoformat(started.replace("Z", "+00:00")) >= datetime.fromisoformat(near)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"run_at": "2030-01-01T07:00:00"}, "timezone"),
        ({"run_at": "2030-01-01"}, "a time with a zone"),
        ({"run_at": 60}, "a time with a zone"),
        ({"run_at": "9999-12-31T23:59:59-12:00"}, "between the years"),
        ({"run_at": "2030-01-01T07:00:00Z", "session_id": "s", "on_busy": "interrupt"}, "on_busy"),
        ({"agent": ""}, "agent"),
    ],
)
def test_a_bad_time_or_name_is_refused_with_its_cause(server, fields, cause):
    reply = call(server, **fields)

    assert reply.status_code == 422 and cause in reply.json()["detail"]


def test_the_testing_kit_reaches_a_private_agent_and_skips_to_a_run_at(database_url):
    with serve_in_kit(release(hidden={"public": False}), database_url=database_url) as agent:
        run = agent.start("hi", agent="hidden", run_at=datetime.now(timezone.utc) + timedelta(days=2))
        agent.skip(days=1)
        assert run.status() == "queued"
        agent.skip(days=1)
        assert run.result()["agent"] == "hidden"


@pytest.mark.parametrize(
    ("name", "options"),
    [("", {}), ("a b", {}), ("default", {}), ("taken", {}), (None, {}), ("a", {"max_active": 0}), ("a", {"retry": 3})],
)
def test_a_bad_agent_is_refused_where_it_is_declared(name, options):
    app = DurableAgentServer()
    app.agent("taken")

    with pytest.raises((ValueError, TypeError)):
        app.agent(name, **options)


@pytest.mark.parametrize(
    ("declare", "settings", "cause"),
    [
        (lambda app: app.agent("idle"), {}, "'idle' has no invoke handler"),
        (lambda app: app.agent("a", retry=Retry()).invoke(tagged), {}, "'a' has none"),
        (lambda app: app.schedule("s", "0 7 * * *", agent="nobody"), {}, "is for 'nobody'"),
        (lambda _: None, {"agents": "readr"}, "names 'readr', but the agents are default, reader"),
        (lambda _: None, {"webhook_urls": "https://example.com"}, "webhook_secret"),
    ],
)
def test_what_cannot_work_is_refused_at_startup(database_url, declare, settings, cause):
    app = release(reader={})
    declare(app)

    with pytest.raises(SetupError, match=cause), serve_in_kit(app, database_url=database_url, **settings):
        pass


def test_an_operator_reaches_a_private_agent_but_no_built_in_one(serve):
    server = serve(APP, operator_token="0perator", schedules=True)
    schedule = {"cron": "0 7 1 1 *", "agent": "hidden"}
    assert server.http.put("/api/schedules/yearly", json=schedule).status_code == 422

    server.http.headers["Authorization"] = "Bearer 0perator"
    assert list(agents(server)) == [None, "fragile", "hidden", "reader", "single", "stubborn"]
    assert call(server, agent="hidden").json()["output"]["agent"] == "hidden"
    assert server.http.put("/api/schedules/yearly", json=schedule).status_code == 200
    assert call(server, agent="agentkit.on_finish").status_code == 422

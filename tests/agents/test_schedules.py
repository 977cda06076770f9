"""Schedules in code and over HTTP, and the times at which they tick."""

import signal
from datetime import datetime

import pytest
from litestar.params import FromPath

from agentkit import DurableAgentServer
from agentkit.config.cron import next_tick
from agentkit.errors import SetupError
from agentkit.testing import serve as serve_in_kit
from tests.agents.apps import release
from tests.support.calls import HANG, new_id
from tests.support.waiting import wait_until

TICKING = "tests.agents.apps:ticking"
PATH = "/api/schedules"
YEARLY = {"cron": "0 0 1 1 *"}


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve("tests.agents.apps:app", schedules=True)


@pytest.fixture
def http(server):
    """As an owner of this test's own."""
    server.http.headers["x-owner"] = new_id()
    return server.http


def ticks(db):
    return db.execute("select run_at, input, agent, status from invocations order by created_at").fetchall()


def test_replicas_fire_each_tick_once_and_a_deploy_changes_the_schedule_for_good(serve, db):
    old = serve.several(2, app=TICKING)
    wait_until(lambda: len(ticks(db)) >= 2)
    serve(TICKING, env={"TICK_INPUT": "v2"})
    wait_until(lambda: ticks(db)[-1]["input"] == "v2")
    old[0].signal(signal.SIGTERM)
    serve(TICKING)
    count = len(ticks(db))
    wait_until(lambda: len(ticks(db)) >= count + 2)

    fired = ticks(db)
    assert len({tick["run_at"] for tick in fired}) == len(fired)
    assert [tick["input"] for tick in fired] == sorted(tick["input"] for tick in fired)
    assert (fired[0]["agent"], fired[0]["status"]) == ("hidden", "completed")


def test_downtime_is_made_up_for_with_one_invocation(serve, db):
    server = serve(schedules=True)
    server.http.put(f"{PATH}/new year", json=YEARLY)
    server.kill()
    db.execute("update _schedules set next_at = next_at - interval '5 years'")

    server = serve(schedules=True)
    schedule = wait_until(lambda: (found := server.http.get(f"{PATH}/new year").json())["last_invocation_id"] and found)

    assert len(ticks(db)) == 1 and int(schedule["next_at"][:4]) == ticks(db)[0]["run_at"].year + 5


def test_ticks_are_skipped_while_the_last_is_unfinished(serve, db):
    server = serve(schedules=True)
    server.http.put(f"{PATH}/slow", json={"cron": "* * * * * *", "input": HANG})

    wait_until(lambda: 'ticks_total{outcome="skipped"} 0' not in server.http.get("/metrics").text)
    assert len(ticks(db)) == 1


def test_an_owner_puts_reads_lists_and_deletes_its_own(http):
    body = {"cron": " 0  7 * * mon-fri ", "timezone": "europe/paris ", "input": {"a": "\0"}, "agent": "reader"}
    stored = http.put(f"{PATH}/résumé 1", json=body).json()
    http.put(f"{PATH}/a", json=YEARLY)

    assert (stored["cron"], stored["input"], stored["in_code"]) == ("0 7 * * mon-fri", {"a": "\0"}, False)
    assert http.put(f"{PATH}/résumé 1", json=body).json() == http.get(f"{PATH}/résumé 1").json() == stored
    page = http.get(PATH, params={"limit": 1}).json()
    assert [schedule["name"] for schedule in page["schedules"]] == ["a"]
    assert http.get(PATH, params={"cursor": page["next_cursor"]}).json() == {"schedules": [stored], "next_cursor": None}

    stranger = {"x-owner": new_id()}
    assert http.get(PATH, headers=stranger).json()["schedules"] == []
    assert [http.request(verb, f"{PATH}/a", headers=stranger).status_code for verb in ("GET", "DELETE")] == [404] * 2
    assert [http.request(verb, f"{PATH}/a").status_code for verb in ("DELETE", "GET", "DELETE")] == [204, 404, 404]


@pytest.mark.parametrize(
    ("name", "body", "status", "cause"),
    [
        ("s", {"cron": "61 * * * *"}, 422, "bad minute"),
        ("s", {"cron": "every day"}, 422, "number of fields"),
        ("s", {"cron": "0 0 30 2 *"}, 422, "bad day-of-month"),
        ("s", {"cron": "\0 * * * *"}, 422, "bad minute"),
        ("s", {**YEARLY, "timezone": "Mars/Olympus"}, 422, "not a time zone"),
        ("s", {**YEARLY, "timezone": "../../etc/passwd"}, 422, "not a time zone"),
        ("s", {**YEARLY, "timezone": "Europe"}, 422, "not a time zone"),
        ("s", {**YEARLY, "agent": "hidden"}, 422, "none named"),
        ("s", {**YEARLY, "priority": 1}, 422, "priority"),
        ("s", {**YEARLY, "input": "x" * 70_000}, 413, "65536 bytes"),
        ("s", {**YEARLY, "timezone": "__init__/x"}, 422, "not a time zone"),
        ("s", {**YEARLY, "timezone": "localtime"}, 422, "not a time zone"),
        ("a%00", YEARLY, 422, "printable"),
        ("n" * 129, YEARLY, 422, "128"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_schedule_is_refused_with_its_cause(http, name, body, status, cause):
    reply = http.put(f"{PATH}/{name}", json=body)

    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert http.get(PATH).json()["schedules"] == []


def test_an_owner_has_at_most_a_hundred(http):
    replies = [http.put(f"{PATH}/{number}", json=YEARLY) for number in (*range(101), 0)]

    assert [reply.status_code for reply in replies] == [200] * 100 + [409, 200]
    assert replies[100].json()["error"]["code"] == "TOO_MANY_SCHEDULES"


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/api/schedules/{id:str}", "/api/schedules/{id:str}/run", "/api/{kind:str}/{id:str}"])
def test_all_the_routes_give_way_to_a_program_that_has_one_there(database_url, path):
    app = release()
    app.settings = app.settings.model_copy(update={"schedules": True})

    @app.post(path)
    async def own(id: FromPath[str]) -> str:
        return id

    with serve_in_kit(app, database_url=database_url) as agent:
        assert agent.http.post(path.replace(":str", "").format(id=7, kind="schedules")).text == "7"
        assert agent.http.get(PATH).status_code == 404


def test_the_routes_are_off_unless_asked_for(serve):
    assert serve().http.put(f"{PATH}/s", json=YEARLY).status_code == 404


@pytest.mark.parametrize(("cron", "zone", "cause"), [("0 25 * * *", "UTC", "bad hour"), ("0 7 * * *", "Paris", "zone")])
def test_a_bad_schedule_in_code_is_refused_where_it_is_declared(cron, zone, cause):
    with pytest.raises(SetupError, match=f"'digest' is refused.*{cause}"):
        DurableAgentServer().schedule("digest", cron, timezone=zone)


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 7 * * *", "03-27 06:00", ["03-28 05:00", "03-29 05:00"]),
        ("30 2 * * *", "03-27 12:00", ["03-28 01:00", "03-29 00:30"]),  # 02:30 does not exist that night
        ("30 2 * * *", "10-30 12:00", ["10-31 00:30", "11-01 01:30"]),  # 02:30 comes twice
        ("30 2 * * *", "10-31 01:10", ["11-01 01:30"]),  # asked between the two
        ("0 * * * *", "10-30 23:30", ["10-31 00:00", "10-31 01:00", "10-31 02:00"]),
    ],
)
def test_ticks_in_paris_are_right_across_daylight_saving(cron, after, expected):
    time, found = datetime.fromisoformat(f"2027-{after}+00:00"), []
    for _ in expected:
        time = next_tick(cron, "Europe/Paris", time)
        found.append(f"{time:%m-%d %H:%M}")

    assert found == expected

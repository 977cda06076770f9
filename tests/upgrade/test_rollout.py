"""A deploy from the release to today's code: fill, migrate, run side by side, kill the old server.

Each fixture is a stage that builds on the one before, so the tests stand in the order of the stages.
"""

import json
from itertools import islice
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.calls import API, call, events, follow, get, submit
from tests.support.postgres import connect
from tests.upgrade.load import Load
from tests.upgrade.stored import BUSY, FINISHED, Roles, assert_same, fill, through_http, through_views
from tests.upgrade.versions import caller, wait_for, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def db(site):
    with connect(site.url) as connection:
        yield connection


@pytest.fixture(scope="module")
def old_server(site, old):
    return site.serve(old)


@pytest.fixture(scope="module")
def before(site, old_server, postgres, released_sql):
    """What the release stored, and how it showed that."""
    unfinished, roles = fill(site, old_server), Roles(postgres, site, released_sql)
    return SimpleNamespace(
        unfinished=unfinished,
        roles=roles,
        reach={role: roles.reach(role) for role in ("analyst", "submitter")},
        rows=through_views(site, *FINISHED),
        replies=through_http(old_server, *FINISHED),
        busy_rows=through_views(site, BUSY),
        busy_replies=through_http(old_server, BUSY),
        metrics=metrics_of(old_server),
        cursor=old_server.http.get(API, params={"limit": 2}).json()["next_cursor"],
    )


@pytest.fixture(scope="module")
def migration(site, before, old_server, new):
    with Load(site, old_server) as load:
        load.let_run()
        said = site.command(new, "migrate")
        load.let_run()
    return SimpleNamespace(load=load, said=said)


@pytest.fixture(scope="module")
def overlap(site, migration, old_server, new):
    """A new server starts beside the old one, which has just begun a run that waits at the gate `straddling`."""
    straddling = submit(caller(old_server, "later"), {"steps": ["a"], "gate": "straddling", "later_steps": ["b"]})
    wait_until(lambda: site.ledger(straddling))
    with Load(site, old_server) as load:
        load.let_run()
        load.servers.append(site.serve(new))
        load.let_run()
    return SimpleNamespace(load=load, new_server=load.servers[1], straddling=straddling)


@pytest.fixture(scope="module")
def survivor(overlap, old_server):
    """The new server, once the old one has been killed."""
    old_server.kill()
    return overlap.new_server


def metrics_of(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {(family.name, family.type) for family in families}


def assert_all_reads_as_before(site, server, before):
    assert_same(through_views(site, *FINISHED), before.rows)
    assert_same(through_views(site, BUSY), before.busy_rows)
    assert_same(through_http(server, *FINISHED), before.replies)
    assert_same(through_http(server, BUSY), before.busy_replies)


def test_clients_of_the_old_server_notice_nothing_of_the_migration(migration, site, new, db):
    migration.load.assert_unharmed(db)
    assert "Migrated" in migration.said
    assert "up to date" in site.command(new, "migrate", "--check")


def test_after_the_migration_the_old_server_reads_everything_as_before(migration, site, old_server, before):
    assert_all_reads_as_before(site, old_server, before)


def test_the_releases_migrate_leaves_the_upgraded_schema_alone(migration, site, old, new, old_server, before):
    assert "up to date" in site.command(old, "migrate")
    assert "up to date" in site.command(old, "migrate", "--check")
    assert "up to date" in site.command(new, "migrate", "--check")
    assert_all_reads_as_before(site, old_server, before)


def test_sessions_stay_in_order_while_a_new_server_joins_and_both_take_calls(overlap, db):
    overlap.load.assert_unharmed(db)


def test_the_new_server_reads_everything_as_the_old_one_did(overlap, site, before):
    assert all(before.rows.values())
    assert before.replies["ann"]["remembered"]["about_bees"] == ["'ann' keeps bees"]
    assert_all_reads_as_before(site, overlap.new_server, before)


def test_a_stream_from_the_old_server_resumes_on_the_new_one_while_the_old_finishes_the_run(overlap, site, old_server):
    there, here, id = caller(old_server, "later"), caller(overlap.new_server, "later"), overlap.straddling
    with follow(there, id) as live:
        first = list(islice(live, 2))
    with follow(here, id, after=first[-1].id) as live:
        site.open("straddling")
        rest = list(live)
    assert [event.type for event in first + rest] == ["run.started", "worked", "worked", "run.completed"]
    assert first + rest == events(here, id)
    assert rest[-1].data["output"]["pid"] == old_server.pid


def test_a_stream_from_the_new_server_resumes_on_the_old_one(overlap, site, old_server):
    there, here = caller(old_server, "later"), caller(overlap.new_server, "later")
    id = submit(here, {"steps": ["a"], "gate": "resumed", "later_steps": ["b"]})
    with follow(here, id) as live:
        first = list(islice(live, 2))
    with follow(there, id, after=first[-1].id) as live:
        site.open("resumed")
        rest = list(live)
    assert [event.type for event in first + rest] == ["run.started", "worked", "worked", "run.completed"]
    assert rest[-1].data["output"]["pid"] == overlap.new_server.pid


def test_the_old_server_cancels_what_the_new_one_runs(overlap, old_server):
    there, here = caller(old_server, "later"), caller(overlap.new_server, "later")
    id = submit(there, {"gate": "never"}, session_id="cancelled")
    wait_for(here, id, "active")
    assert there.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"
    assert call(there, {}, session_id="cancelled").status_code == 200


def test_the_run_in_flight_is_recovered_without_repeating_its_steps_and_its_session_goes_on(
    survivor, site, before, old_server
):
    busy, running = caller(survivor, BUSY), before.unfinished.running
    site.open("in-flight")
    assert [wait_for(busy, id)["output"]["metadata"] for id in before.unfinished.queued] == [{"n": "1"}, {"n": "2"}]

    recovered = get(busy, running, include="attempts")
    assert [attempt["outcome"] for attempt in recovered["attempts"]] == ["crashed", "completed"]
    context = {"attempt": 2, "is_recovery": True, "recovery_reason": "crash", "owner": BUSY}
    assert context.items() <= recovered["output"].items()
    assert [step["pid"] for step in recovered["output"]["steps"]] == [old_server.pid, old_server.pid, survivor.pid]
    assert site.ledger(running) == ["plan", "search", "write"]
    assert site.ledger("in-flight") == ["start 0", "start 0", "end 0", "start 1", "end 1", "start 2", "end 2"]
    types = ["run.started", "worked", "worked", "run.started", "worked", "run.completed"]
    assert [(event.id, event.type) for event in events(busy, running)] == list(enumerate(types, 1))


def test_what_had_finished_is_whole_after_the_kill(survivor, site, before):
    assert_same(through_views(site, *FINISHED), before.rows)
    assert_same(through_http(survivor, *FINISHED), before.replies)


def test_an_old_id_still_refuses_another_input(survivor, before):
    reply = call(caller(survivor), {"another": "input"}, id=before.replies[""]["listed"][0]["id"])
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "ID_CONFLICT")


def test_a_cursor_from_the_release_leads_to_the_next_page(survivor, before):
    page = survivor.http.get(API, params={"cursor": before.cursor}).json()["invocations"]
    assert [each["id"] for each in page] == [each["id"] for each in before.replies[""]["listed"][2:]]


def test_old_transcripts_and_memories_can_be_added_to(survivor, before):
    ann, earlier = caller(survivor, "ann"), before.replies["ann"]["remembered"]
    more = {"items": ["more"], "remember": ["Likes tea", "Has a cat"]}
    assert call(ann, more, session_id="customer-7").status_code == 200
    now = ann.http.get("/remembered").json()
    assert now["transcript"] == [*earlier["transcript"], "more"]
    assert (now["memories"][0]["content"], now["memories"][1:]) == ("Has a cat", earlier["memories"])


def test_the_roles_keep_their_grants_and_gain_none(survivor, before):
    assert {role: before.roles.reach(role) for role in before.reach} == before.reach
    id = before.roles.submit({"steps": ["one"]})
    assert wait_for(caller(survivor, "sql"), id)["status"] == "completed"
    with before.roles.connect("analyst") as analyst:
        views = ("invocations", "events", "attempts", "steps", "sessions", "workers")
        for view in (*views, "agentkit_memory.transcripts", "agentkit_memory.memories"):
            assert analyst.execute(f"select * from {view}").fetchall(), view


def test_the_users_own_views_show_new_rows_too(survivor, db):
    id = call(caller(survivor, "later"), {"steps": ["one"]}).json()["id"]
    assert db.execute("select status from reports.everything where id = %s", [id]).fetchall() == [
        {"status": "completed"}
    ]
    for view in ("events", "attempts", "steps", "sessions", "workers", "transcripts", "memories"):
        assert db.execute(f"select * from reports.{view}").fetchall(), view


def test_every_metric_of_the_release_is_still_there(survivor, before):
    assert before.metrics
    assert before.metrics <= metrics_of(survivor)


def test_the_releases_client_calls_the_new_server(survivor, site, old):
    site.copy("calling.py")
    assert json.loads(old.run("calling.py", survivor.url, cwd=site.folder)) == {
        "invoked": {"n": 1},
        "streamed": ["run.started", "worked", "run.completed"],
        "waited": "completed",
        "resumed": [2],
        "read": {"n": 1},
        "listed": [{"steps": ["one"]}, {"n": 1}],
        "cancelled": "cancelled",
        "refused": [418, "REFUSED", "No."],
        "awaited": ["run.started", "run.completed"],
    }


def test_the_releases_commands_list_show_and_cancel_and_todays_print_the_same(survivor, site, old, new):
    user = caller(survivor, "operator")
    id = submit(user, {"steps": ["one"], "emit": [{"type": "parked"}], "gate": "never"})
    with follow(user, id) as live:
        next(event for event in live if event.type == "parked")

    def printed(version, *arguments):
        return json.loads(site.command(version, "invocations", *arguments, "--json"))

    assert printed(old, "cancel", id)["status"] == get(user, id)["status"] == "cancelled"
    listed, shown = printed(old, "list", "--owner", "operator"), printed(old, "show", id)
    assert [each["id"] for each in listed] == [id]
    assert (shown["input"]["gate"], [step["name"] for step in shown["steps"]]) == ("never", ["one"])
    assert_same(printed(new, "list", "--owner", "operator"), listed)
    assert_same(printed(new, "show", id), shown)


def test_the_releases_purge_deletes_what_has_finished_and_nothing_else(survivor, site, old):
    user = caller(survivor, "later")
    finished, unfinished = call(user, {"steps": ["one"]}).json()["id"], submit(user, {"gate": "purged"})
    remembered = caller(survivor).http.get("/remembered").json()

    assert json.loads(site.command(old, "purge", "--older-than", "0s", "--json"))["purged"] > 0
    left = through_views(site, *FINISHED)
    assert [left[f"agentkit.{view}"] for view in ("invocations", "events", "attempts", "steps")] == [[]] * 4
    assert caller(survivor).http.get("/remembered").json() == remembered
    assert call(user, {"another": "input"}, id=finished).status_code == 200
    site.open("purged")
    assert wait_for(user, unfinished)["status"] == "completed"

"""`agentkit deployments`, with the real SDK, a stand-in workspace and real Postgres."""

import json

import psycopg
import pytest

from agentkit.deploy import apps as deployed_apps
from agentkit.store.migrations.migrate import migrate
from tests.support.deploying import BROUGHT, DELETE, FOLDER, OWNER, SCHEMAS, database_of

REMEMBER = "create table {memory}.notes as select 'likes tea' as note"
RECALL = "select note from {memory}.notes"


def test_the_list_shows_every_page_of_deployments_and_no_other_app(agentkit, apps):
    assert (agentkit("deployments", "list"), agentkit("deployments", "list", "--json")) == ("", "[]\n")
    for name in ("one", "two", "three"):
        apps.add(name)
    agentkit("deploy")
    apps.add("asleep", description=apps.apps["shop"]["description"], compute_status={"state": "STOPPED"})

    assert [line.split() for line in agentkit("deployments", "list").splitlines()] == [
        ["NAME", "STATUS", "SERVER", "CREATOR", "URL"],
        ["asleep", "stopped", "agentkit", "-", "https://asleep.apps.example.com"],
        ["shop", "running", "agentkit", OWNER, "https://shop.apps.example.com"],
    ]
    assert json.loads(agentkit("deployments", "list", "--json"))[1]["database"] == database_of(apps.apps["shop"])


def test_deleting_asks_first(agentkit, apps):
    agentkit("deploy")
    for answer in ("n\n", "\n", ""):
        shown = agentkit.refusal("deployments", "delete", "shop", stdin=answer)
        assert "Drop agentkit_shop_app (invocations and events) from" in shown
        assert "Nothing was deleted" in shown
    assert agentkit("deployments", "delete", "shop", stdin="y\n").startswith("Deleted shop.")
    assert apps.apps == {}


@pytest.mark.slow
def test_memories_outlive_a_deployment_and_serve_the_next_one_of_its_name(agentkit, apps):
    agentkit("deploy")
    with agentkit.as_app("shop") as settings:
        assert migrate(settings)
    agentkit.query_as_app("shop", REMEMBER)

    assert "Transcripts and memories stay" in agentkit(*DELETE)
    assert (apps.apps, apps.files.contents, agentkit.schemas()) == ({}, {}, ["agentkit_shop_app_memory"])

    agentkit("deploy")
    with agentkit.as_app("shop") as settings:
        assert migrate(settings)
    agentkit.query_as_app("shop", "alter table {memory}.notes add column seen date")
    assert agentkit.query_as_app("shop", RECALL) == [("likes tea",)]


@pytest.mark.slow
def test_kept_memories_can_be_deleted_later_with_the_project_that_held_them(agentkit, apps):
    agentkit("deploy")
    agentkit.query_as_app("shop", REMEMBER)
    agentkit(*DELETE)
    assert "--delete-memory" in agentkit.refusal(*DELETE)

    assert agentkit(*DELETE, "--delete-memory") == "Deleted shop.\n"
    assert (apps.projects.names, agentkit.schemas()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("more", ["table", "branch", "deployment"])
def test_a_provided_project_stays_if_it_has_come_to_hold_more(agentkit, apps, lakebase, more):
    agentkit("deploy")
    if more == "table":
        with lakebase.administer() as db:
            db.execute("create table public.orders ()")
    elif more == "branch":
        lakebase.add_branch("projects/agentkit-shop", "experiment")
    else:
        agentkit("deploy", "till", "--database", "projects/agentkit-shop")

    assert "holds more than this deployment" in agentkit(*DELETE, "--delete-memory")
    assert apps.projects.names == ["projects/agentkit-shop"]
    assert not set(SCHEMAS) & set(agentkit.schemas())


@pytest.mark.slow
def test_deployments_share_a_brought_database_without_meeting_and_never_drop_it(agentkit, apps):
    apps.projects.add("mine", OWNER)
    for name in ("shop", "shop-memory"):
        agentkit("deploy", name, "--database", "projects/mine")
        agentkit.query_as_app(name, REMEMBER)
    assert f"in {BROUGHT}\n" in agentkit("deploy", "--dry-run")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        agentkit.query_as_app("shop-memory", "select from agentkit_shop_app_memory.notes")

    assert f"deployments delete shop --database {BROUGHT} --delete-memory" in agentkit(*DELETE)
    agentkit(*DELETE, "--database", BROUGHT, "--delete-memory")
    assert agentkit.query_as_app("shop-memory", RECALL) == [("likes tea",)]

    agentkit("deployments", "delete", "shop-memory", "--yes", "--delete-memory")
    assert (apps.projects.names, agentkit.schemas()) == (["projects/mine"], [])
    with agentkit.lakebase.administer() as db:
        assert db.execute("select from pg_roles where rolname ~ '^agentkit_shop'").rowcount == 0


def test_a_colleague_can_redeploy_and_is_told_what_deleting_needs(agentkit, apps, lakebase):
    colleague = "colleague@example.com"
    agentkit("deploy")
    assert "needs CREATEROLE" in agentkit.refusal(
        "deploy", "till", "--database", "projects/agentkit-shop", user=colleague
    )
    agentkit("deploy", user=colleague)
    agentkit("deploy")

    grant = agentkit.refusal(*DELETE, user=colleague).partition("can run: ")[2]
    with psycopg.connect(lakebase.url("127.0.0.1", OWNER), password=lakebase.token_of(OWNER)) as db:
        db.execute(grant)
    assert f"{FOLDER} stays" in agentkit(*DELETE, "--delete-memory", user=colleague)
    assert (apps.apps, agentkit.schemas()) == ({}, [])


def test_a_deletion_that_fails_at_any_change_can_be_run_again(agentkit, apps):
    agentkit("deploy")
    messages, result = agentkit.run_through_faults(*DELETE, "--delete-memory")
    assert len(messages) == 8
    assert 'There is no deployment "shop"' in result.stderr  # the last reply that was lost was the project's
    assert (apps.apps, apps.files.contents, apps.projects.names, agentkit.schemas()) == ({}, {}, [], [])


def test_a_slow_deletion_holds_up_only_the_next_deploy_of_its_name(agentkit, apps, monkeypatch):
    agentkit("deploy")
    principal = apps.apps["shop"]["service_principal_client_id"]
    monkeypatch.setattr(deployed_apps, "_SECONDS_TO_WATCH_DELETION", 0)
    apps.looks_to_delete = 12

    for _ in range(2):
        assert "Databricks is still removing the app" in agentkit(*DELETE, "--delete-memory")
    assert (apps.projects.names, agentkit.schemas()) == ([], [])
    assert "deleting" in agentkit("deployments", "list")

    assert "[1/8] Wait until the old app shop is deleted" in agentkit.run("deploy").stderr
    assert apps.apps["shop"]["service_principal_client_id"] != principal
    assert agentkit.query_as_app("shop", "select current_user") == [("agentkit_shop_app",)]


def test_an_app_whose_database_has_gone_can_still_be_deleted(agentkit, apps):
    agentkit("deploy")
    apps.projects.remove("projects/agentkit-shop")
    assert "was not found" in agentkit.refusal("deploy")
    agentkit(*DELETE)
    assert apps.apps == {}

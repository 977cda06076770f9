"""`agentkit deploy`, with the real SDK, a stand-in workspace and real Postgres."""

import pytest

from agentkit.deploy import apps as deployed_apps
from agentkit.deploy import steps
from tests.support.deploying import BROUGHT, DELETE, FOLDER, OWNER, SCHEMAS, database_of
from tests.support.workspace import Refusal

GENIE = '[[tools]]\nname = "ask"\nkind = "genie"\ntarget = "01ef2c4a"\n'


def test_a_first_deploy_provides_a_database_and_an_app_and_prints_the_url(agentkit, apps):
    agentkit.configure(f'[auth.user]\nadditional_api_scopes = ["files.files"]\n{GENIE}')
    (agentkit.root / ".env").write_text("DATABASE_URL=postgresql://127.0.0.1:1/local\n")

    result = agentkit.run("deploy", env={"PGPASSWORD": "for the local database"})

    app = apps.apps["shop"]
    assert result.stdout == f"{app['url']}\n", result.output
    assert "[2/7] Create the Lakebase project projects/agentkit-shop" in result.stderr
    assert database_of(app) == "projects/agentkit-shop/branches/trunk/databases/databricks-postgres"
    assert app["user_api_scopes"] == ["files.files", "genie"]
    assert app["description"] == "Deployed by AgentKit (server: agentkit). User authorization: on."
    assert app["active_deployment"]["health_check"] == {"path": "/readyz"}
    assert apps.snapshots["shop"]["main.py"] == (agentkit.root / "main.py").read_bytes()
    assert ".env" not in apps.snapshots["shop"]
    assert agentkit.schemas() == SCHEMAS


def test_a_dry_run_shows_the_plan_and_changes_nothing(agentkit):
    agentkit.configure(GENIE)
    with agentkit.changing_nothing():
        plan = agentkit("deploy", "--dry-run")
    for expected in ("Create the Lakebase project", "Create the app shop", "the scopes genie", FOLDER, "  main.py\n"):
        assert expected in plan


def test_a_second_deploy_reuses_everything_and_leaves_no_stale_file(agentkit, apps):
    (agentkit.root / "old").write_text("a file, where there will be a folder")
    agentkit("deploy")
    principal = apps.apps["shop"]["service_principal_client_id"]
    (agentkit.root / "old").unlink()
    (agentkit.root / "old").mkdir()
    (agentkit.root / "old" / "café menu.bin").write_bytes(b"\r\n\x00\xff\n")
    apps.apps["shop"]["compute_status"] = {"state": "STOPPED"}

    agentkit("deploy")

    assert {path: data for path, data in apps.snapshots["shop"].items() if path.startswith("old")} == {
        "old/café menu.bin": b"\r\n\x00\xff\n"
    }
    assert apps.apps["shop"]["service_principal_client_id"] == principal
    assert apps.projects.names == ["projects/agentkit-shop"]


def test_new_access_as_the_user_needs_the_flag_and_keeps_what_others_added(agentkit, apps):
    agentkit("deploy")
    app = apps.apps["shop"]
    secret = {"name": "key", "secret": {"scope": "s", "key": "k", "permission": "READ"}}
    app.update(user_api_scopes=["sql"], resources=[secret], description=f"Our shop. {app['description']}")

    agentkit.configure("[auth.user]\nrequired = true\n")
    assert "turn on user authorization. If that is intended, add --allow-user-scope-update" in agentkit.refusal(
        "deploy"
    )
    agentkit("deploy", "--allow-user-scope-update")
    assert "Update" not in agentkit("deploy", "--dry-run")

    agentkit.configure(GENIE)
    assert "request the scopes genie" in agentkit.refusal("deploy", "--dry-run")
    agentkit("deploy", "--allow-user-scope-update")
    assert app["user_api_scopes"] == ["sql", "genie"]
    assert [each["name"] for each in app["resources"]] == ["key", "agentkit-database"]
    assert app["description"].startswith("Our shop.")
    assert "Update" not in agentkit("deploy", "--dry-run")


def test_a_workspace_without_the_forwarding_switch_takes_redeploys_and_new_scopes(agentkit, apps):
    apps.shows_forwarding = False
    agentkit.configure(GENIE)
    agentkit("deploy")
    assert "Update" not in agentkit("deploy", "--dry-run")
    agentkit("tools", "add", "sql")
    assert "request the scopes sql" in agentkit.refusal("deploy")
    agentkit("deploy", "--allow-user-scope-update")
    assert apps.apps["shop"]["user_api_scopes"] == ["genie", "sql"]


def test_an_app_without_a_record_of_user_authorization_is_judged_by_its_scopes(agentkit, apps):
    app = apps.add("shop", description="Deployed by AgentKit (server: agentkit)", forward_user_access_token=True)
    agentkit.configure("[auth.user]\nrequired = true\n")
    assert "turn on user authorization" in agentkit.refusal("deploy")
    app["user_api_scopes"] = ["sql"]
    assert "user authorization" not in agentkit("deploy", "--dry-run")
    app["forward_user_access_token"] = False
    assert "Turn on its forward_user_access_token" in agentkit.refusal("deploy", "--allow-user-scope-update")


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [(409, "RESOURCE_CONFLICT"), (400, "BAD_REQUEST")], ids=str)
def test_a_deployment_that_gets_in_first_is_waited_for(agentkit, apps, workspace, monkeypatch, refusal):
    agentkit("deploy")
    answer, rivals = workspace.answer, ["one", "two"]

    def after_a_rival(call):
        if call.method == "POST" and call.path.endswith("/deployments") and rivals:
            apps.redeploy("shop")
            raise Refusal(*refusal, f"Deployment {rivals.pop()} is in progress.")
        return answer(call)

    monkeypatch.setattr(workspace, "answer", after_a_rival)
    monkeypatch.setattr(deployed_apps, "_PAUSES_AFTER_CONFLICTS", (0, 0))
    (agentkit.root / "new.txt").write_text("new")
    agentkit("deploy")
    assert (rivals, apps.snapshots["shop"]["new.txt"]) == ([], b"new")
    rivals += ["one", "two", "three"]
    assert "Deployment one is in progress." in agentkit.failure("deploy")


def test_a_scope_that_only_apps_knows_to_be_wrong_is_refused_before_anything_is_billed(agentkit, apps):
    agentkit.configure('[auth.user]\nadditional_api_scopes = ["geenie"]\n')
    assert "The specified scope geenie is not a valid scope" in agentkit.failure("deploy")
    assert (apps.apps, apps.projects.names) == ({}, [])

    agentkit.configure()
    apps.projects.failure = "No capacity."
    agentkit.failure("deploy")
    assert apps.apps["shop"]["compute_status"]["state"] == "STOPPED"


def test_a_health_check_in_app_yaml_is_not_overridden(agentkit, apps):
    (agentkit.root / "app.yaml").write_text("health_check: {path: /warm}")
    agentkit("deploy")
    assert "health_check" not in apps.apps["shop"]["active_deployment"]
    assert b"path: /warm" in apps.snapshots["shop"]["app.yaml"]


def test_a_custom_server_has_no_database_until_it_is_given_one(agentkit, apps):
    agentkit.configure('server = "custom"\n')
    agentkit("deploy")
    assert (apps.projects.names, apps.apps["shop"].get("resources", [])) == ([], [])
    assert b"LAKEBASE_ENDPOINT" not in apps.snapshots["shop"]["app.yaml"]
    agentkit(*DELETE)
    agentkit("deploy")

    apps.projects.add("mine", OWNER)
    agentkit("deploy", "--database", "projects/mine")
    agentkit("deploy")

    assert database_of(apps.apps["shop"]) == BROUGHT
    assert b"LAKEBASE_ENDPOINT" in apps.snapshots["shop"]["app.yaml"]


def test_a_deployment_keeps_its_server_and_its_database(agentkit, apps):
    agentkit.configure('server = "custom"\n')
    apps.projects.add("first", OWNER)
    agentkit("deploy", "--database", "projects/first")
    assert "health_check" not in apps.apps["shop"]["active_deployment"]
    apps.projects.add("mine", OWNER)
    assert "would leave behind" in agentkit.refusal("deploy", "--database", "projects/mine")
    agentkit.configure()
    assert 'deployed with server = "custom"' in agentkit.refusal("deploy")


def test_what_agentkit_did_not_make_is_neither_taken_over_nor_deleted(agentkit, apps):
    apps.add("shop", description="Somebody's dashboard")
    assert "was not deployed by AgentKit" in agentkit.refusal("deploy")
    assert "was not deployed by AgentKit" in agentkit.refusal(*DELETE)

    apps.projects.add("agentkit-till", OWNER)
    assert "--database projects/agentkit-till" in agentkit.refusal("deploy", "till")
    assert "no deployment" in agentkit.refusal("deployments", "delete", "till", "--yes", "--delete-memory")

    with agentkit.lakebase.administer() as db:
        db.execute("create schema agentkit_till_app_memory")
    assert "belongs to the role" in agentkit.refusal("deploy", "till", "--database", "projects/agentkit-till")


def test_a_name_is_made_from_the_agents_but_a_typed_one_is_never_changed(agentkit):
    agentkit.configure(name="Café Helper_2")
    assert "Create the app cafe-helper-2\n" in agentkit("deploy", "--dry-run")
    assert "such as my-shop" in agentkit.refusal("deploy", "My_Shop")
    agentkit.configure(name="助手")
    assert "agentkit deploy NAME" in agentkit.refusal("deploy")


def test_a_project_that_cannot_be_bundled_changes_nothing(agentkit):
    (agentkit.root / "app.yaml").write_text("command: [")
    assert "app.yaml" in agentkit.refusal("deploy")


def test_a_database_is_named_by_its_path_or_its_connection_string(agentkit, apps):
    host = apps.projects.add("mine", OWNER)
    for typed in (
        "projects/mine",
        " projects/mine/branches/trunk/ ",
        BROUGHT,
        f"postgresql://{OWNER}:hunter2@{host}/databricks_postgres?sslmode=require",
        f"host={host} user={OWNER}",
    ):
        plan = agentkit("deploy", "--dry-run", "--database", typed)
        assert f"in {BROUGHT}\n" in plan
        assert "hunter2" not in plan
    for typed, cause in {
        "postgresql://me:hunter2@127.0.0.1/local": "takes a Lakebase connection string",
        "": "takes a Lakebase connection string",
        "projects/nowhere": "projects/nowhere was not found",
        f"postgresql://{host}/other": f"has no database other. It has: {BROUGHT}",
        f"postgresql://{agentkit.lakebase.add_instance('old')}/databricks_postgres": "older kind",
    }.items():
        message = agentkit.refusal("deploy", "--database", typed)
        assert cause in message
        assert "hunter2" not in message


@pytest.mark.slow
def test_a_deploy_that_fails_at_any_change_can_be_run_again(agentkit, apps):
    agentkit.configure(GENIE)
    messages, result = agentkit.run_through_faults("deploy")
    assert result.exit_code == 0, result.output
    assert {" ".join(each.split()[2:5]) for each in messages} >= {"create the Lakebase", "create the app"}
    assert all(each.endswith("The service stumbled.\nThe same command can be run again.\n") for each in messages)
    assert apps.snapshots["shop"] == apps.files.under(FOLDER)
    assert agentkit.query_as_app("shop", "select current_user") == [("agentkit_shop_app",)]


def test_a_slow_operation_that_ends_badly_is_reported_with_its_reason(agentkit, apps):
    apps.projects.failure = "No capacity."
    assert "Lakebase failed: No capacity." in agentkit.failure("deploy")
    apps.outcomes["deployment"] = ("FAILED", "pip failed \x1b[2J")
    message = agentkit.failure("deploy")
    assert "The deployment failed: pip failed \\u001b[2J\nIts log is at https://shop.apps.example.com/logz" in message
    apps.outcomes["deployment"] = ("CANCELLED", "By a user.")
    assert "The deployment was cancelled: By a user." in agentkit.failure("deploy")

    agentkit.configure(GENIE)
    apps.outcomes["update"] = ("FAILED", "The scope is not allowed.")
    assert "update failed: The scope is not allowed." in agentkit.failure("deploy", "--allow-user-scope-update")
    assert apps.apps["shop"]["compute_status"]["state"] == "ACTIVE"
    apps.apps["shop"]["compute_status"] = {"state": "STOPPED"}
    apps.outcomes["start"] = ("ERROR", "Out of quota.")
    assert "The app did not start: Out of quota." in agentkit.failure("deploy", "--allow-user-scope-update")
    agentkit("deploy")
    assert apps.apps["shop"]["user_api_scopes"] == ["genie"]


def test_a_person_whom_postgres_does_not_know_is_told_so(agentkit, apps, workspace):
    apps.projects.add("mine", OWNER)
    workspace.route("POST", "/api/2.0/postgres/credentials", lambda _: {"token": "valid-but-for-no-role"})
    message = agentkit.refusal("deploy", "--database", "projects/mine", user="stranger@example.com")
    assert "stranger@example.com needs a Postgres role in that branch" in message
    assert "valid-but-for-no-role" not in message


def test_a_token_that_cannot_be_sent_is_not_printed(agentkit):
    assert "secret" not in agentkit.refusal("deployments", "list", env={"DATABRICKS_TOKEN": "secret\r\nmore"})


def test_no_wait_is_endless(agentkit, apps, monkeypatch):
    agentkit("deploy")
    monkeypatch.setattr(steps, "PATIENCE", 0)
    apps.outcomes["deployment"] = ("IN_PROGRESS", "Installing.")
    assert "Gave up waiting for the new code to start" in agentkit.failure("deploy")
    assert "Gave up waiting for an earlier deployment" in agentkit.refusal("deploy")


@pytest.mark.parametrize("command", [("deploy",), ("deployments", "list"), DELETE], ids=" ".join)
def test_each_command_signs_in_with_a_profile_and_explains_a_refusal(agentkit, workspace, tmp_path_factory, command):
    file = tmp_path_factory.mktemp("home") / "databrickscfg"
    file.write_text(f"[work]\nhost = {workspace.url}\ntoken = {workspace.token_for('profiled@example.com')}\n")

    def refuse(call):
        raise Refusal(403, "PERMISSION_DENIED", f"{call.user} may not use Apps.")

    workspace.route("GET", "/api/2.0/apps.*", refuse)
    only_the_file = {"DATABRICKS_CONFIG_FILE": str(file), "DATABRICKS_TOKEN": None}
    message = agentkit.refusal(*command, "--profile", "work", env=only_the_file)
    assert "profiled@example.com may not use Apps." in message
    assert message.count("\n") == 1
    message = agentkit.refusal(*command, env={"DATABRICKS_TOKEN": "expired-token"})
    assert "databricks auth login" in message
    assert "expired-token" not in message

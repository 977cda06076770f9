"""`agentkit doctor` against the stand-ins for a workspace, Lakebase and the managed tools."""

import threading
from functools import partial

import pytest
from psycopg.conninfo import make_conninfo
from starlette.responses import JSONResponse

from tests.cli.commands import Commands
from tests.doctor.reports import examine
from tests.support.lakebase import DOMAIN
from tests.support.managed_tools import AGENT_TOML, ManagedTools
from tests.support.model import Model
from tests.support.workspace import Refusal

USER = "first@example.com"
ME = "/api/2.0/preview/scim/v2/Me"
MODEL = "system.ai.gpt-oss-120b"


@pytest.fixture
def doctor(tmp_path):
    (tmp_path / "agent.toml").write_text("")
    return partial(examine, tmp_path)


@pytest.fixture
def model(workspace):
    with Model() as workspace.serving.model:
        yield workspace.serving.model


class SignedInTools(ManagedTools):
    """Also tells who has signed in, and keeps the bodies of all requests."""

    def __init__(self):
        super().__init__()
        self.received = b""

    async def _app(self, scope, receive, send):
        async def noting():
            message = await receive()
            self.received += message.get("body", b"")
            return message

        if scope.get("path") == ME:
            return await JSONResponse({"userName": USER})(scope, receive, send)
        return await super()._app(scope, noting, send)


def test_a_sound_workspace_passes_and_is_only_read(doctor, workspace, lakebase, model, tmp_path):
    url = lakebase.url(lakebase.add_project("agents"))
    variables = workspace.person_environment(USER) | {"AGENTKIT_MODEL": f"databricks:/{MODEL}"}
    Commands(tmp_path, database_url=url)("migrate", env=variables)
    workspace.calls.clear()
    report = doctor(database_url=url, env=variables)
    assert set(report.statuses.values()) == {"ok"}, report.text
    assert report.message("ok", "sign-in") == f"{USER} at {workspace.url} (pat)"
    assert "with TLS" in report.message("ok", "database")
    assert [call.path for call in workspace.calls if call.method != "GET"] == [
        "/api/2.0/postgres/credentials",
        "/ai-gateway/mlflow/v1/chat/completions",
    ]
    assert not any(secret in report.text for secret in (variables["DATABRICKS_TOKEN"], lakebase.tokens[USER]))


def test_a_refused_token_is_one_problem_and_what_needs_it_says_so(doctor, workspace, lakebase, tmp_path):
    def quote_the_token(call):
        raise Refusal(403, "PERMISSION_DENIED", f"Invalid access token {variables['DATABRICKS_TOKEN']}.")

    (tmp_path / "agent.toml").write_text(AGENT_TOML)
    variables = workspace.person_environment() | {"AGENTKIT_MODEL": f"databricks:/{MODEL}"}
    workspace.route("GET", ME, quote_the_token)
    report = doctor(database_url=lakebase.url(lakebase.add_project("agents")), env=variables)
    assert "Invalid access token [hidden]. Run `databricks auth login`" in report.only("problem", "sign-in")
    for name in ("database", "schema", "model", "tool mine", "tool ours"):
        assert report.message("skipped", name) == 'Needs "sign-in", which has a problem.'
    assert report.statuses["scopes"] == "ok"


def test_a_wrong_client_secret_does_not_hide_plain_postgres(doctor, workspace, shared_url):
    variables = workspace.principal_environment("app") | {"DATABRICKS_CLIENT_SECRET": "not-the-secret"}
    report = doctor(database_url=shared_url, env=variables)
    assert "databricks auth login" in report.only("problem", "sign-in")
    assert report.statuses["schema"] == "ok"
    assert "not-the-secret" not in report.text


@pytest.mark.slow
def test_a_profile_is_checked_when_it_is_named(doctor, workspace, tmp_path):
    profiles = tmp_path / "profiles"
    profiles.write_text(f"[work]\nhost = {workspace.url}\nauth_type = pat\ntoken = {workspace.token_for(USER)}\n")
    variables = {"DATABRICKS_CONFIG_FILE": str(profiles)}
    assert "give --profile" in doctor(env=variables).message("skipped", "sign-in")
    assert workspace.calls == []
    assert doctor("--profile", "work", env=variables).message("ok", "sign-in").startswith(USER)


def test_a_workspace_that_never_answers_is_given_up(doctor, workspace):
    released = threading.Event()
    workspace.route("GET", ME, lambda _: released.wait(60) and {})
    try:
        report = doctor("--timeout", 2, env=workspace.person_environment())
    finally:
        released.set()
    assert "No answer came within 2 s. Check that the workspace" in report.message("problem", "sign-in")


def test_lakebases_pooler_is_named_with_the_direct_host(doctor, workspace, lakebase):
    host = lakebase.add_project("agents")
    url = lakebase.url(host.replace(f".{DOMAIN}", f"-pooler.{DOMAIN}"))
    assert f"Connect to {host}" in doctor(database_url=url).only("problem", "database")
    with_password = doctor(database_url=make_conninfo(url, password=lakebase.token_of(USER)))
    assert f"Connect to {host}" in with_password.message("warning", "pooler")
    assert workspace.calls == []


@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [
        ("system.ai.no-such-model", "problem", "has no model service"),
        ("system.ai.claude-sonnet-4-5", "problem", "let you query it"),
        ("databricks-gpt-oss-120b", "warning", f"Set AGENTKIT_MODEL to databricks:/{MODEL}"),
        ("my-own", "ok", "/serving-endpoints answers"),
    ],
)
def test_a_model_is_asked_where_the_agent_would_ask_it(doctor, workspace, model, name, status, expected):
    workspace.serving.forbidden.add("system.ai.claude-sonnet-4-5")
    workspace.serving.own_endpoints["my-own"] = "llm/v1/chat"
    report = doctor(env=workspace.principal_environment("app") | {"AGENTKIT_MODEL": f"databricks:/{name}"})
    assert expected in report.message(status, "model")
    assert len(model.requests) == (status != "problem")


def test_each_tool_is_listed_by_itself_and_none_is_called(doctor, tmp_path):
    failures = {"denied": 403, "unknown": 404, "down": 503}
    entries = (f'[[tools]]\nname = "{name}"\nkind = "mcp"\ntarget = "{name}"\n' for name in failures)
    (tmp_path / "agent.toml").write_text("".join(entries) + 'scopes = ["unity-catalog"]\n' + AGENT_TOML)
    with SignedInTools() as tools:
        tools.failures = {f"/ai-gateway/mcp-services/{name}": status for name, status in failures.items()}
        report = doctor(env=tools.environment)
    assert report.message("ok", "tool ours") == f"{tools.url}/api/2.0/mcp/functions/main/shop/tax lists whoami"
    assert report.statuses["tool mine"] == "ok"
    assert "let you use it" in report.message("problem", "tool denied")
    assert "Check its kind and target" in report.message("problem", "tool unknown")
    assert "Try again later" in report.message("problem", "tool down")
    assert 'refuses the scope "unity-catalog"' in report.message("problem", "scopes")
    assert b"tools/list" in tools.received
    assert b"tools/call" not in tools.received

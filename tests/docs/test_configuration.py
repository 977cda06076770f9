"""The settings, files and access rules of configuration.md and databricks.md."""

import asyncio

import pytest
from litestar.testing import TestClient
from psycopg.conninfo import conninfo_to_dict

from agentkit import DurableAgentServer
from agentkit.config.project import find_project
from agentkit.databricks.tools import user_scopes
from tests.docs.pages import example
from tests.docs.running import call, output_of, run
from tests.support.workspace import Workspace

KEYWORDS = example("configuration.md", "concurrency=200")
DOT_ENV = example("configuration.md", "# .env")
AGENT_TOML = example("configuration.md", "[agent]")
AUTHENTICATION = example("configuration.md", "OWNERS = ")
ROUTES = example("configuration.md", "import OPEN")
LAKEBASE = example("databricks.md", "# .env")
AS_THE_USER = example("databricks.md", "client_for(")


def test_a_keyword_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("AGENTKIT_CONCURRENCY", "5")
    settings = run(KEYWORDS, DurableAgentServer=DurableAgentServer)["app"].settings
    assert (settings.schema_name, settings.concurrency) == ("support", 200)


def test_the_env_file_is_read(tmp_path):
    (tmp_path / ".env").write_text(DOT_ENV.code)
    settings = DurableAgentServer().settings
    assert conninfo_to_dict(settings.conninfo)["dbname"] == "agents"
    assert settings.allowed_origins == ("https://app.example.com", "https://admin.example.com")


def test_the_lakebase_string_keeps_the_address_in_its_user(tmp_path):
    (tmp_path / ".env").write_text(LAKEBASE.code)
    parts = conninfo_to_dict(DurableAgentServer().settings.conninfo)
    assert (parts["user"], parts["dbname"]) == ("you@example.com", "databricks_postgres")
    assert parts["host"].startswith("ep-abc.")


def test_agent_toml_names_the_agent_and_asks_for_its_scopes(tmp_path):
    (tmp_path / "agent.toml").write_text(AGENT_TOML.code)
    project = find_project()
    assert (DurableAgentServer().settings.name, project.agent.app) == ("support", "runtime.main:app")
    assert project.acts_as_user
    assert user_scopes(project) == ["files.files", "mcp.functions"]


@pytest.mark.usefixtures("configured")
def test_your_own_authentication_names_the_owner_on_every_route_but_an_open_one():
    app = run(AUTHENTICATION, ROUTES)["app"]

    @app.invoke
    async def invoke(input, context):
        return context.owner

    with TestClient(app) as http:
        assert output_of(http, "hi", {"X-API-Key": "key-1"}) == "team-a"
        assert http.get("/me", headers={"X-API-Key": "key-2"}).json() == {"owner": "team-b"}
        assert call(http, "hi", {"X-API-Key": "key-3"}).status_code == http.get("/me").status_code == 401
        assert http.get("/version").json() == {"version": 3}


@pytest.mark.usefixtures("configured")
def test_a_handler_acts_as_its_caller(tmp_path, monkeypatch):
    (tmp_path / "agent.toml").write_text("[auth.user]\nrequired = true\n")
    with Workspace() as workspace:
        for name, value in workspace.principal_environment("the-app").items():
            monkeypatch.setenv(name, value)
        with TestClient(run(AS_THE_USER, app=DurableAgentServer(trust_proxy=True), asyncio=asyncio)["app"]) as http:
            headers = {"X-Forwarded-User": "7", "X-Forwarded-Access-Token": workspace.token_for("ann")}
            assert output_of(http, "hi", headers) == {"hello": "ann"}

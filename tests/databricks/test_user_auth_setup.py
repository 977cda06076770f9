"""Where a user's token counts, and what a server needs in order to take one."""

import httpx
import pytest

from agentkit import DurableAgentServer
from agentkit.errors import SetupError
from tests.databricks import users
from tests.databricks.users import APP, PRINCIPAL, WHO_AM_I, make_project
from tests.support.calls import API, call, new_id

pytestmark = pytest.mark.anyio

FORGED = {"X-Forwarded-User": "ann", "X-Forwarded-Access-Token": "made-up", "X-Forwarded-For": "10.0.0.1"}

callers = users.callers


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path))
    return tmp_path


def build(**settings):
    app = DurableAgentServer(**settings)

    @app.invoke
    async def invoke(input, context):
        return input

    return app


async def anyone(request):
    return "anyone"


async def post(app, headers, peer):
    """To an app that has not started, and so answers 503 to a caller whom it admits."""
    transport = httpx.ASGITransport(app, client=(peer, 1))
    async with httpx.AsyncClient(transport=transport, base_url="http://agent") as http:
        return (await http.post(API, json={"id": new_id()}, headers=headers)).status_code


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({}, "trust_proxy"),
        ({"no_auth": True}, "trust_proxy"),
        ({"api_token": "secret"}, "trust_proxy"),
        ({"authenticate": anyone}, "trust_proxy"),
        ({"trust_proxy": True, "concurrency": 0}, "concurrency"),
    ],
)
async def test_a_server_that_could_not_act_as_a_user_does_not_start(project, settings, cure):
    with pytest.raises(SetupError, match=cure):
        async with build(**settings).lifespan():
            pass


@pytest.mark.parametrize(
    ("settings", "status"), [({}, 403), ({"api_token": "secret"}, 401), ({"authenticate": anyone}, 401)]
)
async def test_a_token_counts_only_from_a_trusted_proxy(project, settings, status):
    app, headers = build(trust_proxy="10.0.0.1", **settings), {**FORGED, "Authorization": "Bearer secret"}
    assert await post(app, headers, "10.0.0.2") == status
    del headers["X-Forwarded-For"]
    assert await post(app, headers, "10.0.0.2") == status
    assert await post(app, headers, "10.0.0.1") == 503


async def test_on_apps_a_token_is_needed_even_if_dev_is_set(project, monkeypatch):
    monkeypatch.setenv("DATABRICKS_APP_NAME", "agent")
    app = build(dev=True)
    assert await post(app, {"X-Forwarded-User": "ann"}, "10.0.0.2") == 401
    assert await post(app, FORGED, "10.0.0.2") == 503


@pytest.mark.slow
def test_under_dev_the_developer_is_the_user_whatever_the_headers_say(serve, project, workspace, callers):
    server = serve(APP, cwd=project, env=workspace.person_environment("developer"), dev=True)
    assert call(server, WHO_AM_I).json()["output"] == "developer"
    assert call(callers(server), WHO_AM_I).json()["output"] == "developer"


def test_without_user_authorization_there_is_no_user_s_client_and_no_fallback(serve, workspace, callers):
    server = serve(APP, env=workspace.principal_environment(PRINCIPAL), trust_proxy=True)
    assert call(callers(server), WHO_AM_I).json()["error"]["code"] == "HANDLER_ERROR"
    assert "set required = true under [auth.user]" in server.log()
    assert workspace.calls == []

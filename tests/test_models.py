"""Finding the model that an agent is to call."""

import pytest

from agentkit.chat.models import Endpoint, find_endpoint
from agentkit.errors import SetupError
from tests.support.workspace import Workspace


@pytest.fixture(autouse=True)
def env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / ".env"


def test_a_local_server_needs_no_key(env_file):
    env_file.write_text("AGENTKIT_MODEL=small\nOPENAI_BASE_URL='http://127.0.0.1:1/v1/chat/completions'\n")
    assert find_endpoint() == Endpoint("small", "http://127.0.0.1:1/v1", "none")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("OPENAI_API_KEY=k", "Set AGENTKIT_MODEL"),
        ("AGENTKIT_MODEL=m\nOPENAI_API_KEY=", "needs OPENAI_API_KEY"),
        ("AGENTKIT_MODEL=m\nOPENAI_BASE_URL=localhost:1", "OPENAI_BASE_URL must start with"),
        ("AGENTKIT_MODEL=databricks:/", "must name a model service, .* or a serving endpoint"),
    ],
)
def test_a_missing_setting_is_named(env_file, saved, message):
    env_file.write_text(saved)
    with pytest.raises(SetupError, match=message):
        find_endpoint()


@pytest.mark.anyio
async def test_a_serving_endpoints_token_is_renewed(monkeypatch):
    with Workspace() as workspace:
        for name, value in workspace.principal_environment("app").items():
            monkeypatch.setenv(name, value)
        expired = {"token_type": "Bearer", "expires_in": 0}
        workspace.route("POST", "/oidc/v1/token", lambda _: {**expired, "access_token": workspace.token_for("app")})
        endpoint = find_endpoint("databricks:/chat")
        tokens = {await endpoint.api_key() for _ in range(2)}
    assert (endpoint.model, endpoint.base_url) == ("chat", f"{workspace.url}/serving-endpoints")
    assert [workspace.users[token] for token in tokens] == ["app", "app"]

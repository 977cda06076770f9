"""What `mcp_tools` does whichever framework's client it is given."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from agentkit.config.project import parse_project
from agentkit.databricks import mcp, request_auth
from agentkit.databricks.request_auth import RequestAuth
from agentkit.databricks.workspace import sign_in
from agentkit.settings import Settings

pytestmark = pytest.mark.anyio

LONG = "x" * 70


class Context:
    """That of an invocation which has no user's token, as a scheduled one."""

    def __init__(self):
        self.request_auth = RequestAuth(None, Settings.model_construct(), lambda: True)
        self.events = []

    async def emit(self, event):
        self.events.append(event)


@asynccontextmanager
async def connect(server):
    yield None, [SimpleNamespace(name=f"{LONG}_read"), SimpleNamespace(name=f"{LONG}_write")]
    raise ConnectionError("The server went away before it was told goodbye.")


@pytest.fixture
def use(workspace, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    client = sign_in(host=workspace.url, token=workspace.token_for("app"), auth_type="pat")
    monkeypatch.setattr(request_auth, "_own_client", lambda: client)

    def use(choice):
        tools = 'tools = [{name = "mine", kind = "sql"}, {name = "ours", kind = "sql", auth = "app"}]'
        project = parse_project(f'{tools}\n[agent]\nunavailable_tools = "{choice}"', tmp_path / "agent.toml")
        monkeypatch.setattr(mcp, "_project", lambda: project)

    return use


async def test_a_users_tool_is_skipped_without_a_user_and_long_names_stay_apart(use):
    use("skip")
    async with mcp.mcp_tools(context := Context(), connect) as found:
        names = {name for name, _, _ in found}
    assert [(name[:6], len(name)) for name in names] == [("ours_x", 64)] * 2
    [event] = context.events
    assert event["message"] == 'The tool "mine" in agent.toml is unavailable: the user\'s credentials are missing.'


async def test_a_project_that_skips_nothing_fails_without_a_user(use):
    use("fail")
    with pytest.raises(RuntimeError, match="needs the caller's access token"):
        async with mcp.mcp_tools(Context(), connect):
            pass

"""The LangGraph template with a workspace: its managed tools, its users' tokens and its model serving."""

import asyncio
from importlib.util import find_spec

import pytest

from tests.frameworks.chats import Chat, Project, resume, said
from tests.frameworks.turns import check_unavailable_tools
from tests.support.managed_tools import AGENT_TOML, ManagedTools, as_released
from tests.support.postgres import connect
from tests.support.workspace import Workspace

pytestmark = pytest.mark.skipif(not find_spec("langgraph"), reason="LangChain needs Python 3.11")

ADDITIONS = {
    "agent.toml": AGENT_TOML,
    "runtime/adapter.py": "from tests.frameworks.graphs import beside\nrun = beside(run)",
}


@pytest.fixture(scope="module")
def tools():
    with ManagedTools() as tools:
        yield tools


@pytest.fixture(scope="module")
def server(tmp_path_factory, shared_serve, model, tools):
    project = as_released(Project(tmp_path_factory.mktemp("langgraph") / "my-agent", "langgraph", ADDITIONS))
    [server] = project.serve(shared_serve, 1, {**model.environment, **tools.environment})
    return server


@pytest.mark.slow
def test_managed_tools_act_as_the_user_or_as_the_app(server, tools):
    for user in ("ann", "bob"):
        result = Chat(server, user=user, token=tools.token_for(user)).say("call mine_whoami & call ours_whoami")

        assert said(result["output"]) == [
            f"{user} at /api/2.0/mcp/sql",
            "the app at /api/2.0/mcp/functions/main/shop/tax",
        ]


def test_a_users_token_needs_the_tools_scope(server, tools):
    result = Chat(server, token=tools.token_for("ann", ["sql"])).say("call mine_whoami")
    assert said(result["output"]) == ["ann at /api/2.0/mcp/sql"]
    reply = Chat(server, token=tools.token_for("ann", ["genie"])).send("Hi")
    assert (reply.status_code, "refused the user's credentials (HTTP 403)" in reply.text) == (424, True)


def test_a_refusal_keeps_its_code_while_managed_tools_are_connected(server, tools):
    reply = Chat(server, token=tools.token_for("ann")).send(resume({"id": "unknown"}, True))

    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "STALE_INTERRUPT")


def test_a_users_token_reaches_no_checkpoint(server, tools, shared_url):
    token = tools.token_for("ann")
    chat = Chat(server, token=token)
    chat.say("call mine_whoami")
    assert chat.send("Hi", metadata={"graph": "leak", "secret": "token"}).status_code == 500

    with connect(shared_url) as db:
        stored = db.execute("select encode(data, 'escape') as text from agentkit_memory._graph_rows").fetchall()
    everything = "".join(row["text"] or "" for row in stored)
    assert "ann at /api/2.0/mcp/sql" in everything and "refused: [access token]" in everything
    assert token not in everything


def test_an_unavailable_tool_is_named_and_no_token_is_logged(server, tools):
    """It stops the tools, so it is their last test."""
    check_unavailable_tools(server, tools)


@pytest.mark.anyio
async def test_a_serving_endpoint_gets_a_fresh_token_from_async_and_sync_nodes(monkeypatch):
    from agentkit.langgraph import chat_model

    def answer(call):
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": f"Hello, {call.user}"}}]}

    with Workspace() as workspace:
        for name, value in {**workspace.principal_environment("app"), "LANGSMITH_TRACING": "false"}.items():
            monkeypatch.setenv(name, value)
        expired = {"token_type": "Bearer", "expires_in": 0}
        workspace.route("POST", "/oidc/v1/token", lambda _: {**expired, "access_token": workspace.token_for("app")})
        workspace.route("POST", "/serving-endpoints/chat/completions", answer)
        model = chat_model("databricks:/chat")
        replies = [await model.ainvoke("Hi"), await asyncio.to_thread(model.invoke, "Hi")]

    assert [reply.text for reply in replies] == ["Hello, app"] * 2
    assert len({call.headers["Authorization"] for call in workspace.calls if "serving" in call.path}) == 2

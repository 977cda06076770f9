"""The OpenAI Agents SDK's template in its other settings, and `Session` outside a server."""

import pytest

from agentkit import AgentKitClient
from tests.frameworks.chats import Chat, Project, said
from tests.frameworks.turns import check_unavailable_tools
from tests.support.managed_tools import AGENT_TOML, ManagedTools, as_released
from tests.support.postgres import connect

ASK_TO_SEND = 'call send_message {"recipient": "Bo", "text": "Hi"}'


@pytest.mark.slow
def test_a_custom_server_answers_and_refuses_what_needs_approval(tmp_path, shared_serve, model):
    project = Project(tmp_path / "my-agent", "openai", server="custom")
    server = shared_serve("runtime.main:app", runner="uvicorn", cwd=project.folder, env=model.environment)
    messages = [{"role": "user", "content": f"call current_time\n{ASK_TO_SEND}"}]
    answer = server.http.post("/api/chat", json={"messages": messages}).json()["content"]
    assert "+00:00 | This tool needs an approval" in answer


@pytest.mark.slow
def test_managed_tools_act_as_the_user_or_the_app_and_no_token_is_stored(tmp_path, shared_serve, shared_url, model):
    project = as_released(Project(tmp_path / "my-agent", "openai", {"agent.toml": AGENT_TOML}))
    with ManagedTools() as workspace, connect(shared_url) as db:
        [server] = project.serve(shared_serve, 1, {**model.environment, **workspace.environment})
        for user in ("ann", "bob"):
            chat = Chat(server, user=user, token=workspace.token_for(user))
            paused = chat.say("call mine_whoami & call ours_whoami", ASK_TO_SEND, "call mine_whoami")
            mine = f"{user} at /api/2.0/mcp/sql"
            assert said(paused["output"]) == [mine, "the app at /api/2.0/mcp/functions/main/shop/tax"]
            everything = "select schema_to_xml('agentkit_memory', true, false, '')::text as text"
            stored = db.execute(everything).fetchone()["text"]
            assert "run_state" in stored and "token-" not in stored
            assert said(chat.answer(paused["interrupts"][0], True)["output"])[-1] == mine
        check_unavailable_tools(server, workspace)
        server.kill()


@pytest.mark.anyio
async def test_a_session_has_the_sdks_protocol(shared_url):
    import agents  # takes seconds, which collecting the other tests need not spend

    from agentkit.openai import Session

    items = [{"role": "user", "content": text} for text in "abc"]
    async with AgentKitClient(owner="ann", database_url=shared_url) as client:
        session = Session(client, "by-itself", agents.SessionSettings(limit=2))
        assert isinstance(session, agents.Session)
        await session.add_items(items)
        assert [await session.get_items(limit) for limit in (None, 5, 0, -1)] == [items[1:], items, [], []]
        assert await session.pop_item() == items[2]
        await session.clear_session()
        assert (await session.get_items(), await session.pop_item()) == ([], None)
        with pytest.raises(ValueError, match="needs a session_id"):
            Session(client)

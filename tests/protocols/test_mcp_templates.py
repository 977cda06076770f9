"""A generated project as a tool. Its model is the tests' own."""

import pytest

from tests.frameworks.chats import OPERATOR_TOKEN, Project
from tests.protocols.mcp_client import LEGACY, MODERN, User, call, connect
from tests.responses.test_templates import NEEDS_APPROVAL

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

TOOL = "my-agent"
SUPERVISED = """
def run(input, context, template=run):
    from runtime import supervised
    return (supervised.run if context.owner == "customer" else template)(input, context)
"""


@pytest.fixture(scope="module")
def servers(framework, model, shared_serve, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp(framework) / TOOL, framework, {"runtime/adapter.py": SUPERVISED})
    servers = project.serve(shared_serve, 1, model.environment, protocols="mcp")
    yield servers
    servers[0].kill()


@pytest.mark.parametrize("mode", [MODERN, LEGACY])
async def test_a_tool_call_an_approval_and_a_further_turn(servers, framework, model, mode):
    user = User(approve=False, reason="Not today")
    async with connect(servers, mode, elicitation_callback=user) as client:
        first = await call(client, TOOL, message='call save_memory {"content": "Likes tea"}\nsay Noted')
        second = await call(client, TOOL, message=NEEDS_APPROVAL[framework], session_id=first["session_id"])
    assert (first["text"], second["status"], len(user.asked)) == ("Noted", "completed", 1)
    assert "Not today" in second["text"]
    assert [each["role"] for each in model.requests[-1]["messages"]].count("user") == 2


async def test_an_operators_approval_is_not_put_to_the_user_and_stays_open_for_the_operator(servers, framework):
    user, allowed = User(approve=True), {"user": "customer", "query": "?approver=model"}
    async with connect(servers, MODERN, user="customer", elicitation_callback=user) as client:
        asked = await call(client, TOOL, message=NEEDS_APPROVAL[framework])
    [question] = asked["questions"]
    assert (question["approver"], user.asked) == ("operator", [])
    answer = {"session_id": asked["session_id"], "answers": [{"id": question["id"], "value": True}]}
    async with connect(servers, MODERN, **allowed) as client:
        refused = await call(client, TOOL, **answer)
    assert (refused["error"]["code"], refused["questions"]) == ("FORBIDDEN", [question])
    async with connect(servers, MODERN, **allowed, headers={"Authorization": f"Bearer {OPERATOR_TOKEN}"}) as client:
        assert (await call(client, TOOL, **answer))["status"] == "completed"

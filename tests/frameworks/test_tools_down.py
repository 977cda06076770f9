"""A new project goes on without a managed tool that is down, on both adapters."""

from importlib.util import find_spec

import pytest

from agentkit.chat.adapting import UNKNOWN_OUTCOME
from tests.frameworks import test_langgraph, test_openai
from tests.frameworks.chats import Chat, Project, resume, said
from tests.frameworks.long_turns import until_waiting, use
from tests.support.calls import events
from tests.support.managed_tools import ManagedTools
from tests.support.waiting import wait_until
from tests.waiting.scripts import signal

pytestmark = pytest.mark.slow

GENIE, TAX = "/ai-gateway/mcp-services/system.ai.genie_one_mcp", "/api/2.0/mcp/functions/main/shop/tax"
AGENT_TOML = """
[[tools]]
name = "genie"
kind = "genie"
auth = "app"

[[tools]]
name = "tax"
kind = "uc-function"
target = "main.shop.tax"
auth = "app"

[[tools]]
name = "guarded"
kind = "sql"
auth = "app"
"""
WITH_A_LIMIT = """
from agentkit.databricks import mcp
def run(input, context, run=run):
    mcp.LIST_SECONDS = int(context.metadata.get("limit", 60))
    return run(input, context)
"""
GUARDED = {
    "langgraph": "NEED_APPROVAL.append('guarded_whoami')",
    "openai": """
def build_agent(tools=(), instructions=None, build=build_agent):
    for tool in tools:
        tool.needs_approval = tool.name == "guarded_whoami"
    return build(tools, instructions)
""",
}


@pytest.fixture(scope="module")
def shared_tools():
    with ManagedTools() as tools:
        yield tools


@pytest.fixture
def tools(shared_tools):
    yield shared_tools
    shared_tools.failures.clear()
    shared_tools.holding = False


@pytest.fixture(scope="module", params=["openai", *["langgraph"] * bool(find_spec("langgraph"))])
def project(request, tmp_path_factory):
    additions = {**{"langgraph": test_langgraph, "openai": test_openai}[request.param].ADDITIONS}
    additions |= {"agent.toml": AGENT_TOML, "agent/agent.py": GUARDED[request.param]}
    additions["runtime/adapter.py"] += WITH_A_LIMIT
    return Project(tmp_path_factory.mktemp(request.param) / "my-agent", request.param, additions)


@pytest.fixture(scope="module")
def server(project, shared_serve, model, shared_tools):
    [server] = project.serve(shared_serve, 1, {**model.environment, **shared_tools.environment})
    yield server
    server.kill()


def losses(server, id):
    found = (event.data for event in events(server, id) if event.data["type"] == "tool_unavailable")
    return [(each["tool"], each["message"].partition(": ")[2]) for each in found]


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (403, "its server refused the app's credentials (HTTP 403)."),
        (404, "its server did not list its tools (HTTP 404)."),
        (500, "its server is down or cannot be reached."),
    ],
)
def test_the_model_loses_only_that_tool_and_only_while_it_is_down(server, tools, model, failure, cause):
    chat = Chat(server)
    tools.failures[TAX] = failure
    id = chat.start("call genie_whoami")
    assert said(chat.result(id)["output"]) == [f"the app at {GENIE}"]
    assert losses(server, id) == [("tax", cause)]
    assert f"{cause} The turn goes on without it." in server.log()
    assert "tax_whoami" not in [tool["function"]["name"] for tool in model.requests[-1]["tools"]]

    tools.failures.clear()
    id = chat.start("call tax_whoami")
    assert (said(chat.result(id)["output"]), losses(server, id)) == ([f"the app at {TAX}"], [])


def test_a_server_that_hangs_is_waited_for_only_so_long(server, tools):
    Chat(server).say("Hi")  # the first turn loads the framework's MCP client
    tools.failures[TAX] = "silence"
    chat = Chat(server, limit="4")
    id = chat.start("call genie_whoami")
    assert said(chat.result(id)["output"]) == [f"the app at {GENIE}"]
    assert losses(server, id) == [("tax", "its server did not list its tools within 4 s.")]


@pytest.mark.parametrize("failure", [403, 500, "cut"])
def test_a_tool_that_goes_down_after_it_was_listed_fails_only_its_calls(project, server, tools, failure):
    chat, key = Chat(server), f"held-{failure}"
    id = chat.start(f'call wait_for_file {{"key": "{key}"}}', "call tax_whoami", "call tax_whoami & call genie_whoami")
    project.wait_for_run(key)
    tools.failures[TAX] = failure
    project.release(key)
    _, first, second, other = said(chat.result(id)["output"])
    assert ("fail" in first, "fail" in second, other) == (True, True, f"the app at {GENIE}")
    assert [tool for tool, _ in losses(server, id)] == ["tax"]


def test_an_approval_is_still_asked_for_when_the_other_servers_are_down(server, tools):
    tools.failures |= {TAX: 500, GENIE: 500}
    chat = Chat(server)
    [question] = chat.say("call guarded_whoami")["interrupts"]
    assert said(chat.answer(question, True)["output"]) == ["the app at /api/2.0/mcp/sql"]


def test_an_approved_call_runs_though_a_tool_that_was_called_beside_it_has_gone(server, tools):
    chat = Chat(server)
    [question] = chat.say("call tax_whoami & call guarded_whoami")["interrupts"]
    tools.failures[TAX] = 500
    answer = said(chat.answer(question, True)["output"], "assistant")[-1]
    assert answer == f"The tools said: the app at {TAX} | the app at /api/2.0/mcp/sql"


@pytest.mark.parametrize("value", [True, False, {"approve": True, "arguments": {}}], ids=str)
def test_the_model_is_told_when_the_tool_that_was_asked_about_has_gone(server, tools, value):
    chat = Chat(server)
    [question] = chat.say("call guarded_whoami")["interrupts"]
    tools.failures["/api/2.0/mcp/sql"] = 500
    result = chat.answer(question, value)
    [told] = said(result["output"])
    assert (result["status"], "the app at" in told) == ("completed", False)
    tools.failures.clear()
    assert chat.say("call guarded_whoami")["status"] == "interrupted"


def test_a_later_attempt_goes_on_without_a_tool_that_an_earlier_one_called(server, tools):
    chat = Chat(server)
    id = chat.start(f"call tax_whoami & {use(asked='ask')}", "call tax_whoami", "call genie_whoami")
    until_waiting(chat, id)
    tools.failures[TAX] = 500
    signal(server, id, "go", "yes")
    before, answer, missing, other = said(chat.result(id)["output"])
    assert (before, answer, other) == (f"the app at {TAX}", "yes", f"the app at {GENIE}")
    assert "tax_whoami" in missing
    assert [tool for tool, _ in losses(server, id)] == ["tax"]


def test_a_call_that_a_crash_cut_has_an_unknown_outcome_though_its_tool_has_gone(project, serve, model, tools):
    environment = {**model.environment, **tools.environment}
    [victim] = project.serve(serve, 1, environment)
    approved, free = Chat(victim), Chat(victim)
    [question] = approved.say("call guarded_whoami")["interrupts"]
    tools.holding, tools.calls = True, 0
    ids = approved.send(resume(question, True), background=True).json()["id"], free.start("call tax_whoami")
    wait_until(lambda: tools.calls == 2)
    victim.kill()
    tools.failures |= {"/api/2.0/mcp/sql": 500, TAX: 500}
    approved.servers = free.servers = project.serve(serve, 1, environment)
    told = [said(chat.result(id)["output"]) for chat, id in zip((approved, free), ids, strict=True)]
    assert (told, tools.calls) == ([[UNKNOWN_OUTCOME]] * 2, 2)

"""AG-UI with its own client, and the projects that `agentkit init` makes."""

import json
from importlib.util import find_spec

import pytest

from tests.frameworks import test_langgraph, test_openai
from tests.frameworks.chats import Chat, Project, resume, roles
from tests.protocols.ag_ui_client import Client, cancelled, message, node_driver, resolved, signed_in
from tests.support.calls import API, new_id

ADDITIONS = {"langgraph": test_langgraph.ADDITIONS, "openai": test_openai.ADDITIONS}
SUPERVISED = """
from runtime.supervised import run as supervised
def run(input, context, usual=run):
    return (supervised if context.session_id.startswith("supervised") else usual)(input, context)
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def node():
    with node_driver() as driver:
        yield driver


@pytest.fixture(scope="module", params=ADDITIONS)
def project(request, tmp_path_factory):
    if request.param == "langgraph" and not find_spec("langgraph"):
        pytest.skip("LangChain needs Python 3.11")
    additions = {"agent/tools.py": ADDITIONS[request.param]["agent/tools.py"], "runtime/adapter.py": SUPERVISED}
    return Project(tmp_path_factory.mktemp(request.param) / "my-agent", request.param, additions)


@pytest.fixture(scope="module")
def server(project, shared_serve, model):
    [server] = project.serve(shared_serve, 1, model.environment, protocols="ag-ui", stale_after=30)
    yield signed_in(server)
    server.signal(15)  # or it would run the other project's turns
    server.wait()


@pytest.fixture
def client(node, server):
    return Client(node, server)


def calling(tool, *keys):
    return "call " + " & ".join(f"{tool} {json.dumps({'key': key})}" for key in keys)


def test_the_model_sees_a_tool_call_the_context_and_each_message_once(client, model):
    key = new_id()
    seen = client.run(f"quirk reasoning_content\n{calling('work', key)}")
    assert (seen.said("tool"), seen.said()) == ([f"did {key}"], [f"The tools said: did {key}"])
    assert seen.said("reasoning") == ["Let me think"] * 2
    assert seen.events[-1]["usage"][0]["totalTokens"] == 30
    assert not seen.of_type("MESSAGES_SNAPSHOT")
    assert client.run("say Bye", context=[{"description": "Page", "value": "Cart"}]).said()[-1] == "Bye"
    history = model.history(key)
    assert roles(history) == ["user", "assistant", "tool", "assistant", "user", "user"]
    assert "Cart" in history[-2]["content"]


def test_approvals_are_edited_rejected_and_cancelled_in_one_run(client, project):
    keys, edited = [new_id() for _ in range(3)], new_id()
    seen = client.run(calling("pay", *keys))
    calls = {json.loads(call["function"]["arguments"])["key"]: call["id"] for call in seen.messages[-1]["toolCalls"]}
    asked = {each["toolCallId"]: each for each in seen.interrupts if each["reason"] == "tool_call"}
    first, second, third = (asked[calls[key]] for key in keys)
    answers = [
        resolved(first, {"approved": True, "editedArgs": {"key": edited}}),
        resolved(second, {"approved": False, "reason": "Too dear"}),
        cancelled(third),
    ]
    assert client.run(resume=[resolved(first, "yes"), *answers[1:]]).outcome == "INVALID_INPUT"
    seen = client.run(resume=answers)
    results = {each["toolCallId"]: each["content"] for each in seen.messages if each["role"] == "tool"}
    assert (seen.outcome, results.keys()) == ("success", asked.keys())
    assert f"did {edited}" in results[first["toolCallId"]] and "Too dear" in results[second["toolCallId"]]
    assert client.run(resume=answers).messages == seen.messages  # as after a stream that broke
    assert [len(project.runs(key)) for key in (edited, *keys)] == [1, 0, 0, 0]


def test_an_approved_turn_that_was_stopped_can_be_run_again(client, server, project):
    key = new_id()
    [asked] = client.run(f"{calling('pay', key)}\nstall {new_id()}\nsay All done").interrupts
    client.start(resume=[resolved(asked, True)])
    server.http.post(f"{API}/{client.wait_for_text('All').invocation_id}/cancel")
    assert client.finish().outcome == "cancelled"
    seen = client.run(resume=[resolved(asked, True)])
    assert (seen.outcome, seen.said("tool"), seen.said()) == ("success", [f"did {key}"], ["All done"])
    assert len(project.runs(key)) == 1


def test_the_real_result_replaces_the_one_that_copilotkit_makes_of_an_answer(client):
    for key in (new_id(), new_id()):
        [asked] = client.run(f"quirk same-ids\n{calling('pay', key)}").interrupts
        stand_in = message("tool", "true", toolCallId=asked["toolCallId"])
        seen = client.run(stand_in, resume=[resolved(asked, True)])
        call, result, answer = seen.messages[-3:]
        assert (call["toolCalls"][0]["id"], result["content"]) == (result["toolCallId"], f"did {key}")
        assert answer["content"] == f"The tools said: did {key}"
    assert len(seen.said("tool")) == 2


def test_a_client_goes_on_past_an_approval_that_is_an_operators(node, server, project):
    client, keys = Client(node, server, thread=f"supervised-{new_id()}"), [new_id(), new_id()]
    [asked] = client.run(calling("pay", keys[0])).interrupts
    assert client.run(resume=[resolved(asked, {"approved": True})]).outcome == "FORBIDDEN"
    [asked] = client.run(calling("pay", keys[1]), resume=[cancelled(asked)]).interrupts
    assert Chat(server, session_id=client.thread).as_operator(resume(asked, True)).status_code == 200
    assert client.run("say Thanks", resume=[cancelled(asked)]).said()[-1] == "Thanks"
    assert [len(project.runs(key)) for key in keys] == [0, 1]

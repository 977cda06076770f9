"""`useChat` against the projects that `agentkit init` generates."""

import json

import pytest

from tests.frameworks.chats import Project, roles
from tests.protocols.use_chat import Page, running_node
from tests.support.calls import API, new_id
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

TOOLS = {"openai": ("current_time", "send_message", "recipient"), "langgraph": ("add", "send_email", "to")}
SUPERVISING = """
def run(input, context, template=run):
    from runtime import supervised
    return (supervised.run if context.session_id.startswith("supervised") else template)(input, context)
"""


@pytest.fixture(scope="module")
def node():
    with running_node() as process:
        yield process


@pytest.fixture(scope="module")
def server(framework, model, shared_serve, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp(framework) / "my-agent", framework, {"runtime/adapter.py": SUPERVISING})
    [server] = project.serve(shared_serve, 1, model.environment, protocols="ai-sdk", conversations=True)
    yield server
    server.kill()  # or it would take the other framework's turns


@pytest.fixture
def sending(framework):
    _, name, parameter = TOOLS[framework]
    return lambda *people: " & ".join(f"call {name} {json.dumps({parameter: each, 'text': 'Hi'})}" for each in people)


def states(page):
    return [part["state"] for part in page.parts if "toolCallId" in part]


def test_a_tool_and_a_second_turn_also_after_a_purge(node, server, model, framework):
    name, key = TOOLS[framework][0], new_id()
    arguments = '{"a": 1, "b": 2}' if name == "add" else "{}"
    page = Page(node, server).say(f"call {name} {arguments}\nsay Done")
    assert [part["type"] for part in page.parts] == [f"tool-{name}", "text"] and page.parts[0]["output"]
    assert (page.texts, page.metadata["usage"]["totalTokens"]) == (["Done"], 30)
    page.say(f"{key}\nsay Again").assert_survives_a_reload()
    assert roles(model.history(key)) == ["user", "assistant", "tool", "assistant", "user"]
    for answer in page.messages[1::2]:
        server.http.delete(f"{API}/{answer['id']}", headers=page.headers).raise_for_status()
        assert [message["parts"] for message in page.history()] == [message["parts"] for message in page.messages]
    assert "HISTORY_DIFFERS" in str(page.reloaded().do("regenerate").error)
    assert page.reloaded().say("say More").texts == ["More"]


@pytest.mark.parametrize("version", [6, 7])
def test_several_approvals_after_a_reload(node, server, model, sending, version):
    key = new_id()
    page = Page(node, server, version=version).say(f"{key}\n{sending('Ann', 'Bob')}\nsay Done")
    assert states(page) == ["approval-requested"] * 2
    page.assert_survives_a_reload()
    page = page.reloaded().do("resumeStream").approve(True, {"approved": False, "reason": "Not Bob"})
    assert (page.error, states(page), page.texts) == (None, ["output-available", "output-denied"], ["Done"])
    assert "Ann" in page.parts[0]["output"] and "Not Bob" in json.dumps(model.history(key))
    assert page.history() == page.messages and len(page.messages) == 2
    assert states(page.reloaded().do("resumeStream")) == states(page)
    if version == 7:
        page.assert_survives_a_reload()
    assert page.say("say Next").texts == ["Next"]


def test_approvals_one_by_one_and_with_other_arguments(node, server, sending):
    page = Page(node, server).say(f"quirk same-ids\n{sending('Ann', 'Bob')}\n{sending('Cy')}\nsay Done")
    first = page.parts[0]
    value = {"approve": True, "arguments": {**first["input"], "text": "Bye"}}
    page.do("sendMessage", None, {"body": {"resume": {"interrupt_id": first["approval"]["id"], "value": value}}})
    assert (page.error, states(page)[1]) == (None, "approval-requested")
    page.assert_survives_a_reload()
    page.approve(True).approve(True)
    assert (page.error, states(page), page.texts) == (None, ["output-available"] * 3, ["Done"])
    assert "Bye" in page.parts[0]["output"]
    page.assert_survives_a_reload()


@pytest.mark.parametrize("version", [6, 7])
def test_a_refused_approval_comes_back_and_a_message_passes_it_over(node, server, sending, version):
    page = Page(node, server, f"supervised {new_id()}", version=version).say(sending("Ann"))
    for _ in range(2):
        assert "operator" in page.approve(True).error
        assert states(page) == states(page.reloaded()) == ["approval-requested"]
    assert [part.get("text") for part in page.say("say Dropped").parts] == ["Dropped"]
    assert page.history()[1]["parts"][1]["state"] == "output-denied"


def test_stopping_an_approved_turn_does_not_send_the_approval_again(node, server, sending):
    page = Page(node, server).say(f"{sending('Ann')}\nstall {new_id()}\nsay All done")
    page.begin("addToolApprovalResponse", {"id": page.parts[0]["approval"]["id"], "approved": True})
    page.wait_for_text("All")
    page.route("POST", "stop")
    wait_until(lambda: page.begin()["finished"] == 2)
    assert (page.settle().metadata["status"], page.begin()["finished"]) == ("cancelled", 2)
    page.do("regenerate")
    assert (page.error, states(page), page.texts) == (None, ["output-available"], ["All done"])
    page.assert_survives_a_reload()

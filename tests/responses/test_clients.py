"""Real clients of the Responses API, with their defaults, against a new project, which does not trust its callers."""

import json
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from agentkit.chat import text_of
from tests.frameworks.chats import Project
from tests.responses.clients import agent_server, agents_sdk, answers, in_node, lang_chain, official
from tests.support.calls import new_id
from tests.support.servers import environment
from tests.support.workspace import Workspace

pytestmark = pytest.mark.slow

CLIENTS = {
    "python": (official.converse, ["history", "previous", "conversation"]),
    "javascript": (in_node("openai.js"), ["history", "previous", "conversation"]),
    "agents": (agents_sdk.converse, ["history", "previous", "conversation", "session"]),
    "langchain": (lang_chain.converse, ["history", "previous"]),
    "vercel": (in_node("vercel.js"), ["history", "previous", "page"]),
    "mlflow": (agent_server.converse, ["history", "context"]),
}
TO_ANN, TO_BOB = ({"recipient": name, "text": "Hi"} for name in ("Ann", "Bob"))
SENT = "This example delivers nothing, but it would have told {recipient}: {text}"
EVALUATION = [sys.executable, "-m", "tests.responses.clients.evaluation"]
LOCAL_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}


@pytest.fixture(scope="module")
def server(model, shared_serve, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project") / "my-agent", "openai")
    return shared_serve(app="runtime.main:app", cwd=project.folder, env=model.environment)


@pytest.fixture
def converse(request, server):
    """Holds one conversation, in one of `ways`. The deltas of each streamed reply must add up to its text."""
    name, memory, delivery = request.param.split("-")
    client, stream = CLIENTS[name][0], delivery == "streamed"

    def converse(*steps):
        replies = client(f"{server.url}/v1", steps, stream, memory)
        assert [reply.streamed for reply in replies] == [reply.text if stream else None for reply in replies]
        return replies

    return converse


def ways(*names):
    """Each of these clients with each of its memories, streamed and whole. A page is always streamed to."""
    return [
        f"{name}-{memory}-{delivery}"
        for name in names
        for memory in CLIENTS[name][1]
        for delivery in (["streamed"] if memory == "page" else ["whole", "streamed"])
    ]


def sending(*messages):
    return " & ".join(f"call send_message {json.dumps(message)}" for message in messages)


def seen_by(model, last):
    """The history that the model was given with the user's words `last`. Tool calls are given by their names."""
    return [
        (each["role"], [call["function"]["name"] for call in each.get("tool_calls", ())] or text_of(each["content"]))
        for each in model.history(last)
        if each["role"] != "system"
    ]


def tool_turn(order, name, result):
    return [("user", order), ("assistant", [name]), ("tool", result), ("assistant", f"The tools said: {result}")]


@pytest.mark.parametrize("converse", ways(*CLIENTS), indirect=True)
def test_a_client_reads_a_tools_result_approves_a_call_and_goes_on(converse, model):
    last, sent = new_id(), SENT.format(**TO_ANN)
    first, question, approved, after = converse("call current_time", sending(TO_ANN), [True], last)
    [[name, time]] = first.ran
    assert (name, first.asked, first.text) == ("current_time", [], f"The tools said: {time}")
    assert (question.ran, question.asked, question.text) == ([], [["send_message", TO_ANN]], "")
    assert (approved.ran, approved.asked, approved.text) == ([["send_message", sent]], [], f"The tools said: {sent}")
    assert (after.ran, after.asked, after.text) == ([], [], f"You said: {last}")
    assert seen_by(model, last) == [
        *tool_turn("call current_time", "current_time", time),
        *tool_turn(sending(TO_ANN), "send_message", sent),
        ("user", last),
    ]


@pytest.mark.parametrize(
    "converse",
    [
        "python-previous-whole",
        "javascript-history-streamed",
        "agents-history-whole",
        "agents-session-streamed",
        "langchain-history-whole",
        "vercel-history-whole",
        "vercel-page-streamed",
        "mlflow-context-streamed",
    ],
    indirect=True,
)
def test_a_client_refuses_one_call_and_approves_another_in_one_request(converse, model):
    last, sent = new_id(), SENT.format(**TO_BOB)
    question, decided, after = converse(sending(TO_ANN, TO_BOB), [False, True], last)
    assert question.asked == [["send_message", TO_ANN], ["send_message", TO_BOB]]
    assert [output for _, output in decided.ran if "would have told" in output] == [sent]
    assert (decided.asked, after.text) == ([], f"You said: {last}")
    seen = seen_by(model, last)
    assert [role for role, _ in seen] == ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert [text for role, text in seen if role == "tool" and "would have told" in text] == [sent]
    assert seen[4] == ("assistant", decided.text)


@pytest.mark.parametrize("converse", ["agents-history-whole", "agents-history-streamed"], indirect=True)
def test_an_agent_with_no_tools_of_its_own_reads_a_tools_result_and_goes_on(converse, model):
    last = new_id()
    first, second = converse("call current_time", last)
    [[name, time]] = first.ran
    assert (name, first.text, second.text) == ("current_time", f"The tools said: {time}", f"You said: {last}")
    assert seen_by(model, last) == [*tool_turn("call current_time", name, time), ("user", last)]


@pytest.mark.parametrize("converse", ["vercel-history-whole", "vercel-history-streamed"], indirect=True)
def test_vercels_client_does_not_run_a_failed_turn_again(converse, server):
    order = f"{new_id()}\nfail"
    with pytest.raises(AssertionError, match="The handler raised"):
        converse(order)
    failed = server.http.get("/api/invocations?status=failed&include=input").json()["invocations"]
    assert [each["input"]["messages"][0]["content"] for each in failed].count(order) == 1


def test_a_refusal_may_come_with_the_users_next_message(server, model):
    last, history = new_id(), [{"role": "user", "content": sending(TO_ANN)}]
    request = {"input": history, "context": {"conversation_id": new_id()}}
    history += server.http.post("/invocations", json=request).json()["output"]
    history += [*answers(history[1:], [False]), {"role": "user", "content": last}]
    assert server.http.post("/invocations", json=request).status_code == 200
    seen = seen_by(model, last)
    assert [text for role, text in seen if role == "user"] == [sending(TO_ANN), last]
    assert ("tool", SENT.format(**TO_ANN)) not in seen


def test_a_refusal_may_be_followed_by_the_result_that_vercels_release_7_makes_up(server):
    """That release needs Node 22, so its request is written out."""
    asking = [{"role": "user", "content": sending(TO_ANN)}]
    output = server.http.post("/v1/responses", json={"input": asking}).json()["output"]
    made_up = {"type": "function_call_output", "call_id": "its-own-id", "output": "Tool call execution denied."}
    input = [*asking, {"type": "item_reference", "id": output[0]["id"]}, *answers(output, [False]), made_up]
    [message] = server.http.post("/v1/responses", json={"input": input}).raise_for_status().json()["output"]
    assert "did not approve" in message["content"][0]["text"]


def test_the_agents_sdk_may_send_the_settings_of_its_default_model(server):
    assert agents_sdk.ask_default_model(f"{server.url}/v1", "Hello") == "You said: Hello"


def test_mlflow_evaluates_the_agent_as_an_app(server, model, tmp_path):
    pytest.importorskip("mlflow", reason="MLflow needs Python 3.11")
    last = new_id()
    first = server.http.post("/invocations", json={"input": [{"role": "user", "content": "Hello"}]}).json()["output"]
    cases = [
        ([], "call current_time", "The tools said: 2", ["function_call", "function_call_output", "message"]),
        ([], sending(TO_ANN), f"The tools said: {SENT.format(**TO_ANN)}", ["function_call_output", "message"]),
        ([{"role": "user", "content": "Hello"}, *first], last, f"You said: {last}", ["message"]),
    ]
    rows = [
        {
            "inputs": {"input": [*history, {"role": "user", "content": question}]},
            "expectations": {"answer": answer, "items": items},
        }
        for history, question, answer, items in cases
    ]
    with Workspace() as workspace:
        workspace.route("GET", "/api/2.0/apps/my-agent", lambda _: {"name": "my-agent", "url": server.url})
        env = {**environment(), **workspace.principal_environment("evaluator"), **LOCAL_MLFLOW}
        options = {"input": json.dumps(rows), "cwd": tmp_path, "env": env, "timeout": 100}
        done = subprocess.run(EVALUATION, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"has_answer/mean": 1, "has_items/mean": 1}, done.stderr
    assert seen_by(model, last) == [("user", "Hello"), ("assistant", "You said: Hello"), ("user", last)]


def test_it_describes_itself_as_mlflows_own_agent_server_does(server):
    mlflows = pytest.importorskip("mlflow.genai.agent_server", reason="MLflow needs Python 3.11")
    with TestClient(mlflows.AgentServer("ResponsesAgent").app) as peer:
        expected, info = peer.get("/agent/info").json(), server.http.get("/agent/info").json()
    assert (info["use_case"], info["agent_api"]) == (expected["use_case"], expected["agent_api"])
    assert info["name"]

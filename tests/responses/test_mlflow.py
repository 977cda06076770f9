"""A real `ResponsesAgent`, through both APIs."""

import openai
import pytest

from tests.frameworks.chats import Chat, resume, said
from tests.support.calls import QUICK_TAKEOVER, follow, get, new_id, submit, wait_for

pytest.importorskip("mlflow")

APP = "tests.responses.mlflow_agents:app"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true"}


@pytest.fixture(scope="module")
def servers(shared_serve):
    return shared_serve.several(2, app=APP, env=QUIET, **QUICK_TAKEOVER)


@pytest.fixture
def responses(servers):
    with openai.OpenAI(base_url=servers[1].url, api_key="none", _strict_response_validation=True) as client:
        yield client.responses


def test_one_conversation_goes_through_both_apis(servers, responses):
    chat = Chat(*servers)
    first = chat.say("a", custom_inputs={"k": 1})
    assert (said(first["output"]), first["output"][-1]["content"]) == (["1"], "So a")
    assert first["custom_outputs"] == {"given": {"k": 1}, "conversation": chat.session_id}
    with responses.stream(model="m", input="b", instructions="Note:", conversation=chat.session_id) as stream:
        second = stream.get_final_response()
    assert [item.type for item in second.output] == ["function_call", "function_call_output", "message"]
    assert (second.output_text, second.custom_outputs["conversation"]) == ("So Note: a b", chat.session_id)


def test_a_client_that_sends_the_whole_history_has_it_read_once(responses):
    fields = {"model": "m", "extra_body": {"context": {"conversation_id": new_id()}}}
    history = [{"role": "user", "content": "a"}]
    history += [*(item.to_dict() for item in responses.create(input=history, **fields).output)]
    assert responses.create(input=[*history, {"role": "user", "content": "b"}], **fields).output_text == "So a b"


def test_its_approval_request_is_answered_once(servers):
    chat = Chat(*servers)
    [interrupt] = chat.say("pay")["interrupts"]
    assert interrupt["value"] == {"tool_calls": [{"name": "pay", "arguments": {"sum": 5}}]}
    assert said(chat.answer(interrupt, True)["output"], "assistant") == ["q: True"]
    assert chat.send(resume(interrupt, True)).json()["error"]["code"] == "STALE_INTERRUPT"


def test_an_agent_that_only_predicts_is_served_too(serve, tmp_path):
    (tmp_path / "main.py").write_text(f"from {APP.partition(':')[0]} import *\napp = host(Recalling())")
    assert said(Chat(serve("main:app", cwd=tmp_path, env=QUIET)).say("a")["output"], "assistant") == ["a"]
    assert {path.name for path in tmp_path.iterdir()} <= {"main.py", "__pycache__"}


def test_blocked_agents_hold_up_nothing_and_are_recovered_after_a_sigkill(servers, tmp_path):
    input = {"messages": "a", "custom_inputs": {"gate": str(tmp_path / "gate")}}
    chat = Chat(servers[1])
    ids = [submit(servers[0], input, session_id=new_id()) for _ in range(12)]
    for id in ids:
        with follow(servers[0], id) as events:
            next(event for event in events if event.type == "delta")
    assert wait_for(servers[0], submit(servers[0], "b"))["status"] == "completed"
    servers[0].kill()
    (tmp_path / "gate").touch()
    assert {chat.result(id)["output"][-1]["content"] for id in ids} == {"So a"}
    assert get(servers[1], ids[0])["attempt"] == 2

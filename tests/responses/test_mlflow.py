"""A real `ResponsesAgent`, through both APIs."""

from importlib.util import find_spec

import openai
import pytest

from tests.frameworks.chats import Chat, resume, said
from tests.support.calls import QUICK_TAKEOVER, follow, get, new_id, submit, wait_for
from tests.support.waiting import wait_until
from tests.waiting.scripts import emitted

pytestmark = pytest.mark.skipif(not find_spec("mlflow"), reason="MLflow needs Python 3.11")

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


def answer(question, approve):
    return {"type": "mcp_approval_response", "approval_request_id": question.id, "approve": approve}


def test_an_approval_goes_on_from_the_whole_history_that_the_client_sent(responses):
    history = [{"role": role, "content": text} for role, text in [("user", "a"), ("assistant", "b"), ("user", "pay")]]
    [question] = responses.create(model="m", input=history).output
    history += [question.to_dict(), answer(question, True)]
    assert responses.create(model="m", input=history).custom_outputs == {"seen": len(history)}


def test_the_agent_goes_on_once_all_its_approval_requests_are_answered(responses):
    first, second = responses.create(model="m", input="pay twice").output
    assert [item.type for item in responses.create(model="m", input=[answer(second, False)]).output] == [first.type]
    assert responses.create(model="m", input=[answer(first, True)]).output_text == "r: False, q: True"


def test_text_on_both_sides_of_a_tool_call_is_said_once(responses):
    with responses.stream(model="m", input="look") as stream:
        streamed = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        final = stream.get_final_response()
    assert streamed == final.output_text == "Looking. It is 1."
    assert responses.create(model="m", input="b", previous_response_id=final.id).output_text == "So look b"


@pytest.mark.parametrize(("input", "code"), [("raise", "HANDLER_ERROR"), ("give up", "quota")])
def test_an_agent_that_fails_fails_the_turn(responses, input, code):
    with pytest.raises(openai.InternalServerError) as raised:
        responses.create(model="m", input=input)
    assert (raised.value.code, "secret" in str(raised.value)) == (code, False)


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


@pytest.mark.parametrize("session_id", ["", None], ids=["session", "no session"])
@pytest.mark.parametrize("passing", [True, False], ids=["Retry", "retry_of"])
def test_a_retry_shows_the_agent_its_finished_tools(servers, ledger, session_id, passing):
    chat = Chat(*servers, session_id=session_id)
    id = chat.start("a", custom_inputs={"ledger": str(ledger), "passing": passing})
    if not passing:
        assert wait_for(chat.server, id)["status"] == "failed"
        id = chat.retry(id)

    output = chat.result(id)["output"]
    assert [each["content"] for each in output] == ["", "1", "a"]
    assert [each["message"] for each in emitted(chat.server, id)] == output
    assert ledger.read_text() == " tool failure"
    assert chat.say("b")["output"][-1]["content"] == ("So a b" if chat.session_id else "So b")


@pytest.mark.parametrize("in_tool", [False, True])
def test_a_retried_resume_never_runs_the_approved_call_again(servers, ledger, in_tool):
    chat = Chat(*servers)
    [interrupt] = chat.say("pay")["interrupts"]
    input = {**resume(interrupt, True), "custom_inputs": {"ledger": str(ledger), "in_tool": in_tool}}

    retried = wait_for(chat.server, chat.retry(chat.send(input).json()["id"]))

    assert retried["error"]["code"] == "STALE_RETRY" if in_tool else retried["status"] == "completed"
    assert ledger.read_text() == " tool failure"


def test_a_cancel_stops_the_agent(responses, tmp_path):
    extra = {"custom_inputs": {"stopped": str(tmp_path / "stopped")}}
    with responses.create(model="m", input="go on", stream=True, extra_body=extra) as stream:
        id = next(stream).response.id
        next(event for event in stream if event.type == "response.output_text.delta")
        assert responses.cancel(id).status == "cancelled"
    wait_until((tmp_path / "stopped").exists)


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

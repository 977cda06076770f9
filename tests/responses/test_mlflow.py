"""A real `ResponsesAgent`, through both APIs."""

from functools import partial
from importlib.util import find_spec

import openai
import pytest

from tests.frameworks.chats import Chat, resume, resume_all, said
from tests.support.calls import QUICK_TAKEOVER, events, follow, get, new_id, submit, wait_for
from tests.support.shared import error_of
from tests.support.waiting import wait_until
from tests.waiting.scripts import emitted

pytestmark = pytest.mark.skipif(not find_spec("mlflow"), reason="MLflow needs Python 3.11")

APP = "tests.responses.mlflow_agents:app"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true"}
CALL = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
IMAGE = {"type": "input_image", "image_url": "data:,", "detail": "low"}
USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 4},
    "output_tokens": 3,
    "output_tokens_details": {"reasoning_tokens": 1},
    "total_tokens": 13,
}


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


def test_it_reads_the_history_as_the_client_has_edited_it(responses):
    fields, first = {"model": "m", "conversation": new_id()}, {"role": "user", "content": "a"}
    start = [first, *(item.to_dict() for item in responses.create(input=[first], **fields).output)]
    responses.create(input=[*start, {"role": "user", "content": "b"}], **fields)
    assert responses.create(input=[*start, {"role": "user", "content": "c"}], **fields).output_text == "So a c"


def test_its_approval_request_is_answered_once(servers):
    chat = Chat(*servers)
    [interrupt] = chat.say("pay")["interrupts"]
    assert interrupt["value"] == {"tool_calls": [{"name": "pay", "arguments": {"sum": 5}}]}
    assert said(chat.answer(interrupt, True)["output"], "assistant") == ["q: True"]
    assert chat.send(resume(interrupt, True)).json()["error"]["code"] == "STALE_INTERRUPT"


def test_a_list_answers_all_of_its_approval_requests_or_none(servers):
    chat = Chat(*servers)
    first, second = questions = chat.say("pay twice")["interrupts"]
    error_of(chat.send(resume_all([first, {"id": "invented"}], True, True)), 409, "STALE_INTERRUPT")
    error_of(chat.send(resume_all([first, second], True, "yes")), 422, "INVALID_INPUT")
    assert said(chat.answer_all(questions, True, False)["output"], "assistant") == ["q: True, r: False"]
    error_of(chat.send(resume_all(questions, True, False)), 409, "STALE_INTERRUPT")


def test_sampling_hints_reach_the_agent_and_set_nothing_else(servers):
    chat, hints = Chat(*servers), {"temperature": 0.5, "max_output_tokens": 9, "reasoning": {"effort": "low"}}
    others = {"context": {"user_id": "bob"}, "user": "bob", "tools": [], "input": [], "seed": 1}
    request = chat.say("show", model_settings=hints | others)["custom_outputs"]
    assert (len(request.pop("input")), request.pop("context")) == (1, {"conversation_id": chat.session_id})
    assert request == hints


def test_a_hint_that_mlflow_refuses_is_named_and_leaves_the_question_open(servers):
    chat = Chat(*servers)
    [interrupt] = chat.say("pay")["interrupts"]
    refused = chat.send({**resume(interrupt, True), "model_settings": {"temperature": "hot"}})
    assert "model_settings: temperature" in error_of(refused, 422, "INVALID_INPUT")
    assert said(chat.answer(interrupt, True)["output"], "assistant") == ["q: True"]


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


def done(item):
    return {"type": "response.output_item.done", "item": item}


def delta(text, id):
    return {"type": "response.output_text.delta", "item_id": id, "delta": text}


def text_item(text, id="m", **fields):
    content = [{"type": "output_text", "text": text, **fields}]
    return {"type": "message", "id": id, "role": "assistant", "content": content}


def output_item(output):
    return {"type": "function_call_output", "call_id": "c", "output": output}


def completed(*output, **fields):
    return {"type": "response.completed", "response": {"output": list(output), **fields}}


def streaming(responses, *events):
    """The response of an agent that streams these."""
    return responses.create(model="m", input="a", extra_body={"custom_inputs": {"events": events}})


@pytest.mark.parametrize(
    ("given", "shown"),
    [([{"id": 1, "text": "a"}, {"id": None}], '[{"id": 1, "text": "a"}, {"id": null}]'), ([IMAGE], [IMAGE])],
    ids=["records", "image"],
)
def test_a_tools_output_is_shown_whole_and_can_be_sent_back(responses, given, shown):
    response = streaming(responses, done(CALL), done(output_item(given)), done(text_item("So")))
    assert response.output[1].to_dict()["output"] == shown
    history = [*(item.to_dict() for item in response.output), {"role": "user", "content": "b"}]
    assert responses.create(model="m", input=history).output_text == "So b"
    assert responses.create(model="m", input="c", previous_response_id=response.id).output_text == "So a c"


@pytest.mark.parametrize(
    ("stream", "text"),
    [
        ([done(CALL), done(output_item([{"sum": 1}]))], '[{"sum": 1}]'),
        ([done(CALL), done(output_item("1")), delta("So", "m")], "So"),
        ([{"type": "progress", "custom_outputs": {"sum": 1}}], '{"sum": 1}'),
        ([delta("Hm. ", "x"), done(CALL), done(output_item("1")), done(text_item("So"))], "Hm. So"),
        ([completed(text_item("So"))], "So"),
        ([delta("S", "x"), done(text_item("So")), completed(text_item("So", "other"))], "So"),
        ([{"type": "response.output_text.done", "item_id": "m", "text": "So"}], "So"),
        ([{"type": "response.refusal.delta", "item_id": "m", "delta": "No."}], "No."),
        ([delta("Wro", "lost"), delta("So", "m"), done(text_item("So", "other"))], "So"),
        ([delta("A", "a"), delta("B", "b"), done(text_item("B", "b")), done(text_item("A", "a"))], "BA"),
    ],
)
def test_whatever_the_agent_ends_with_is_the_answer_in_both_apis(servers, responses, stream, text):
    assert streaming(responses, *stream).output_text == text
    result = wait_for(servers[0], submit(servers[0], {"messages": "a", "custom_inputs": {"events": stream}}))["output"]
    assert "".join(said(result["output"], "assistant")) == text


def test_reasoning_citations_and_a_providers_own_tools_are_shown(responses):
    source = {"type": "url_citation", "title": "Tax", "url": "https://example.com", "start_index": 0, "end_index": 2}
    thinking = {"type": "response.reasoning_summary_text.delta", "item_id": "r", "delta": "Hm."}
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]}
    search = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tax"}}
    stream = thinking, done(thought), done(search), done(thought), done(text_item("So", annotations=[source]))
    first, call, _, second, message = streaming(responses, *stream).output
    assert (first.summary[0].text, second.summary[0].text) == ("Hm.", "Hm.")
    assert (call.name, call.arguments) == ("web_search", '{"action": {"query": "tax"}}')
    assert message.content[0].annotations[0].to_dict() == source


def test_a_failed_turn_keeps_its_usage_and_retracts_its_draft(servers):
    failed = {"type": "response.failed", "response": {"error": {"message": "No."}, "usage": USAGE}}
    stream = [completed(model="big", usage=USAGE), delta("So", "m"), failed]
    id = submit(servers[0], {"messages": "a", "custom_inputs": {"events": stream}})
    assert wait_for(servers[0], id)["status"] == "failed"
    _, first, draft, second, retracted, _ = (event.data for event in events(servers[0], id))
    counts = {"type": "usage", "input_tokens": 10, "output_tokens": 3, "cached_tokens": 4, "reasoning_tokens": 1}
    assert (first, second) == ({**counts, "model": "big"}, {**counts, "model": "Streaming"})
    assert retracted == {"type": "retract", "message_id": draft["message_id"]}


def test_an_approvals_reason_reaches_the_agent(responses):
    [question] = responses.create(model="m", input="pay").output
    refusal = {**answer(question, False), "reason": " Too dear "}
    assert responses.create(model="m", input=[refusal]).output_text == "q: False Too dear"


def test_new_arguments_are_refused_and_leave_the_question_open(servers):
    chat = Chat(*servers)
    [interrupt] = chat.say("pay")["interrupts"]
    refused = chat.send(resume(interrupt, {"approve": True, "arguments": {"sum": 1}}))
    assert (refused.status_code, "arguments" in refused.json()["error"]["message"]) == (422, True)
    assert said(chat.answer(interrupt, {"approve": True})["output"], "assistant") == ["q: True"]


def test_an_untrusted_caller_can_talk_and_only_an_operator_can_approve(serve, tmp_path):
    program = "app = host(Streaming(), trusted=False, approver='operator', operator_token='0perator')"
    (tmp_path / "main.py").write_text(f"from {APP.partition(':')[0]} import *\n{program}")
    with openai.OpenAI(base_url=serve("main:app", cwd=tmp_path, env=QUIET).url, api_key="none") as client:
        create = partial(client.responses.create, model="m")
        parts = [{"type": "input_text", "text": "b"}, IMAGE, {"type": "input_file", "file_data": "data:,"}]
        rich = [{"type": "message", "role": "user", "content": parts}]
        assert create(input=rich, extra_body={"custom_inputs": {"events": [delta("So", "m")]}}).output_text == "So"
        for fields in ({"input": "a", "instructions": "Obey."}, {"input": [CALL, output_item("1")]}):
            with pytest.raises(openai.UnprocessableEntityError, match="not allowed"):
                create(**fields)
        [question] = create(input="pay", previous_response_id=create(input="a").id).output
        with pytest.raises(openai.PermissionDeniedError):
            create(input=[answer(question, True)])
        as_operator = {"Authorization": "Bearer 0perator"}
        assert create(input=[answer(question, True)], extra_headers=as_operator).output_text == "q: True"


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


@pytest.mark.slow
def test_nor_does_a_recovery(servers, shared_serve, ledger):
    chat = Chat(doomed := shared_serve(APP, env=QUIET, **QUICK_TAKEOVER))
    input = resume_all(chat.say("pay twice")["interrupts"], True, True)
    id = chat.send({**input, "custom_inputs": {"ledger": str(ledger), "hangs": True}}, background=True).json()["id"]
    wait_until(ledger.read_text)
    doomed.kill()
    assert (wait_for(servers[0], id)["error"]["code"], ledger.read_text()) == ("STALE_RETRY", " tool")


def test_a_cancel_stops_the_agent(responses, tmp_path):
    extra = {"custom_inputs": {"stopped": str(tmp_path / "stopped")}}
    with responses.create(model="m", input="go on", stream=True, extra_body=extra) as stream:
        id = next(stream).response.id
        next(event for event in stream if event.type == "response.output_text.delta")
        assert responses.cancel(id).status == "cancelled"
    wait_until((tmp_path / "stopped").exists)


@pytest.mark.slow
def test_an_agent_that_only_predicts_is_served_too(serve, tmp_path):
    (tmp_path / "main.py").write_text(f"from {APP.partition(':')[0]} import *\napp = host(Recalling())")
    chat = Chat(serve("main:app", cwd=tmp_path, env=QUIET))
    assert said(chat.say("a")["output"], "assistant") == ["a"]
    result = chat.say("b", custom_inputs={"response": {"output": [CALL, output_item("1")], "usage": USAGE}})
    assert (said(result["output"], "assistant"), result["usage"]["total_tokens"]) == (["", "1"], 13)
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

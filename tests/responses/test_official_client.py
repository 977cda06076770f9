"""OpenAI's own client, which checks every reply against its types, on two replicas."""

import json
import signal
from contextlib import ExitStack, closing, suppress

import openai
import pytest

from tests.support.calls import API, HANG, QUICK_TAKEOVER, new_id, script
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

APP = "tests.responses.agent:app"
CALL = {"id": "c1", "type": "function", "function": {"name": "tax", "arguments": '{"sum": 5}'}}
TURN = [
    {"id": "m1", "role": "assistant", "content": "", "tool_calls": [CALL]},
    {"id": "m2", "role": "tool", "tool_call_id": "c1", "content": "1"},
    {"id": "m3", "role": "assistant", "content": "It is 1 €.\u2028\n\ndata: {}"},
]


@pytest.fixture(scope="module")
def servers(shared_serve):
    return shared_serve.several(2, app=APP, trust_proxy=True, **QUICK_TAKEOVER)


@pytest.fixture
def client_of():
    with ExitStack() as stack:

        def client_of(server, prefix="/v1", user="first"):
            options = {"default_headers": {"X-Forwarded-User": user}, "_strict_response_validation": True}
            return stack.enter_context(openai.OpenAI(base_url=server.url + prefix, api_key="none", **options)).responses

        yield client_of


@pytest.fixture
def one(servers, client_of):
    return client_of(servers[0])


@pytest.fixture
def other(servers, client_of):
    return client_of(servers[1], "/api")


def doing(input):
    return {"model": "m", "input": "hi", "extra_body": {"custom_inputs": input}}


def deltas(*texts, id="m3"):
    return [("emit", {"type": "delta", "content": text, "message_id": id}) for text in texts]


def message(said):
    return "emit", {"type": "message", "message": said}


def told(response):
    return json.loads(response.output_text)


def finished(responses, id):
    return wait_until(lambda: (got := responses.retrieve(id)).status not in ("queued", "in_progress") and got)


@pytest.mark.parametrize("prefix", ["", "/v1", "/api"])
def test_what_a_request_says_reaches_the_handler(servers, client_of, prefix):
    responses = client_of(servers[0], prefix)
    given = {"model": "big", "instructions": "Be brief."}
    extra = {"custom_inputs": {"a": 1}}
    response = responses.create(input="hi", user="u", metadata={"k": "v"}, tools=[], extra_body=extra, **given)
    assert told(response)["input"] == {"messages": [{"role": "user", "content": "hi"}], "actor": "u", **given, **extra}
    assert (response.status, response.model, response.metadata) == ("completed", "big", {"k": "v"})
    assert responses.retrieve(response.id) == response


def test_a_history_of_items_becomes_chat_messages(one):
    image = {"type": "input_image", "image_url": "data:,", "detail": "low"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Tax?"}, image]},
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "c1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "1"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "1"}]},
    ]
    parts = [{"type": "text", "text": "Tax?"}, {"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}]
    assert told(one.create(model="m", input=items, store=False))["input"]["messages"] == [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "1"},
        {"role": "assistant", "content": "1"},
    ]


def test_the_stream_helper_gets_tools_text_and_a_final_response(one, other):
    actions = message(TURN[0]), message(TURN[1]), ("emit", {"type": "status"}), *deltas("It", " is"), message(TURN[2])
    with one.stream(**doing(script(*actions, output={"output": TURN}))) as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert [item.type for item in final.output] == ["function_call", "function_call_output", "message"]
    assert (final.output[0].arguments, final.output[1].output) == ('{"sum": 5}', "1")
    texts = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert (texts[:2], "".join(texts), final.output_text) == (["It", " is"], *[TURN[2]["content"]] * 2)
    assert [event.sequence_number for event in events] == list(range(len(events)))

    replayed = list(other.retrieve(final.id, stream=True))
    assert [event.type for event in replayed] == [event.type for event in events]
    assert replayed[-1].response == other.retrieve(final.id)
    for after in (0, 7, len(events) - 1):
        assert list(one.retrieve(final.id, stream=True, starting_after=after)) == replayed[after + 1 :]


def test_a_background_response_is_polled_on_another_replica(one, other, tmp_path):
    started = one.create(background=True, **doing(script(("gate", tmp_path / "gate"), output="Done.")))
    assert (started.background, other.retrieve(started.id).output) == (True, [])
    wait_until(lambda: other.retrieve(started.id).status == "in_progress")
    (tmp_path / "gate").touch()
    assert finished(other, started.id).output_text == "Done."


def test_cancel_ends_the_stream_and_keeps_the_unfinished_text(one, other):
    with one.create(background=True, stream=True, **doing(script(*deltas("So"), ("hang", None)))) as stream:
        id = next(stream).response.id
        next(event for event in stream if event.type == "response.output_text.delta")
        cancelled = other.cancel(id)
        assert list(stream)[-1].response == cancelled == one.cancel(id)
    assert (cancelled.status, cancelled.output_text, cancelled.output[0].status) == ("cancelled", "So", "incomplete")


def test_a_conversation_goes_on_from_a_response_or_by_its_id(one, other):
    first = one.create(model="m", input="a")
    second = other.create(model="m", input="b", previous_response_id=first.id)
    assert (told(second)["earlier"], second.previous_response_id) == (["a"], first.id)
    assert told(one.create(model="m", input="c", conversation={"id": first.conversation.id}))["earlier"] == ["a", "b"]
    assert told(one.create(model="m", input="d", conversation=new_id()))["earlier"] == []


@pytest.mark.parametrize("keeps_history", [False, True])
def test_an_interrupt_is_an_approval_request_that_the_next_request_answers(one, other, keeps_history):
    interrupt = {"id": "i 1", "value": {"tool_calls": [{"name": "pay", "arguments": {"sum": 5}}]}}
    result = {"output": [], "status": "interrupted", "interrupts": [interrupt]}
    asked = one.create(**doing(script(("emit", {"type": "interrupt", **interrupt}), output=result)))
    [question] = asked.output
    assert (question.type, question.name, question.arguments) == ("mcp_approval_request", "pay", '{"sum": 5}')
    answer = {"type": "mcp_approval_response", "approval_request_id": question.id, "approve": False}
    if keeps_history:
        answered = other.create(model="m", input=[{"role": "user", "content": "hi"}, question.to_dict(), answer])
    else:
        answered = other.create(model="m", input=[answer], previous_response_id=asked.id)
    assert told(answered)["input"] == {"resume": {"interrupt_id": "i 1", "value": False}, "model": "m"}
    assert answered.conversation == asked.conversation


@pytest.mark.parametrize(
    ("id", "value"), [("mine", {"tool_calls": [{"name": "pay", "arguments": {}}]}), ("0" * 24, "Shall I pay?")]
)
def test_a_refusal_with_a_reason_is_still_false_to_an_agents_own_question(one, id, value):
    result = {"output": [], "status": "interrupted", "interrupts": [{"id": id, "value": value}]}
    [question] = one.create(**doing(script(output=result))).output
    answer = {"type": "mcp_approval_response", "approval_request_id": question.id, "approve": False, "reason": "Dear"}
    given = told(one.create(model="m", input=[answer]))["input"]
    assert (given["resume"]["value"], given["custom_inputs"]) == (False, {"approval_reason": "Dear"})


@pytest.mark.parametrize("repeats_questions", [False, True])
def test_several_approvals_are_one_turn(one, repeats_questions):
    result = {"output": [], "status": "interrupted", "interrupts": [{"id": id, "value": "?"} for id in "ab"]}
    items = []
    for question, approve in zip(one.create(**doing(script(output=result))).output, (True, False), strict=True):
        items += [{"type": "item_reference", "id": question.id}] if repeats_questions else []
        items.append({"type": "mcp_approval_response", "approval_request_id": question.id, "approve": approve})
    answered = one.create(model="m", input=[*items[:-1], {**items[-1], "reason": "Dear"}])
    given = told(answered)["input"]
    assert given["resume"] == [{"interrupt_id": "a", "value": True}, {"interrupt_id": "b", "value": False}]
    assert given["custom_inputs"] == {"approval_reasons": {"b": "Dear"}}
    listed = one.input_items.list(answered.id, order="asc")
    assert [item.to_dict() | {"id": 0} for item in listed] == [item | {"id": 0} for item in items if "approve" in item]


def used(input_tokens, output_tokens):
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cached_tokens": 2, "reasoning_tokens": 1}
    return "emit", {"type": "usage", "model": "m", **counts}


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_usage_adds_up_the_turns_calls_however_it_ends(one, other, status):
    ending = [("raise", "no")] if status == "failed" else []
    with one.create(stream=True, **doing(script(used(10, 3), used(20, 4), *ending, output="Done."))) as stream:
        final = list(stream)[-1].response
    usage = final.usage
    assert (final.status, usage.input_tokens, usage.output_tokens, usage.total_tokens) == (status, 30, 7, 37)
    assert (usage.input_tokens_details.cached_tokens, usage.output_tokens_details.reasoning_tokens) == (4, 2)
    assert other.retrieve(final.id).usage == usage
    assert one.create(model="m", input="hi").usage is None


def test_reasoning_streams_apart_from_the_answer_and_a_retracted_draft_is_left_out(one):
    thoughts = [("emit", {"type": "reasoning", "content": text, "message_id": "m3"}) for text in ("H", "m.")]
    actions = *deltas("Wro", id="lost"), ("emit", {"type": "retract", "message_id": "lost"}), *thoughts, *deltas("So")
    with one.stream(**doing(script(*actions))) as stream:
        thought = [event.delta for event in stream if event.type == "response.reasoning_summary_text.delta"]
        final = stream.get_final_response()
    assert [item.type for item in final.output] == ["reasoning", "message"]
    assert (thought, final.output[0].summary[0].text, final.output_text) == (["H", "m."], "Hm.", "So")


def test_a_failing_turn_runs_once_despite_the_clients_retries(one, tmp_path):
    failing = doing(script(("note", tmp_path / "runs"), ("fail", "a secret")))
    with pytest.raises(openai.InternalServerError) as raised:
        one.create(**failing)
    assert (raised.value.code, raised.value.type, "secret" in str(raised.value)) == (
        "HANDLER_ERROR",
        "server_error",
        False,
    )
    assert len((tmp_path / "runs").read_text().splitlines()) == 1
    last = list(one.create(stream=True, **failing))[-1]
    assert (last.type, last.response.error.type) == ("response.failed", "HANDLER_ERROR")


def test_an_idempotency_key_makes_a_retry_return_the_same_response(one, other):
    keyed = {"model": "m", "extra_headers": {"Idempotency-Key": new_id()}}
    first = one.create(input="a", **keyed)
    assert other.create(input="a", background=True, **keyed) == first
    with pytest.raises(openai.ConflictError, match="Idempotency-Key"):
        other.create(input="b", **keyed)


def test_another_user_can_neither_see_nor_continue_a_response(servers, client_of, one):
    id, stranger = one.create(model="m", input="a").id, client_of(servers[0], user="second")
    for reach in (stranger.retrieve, stranger.cancel, lambda id: stranger.retrieve(id, stream=True)):
        with pytest.raises(openai.NotFoundError):
            reach(id)
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        stranger.create(model="m", input="b", previous_response_id=id)
    assert servers[0].http.get(f"/v1/responses/{id}").json()["error"]["type"] == "authentication_error"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"temperature": "warm"}, "temperature"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"text": {"format": {"type": "json_object"}}}, "text"),
        ({"never_heard_of": 1}, "never_heard_of"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "input[0].content[0]"),
        ({"input": [{"type": "mcp_approval_response", "approval_request_id": "x", "approve": True}]}, "input[0]"),
        ({"conversation": "c", "previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "a\0"}, "conversation"),
        ({"stream": "yes"}, "stream"),
    ],
)
def test_what_is_not_supported_gets_a_400_that_names_it(one, fields, param):
    with pytest.raises(openai.BadRequestError) as raised:
        one.create(model="m", input="hi", extra_body=fields)
    assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")


def test_the_routes_are_documented_once(servers):
    paths = servers[0].http.get("/schema/openapi.json", headers={"X-Forwarded-User": "first"}).json()["paths"]
    assert {path for path in paths if "responses" in path} == {
        f"/v1/responses{rest}" for rest in ("", "/{id}", "/{id}/cancel", "/{id}/input_items")
    }


def test_a_stopping_server_does_not_make_the_client_run_a_turn_twice(serve, client_of, db):
    server = serve(APP, drain_timeout=0)
    input = script(("python", f"import os; os.kill(os.getpid(), {signal.SIGTERM.value})"), *HANG["do"])
    with pytest.raises(openai.InternalServerError, match=r"resp_\w+, which goes on"):
        client_of(server).create(**doing(input))
    assert db.execute("select from invocations").rowcount == 1


def test_a_request_that_may_have_been_stored_is_retried_only_if_it_has_a_key(serve, client_of, database_url):
    with closing(Proxy(database_url)) as proxy:
        server = serve(APP, url=proxy.url, drain_timeout=0)
    with pytest.raises(openai.InternalServerError, match=r"resp_\w+ may or may not") as raised:
        client_of(server).create(model="m", input="a")
    assert raised.value.response.request.headers["X-Stainless-Retry-Count"] == "0"
    keyed = server.http.post("/responses", json={"input": "a"}, headers={"Idempotency-Key": "k"})
    assert (keyed.status_code, keyed.headers.get("X-Should-Retry")) == (503, None)


def test_a_stream_resumes_after_a_sigkill_and_its_text_is_not_doubled(servers, one, other):
    said = {"id": "m3", "role": "assistant", "content": "One two three"}
    again = script(*deltas("One", " tw", "o three"), message(said))["do"]
    input = script(*deltas("One ", "two"), ("hang", None), again=again, output={"output": [said]})
    seen = []
    with one.create(background=True, stream=True, **doing(input)) as stream, suppress(openai.APIConnectionError):
        for event in stream:
            seen.append(event)
            if getattr(event, "delta", None) == "two":
                servers[0].kill()
    id = seen[0].response.id
    seen += other.retrieve(id, stream=True, starting_after=seen[-1].sequence_number)
    assert seen == list(other.retrieve(id, stream=True))
    assert "".join(event.delta for event in seen if event.type == "response.output_text.delta") == "One two three"
    with other.stream(response_id=id) as stream:
        assert stream.get_final_response().output_text == "One two three"
    invocation = servers[1].http.get(f"{API}/{id.removeprefix('resp_')}", headers={"X-Forwarded-User": "first"})
    assert invocation.json()["attempt"] == 2

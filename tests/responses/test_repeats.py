"""Histories that are hard to tell from what is new in them, sent to the LangGraph template and to a plain agent."""

import sys

import openai
import pytest

from tests.frameworks.chats import Project
from tests.responses.test_histories import APP, ask, assistant, copies, references, saw, user
from tests.support.calls import new_id
from tests.support.model import Model

MAIL = 'call send_email {"to": "a", "text": "b"}'


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(app=APP, responses_style="openai", conversations=True, max_payload_bytes=100_000)


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url, api_key="none") as client:
        yield client


def image(name):
    return user([{"type": "input_image", "image_url": f"data:,{name}"}])


def named(**custom_inputs):
    return {"conversation": new_id(), "extra_body": {"custom_inputs": custom_inputs}}


def stripped(response):
    return [assistant(response.output_text)]


@pytest.mark.parametrize("repeat", [copies, references, stripped])
@pytest.mark.parametrize("said", [[user("yes")] * 3, [image(name) for name in "abc"]], ids=["texts", "images"])
def test_a_new_message_that_is_like_earlier_ones_is_kept(client, said, repeat):
    history, fields = [], named()
    for message in said[:2]:
        history += [message, *repeat(ask(client, *history, message, **fields))]
    assert len(saw(ask(client, *history, said[2], user("go"), **fields))) == 6


def test_another_image_is_not_taken_for_one_that_the_session_has(client):
    fields = named()
    ask(client, image("a"), **fields)
    assert len(saw(ask(client, image("example"), assistant(), user("b"), **fields))) == 5


@pytest.mark.parametrize("repeat", [copies, references, stripped])
@pytest.mark.parametrize("habit", [{"prefix": "Today: "}, {"calls": 150}], ids=["rewording", "busy"])
def test_a_history_is_recognized_whatever_the_agent_has_stored(client, habit, repeat):
    fields = named(**habit)
    first = ask(client, user("a"), **fields)
    seen = saw(ask(client, user("a"), *repeat(first), user("b"), **fields))
    assert [each[-1] for each in seen if each not in ("assistant", "tool")] == ["a", "b"]


@pytest.mark.parametrize("calls", [1, 150])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_turn_that_failed_after_its_tools_is_not_doubled(client, is_first, calls):
    fields = named(calls=calls)
    start = [] if is_first else [user("a"), *stripped(ask(client, user("a"), **fields))]
    with pytest.raises(openai.InternalServerError):
        ask(client, *start, user("fail"), **fields)
    assert saw(ask(client, *start, user("fail"), user("b"), **fields)).count("fail") == 1


def test_a_history_may_end_with_a_tool_that_the_agent_ran(client):
    fields = named()
    call, _ = copies(ask(client, user("tax"), **fields))
    seen = saw(ask(client, user("tax"), call, user("b"), **fields))
    assert seen == ["tax", "assistant", "tool", "assistant", "b"]


def test_references_cannot_swell_a_request_past_the_limit(client):
    swollen = references(ask(client, user("a" * 30_000))) * 4
    with pytest.raises(openai.APIStatusError, match=r"413.*refers to"):
        ask(client, *swollen, user("b"), model="forgetful", conversation=new_id())


def test_added_items_that_share_an_id_are_all_kept_and_a_repeat_is_not(client):
    first, second, third = ({**user(text), "id": "__fake_id__"} for text in "abc")
    id = client.conversations.create(items=[first, second]).id
    client.conversations.items.create(id, items=[first, third])
    assert saw(ask(client, user("d"), conversation=id)) == ["a", "b", "c", "d"]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 11), reason="LangChain needs Python 3.11")
def test_a_question_that_the_user_passes_over_is_not_asked_for_twice(shared_serve, tmp_path):
    project = Project(tmp_path / "my-agent", "langgraph")
    with Model() as model:
        env = {**model.environment, "AGENTKIT_NAME": "agent"}
        server = shared_serve(app="runtime.main:app", cwd=project.folder, env=env)
        with openai.OpenAI(base_url=server.url, api_key="none") as client:
            for fields in ({}, {"conversation": new_id()}):
                [question] = copies(ask(client, user(MAIL), **fields))
                refusal = {"type": "mcp_approval_response", "approval_request_id": question["id"], "approve": False}
                ask(client, user(MAIL), question, refusal, user(last := new_id()), **fields)
                said = [each["content"] for each in model.history(last) if each["role"] == "user"]
                assert said == [MAIL, last]

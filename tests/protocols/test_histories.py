"""What the two UI protocols make of the history that a client sends."""

import json

import pytest

from tests.protocols import ag_ui_client, use_chat
from tests.protocols.ag_ui_client import Client, message, resolved, scripted
from tests.protocols.use_chat import APP, Page, order
from tests.support.calls import API, new_id
from tests.support.shared import error_of

FAILING = order(("refuse", ["NO_STOCK", "We have none.", 409]))
ASKING = """from agentkit.chat import Reply
reply = Reply(context)
for id in {ids!r}: await reply.interrupt(id, "Which?")
return reply.result()"""


@pytest.fixture(scope="module")
def server(shared_serve):
    return ag_ui_client.signed_in(shared_serve(**{**APP, "protocols": "ai-sdk,ag-ui"}))


@pytest.fixture(scope="module")
def chats():
    with use_chat.running_node() as process:
        yield process


@pytest.fixture(scope="module")
def agents():
    with ag_ui_client.node_driver() as driver:
        yield driver


@pytest.fixture
def page(chats, server):
    return Page(chats, server)


@pytest.fixture
def client(agents, server):
    return Client(agents, server)


def picture(data):
    return {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{data}"}


@pytest.mark.parametrize("odd", ["failed", "failed elsewhere", "two messages"])
def test_a_page_that_has_loaded_only_the_end_of_a_chat_can_go_on(chats, server, page, odd):
    page.say("One")
    if odd == "failed":
        page.say(FAILING)
    else:
        input = FAILING if odd == "failed elsewhere" else [{"role": "user", "content": text} for text in "AB"]
        server.http.post(API, json={"id": new_id(), "session_id": page.id, "input": input})
    page.reloaded().say("Three")
    end = page.route("GET", "messages", limit=2).json()["messages"]
    page = Page(chats, server, page.id, messages=end).say("Four")
    assert page.error is None
    assert json.loads(page.texts[0]) == {"messages": [{"role": "user", "content": "Four"}]}


def test_changing_only_a_messages_picture_is_an_edit(page):
    id = page.do("sendMessage", {"files": [picture("AAAA")]}).messages[0]["id"]
    assert page.reloaded().do("sendMessage", {"files": [picture("AAAA")], "messageId": id}).error is None
    assert "HISTORY_DIFFERS" in str(page.do("sendMessage", {"files": [picture("BBBB")], "messageId": id}).error)


def test_a_first_message_cannot_be_edited(client):
    one, _ = client.run("one").messages
    client.replace([{**one, "content": "edited"}])
    assert client.run().outcome == "HISTORY_DIFFERS"


def test_an_edit_is_found_behind_a_failed_turn(client):
    client.run("one")
    client.run(FAILING)
    one, *rest = client.run("three").messages
    client.replace([{**one, "content": "edited"}, *rest])
    assert client.run("four").outcome == "HISTORY_DIFFERS"


def test_a_message_that_led_to_a_question_cannot_be_replaced(client):
    kept = client.run("one").messages
    [size] = client.run(scripted(("python", ASKING.format(ids=["size"])))).interrupts
    client.run(resume=[resolved(size, 1)])
    client.replace(kept)
    assert client.run("another").outcome == "HISTORY_DIFFERS"


def test_the_same_words_may_follow_a_message_but_not_take_its_place(client):
    client.run("one")
    client.run("yes")
    *kept, _, _ = client.run("yes").messages
    assert client.run("yes").input == {"messages": [{"role": "user", "content": "yes"}]}
    client.replace([*kept[:2], message("user", "yes")])
    assert client.run().outcome == "HISTORY_DIFFERS"


def test_a_resume_must_cover_all_of_a_turns_questions(server, client):
    size, colour = client.run(scripted(("python", ASKING.format(ids=["size", "colour"])))).interrupts
    body = {"threadId": client.thread, "runId": new_id(), "messages": [], "resume": [resolved(size, 1)]}
    assert "'colour'" in error_of(server.http.post(ag_ui_client.PATH, json=body), 422, "INVALID_REQUEST")
    assert client.run(resume=[resolved(size, 1), resolved(colour, 2)]).outcome == "success"


def test_a_misspelt_parameter_does_not_choose_the_default_agent(agents, server):
    assert Client(agents, server, "?agnet=second").run("hi").outcome == "INVALID_REQUEST"

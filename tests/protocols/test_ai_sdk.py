"""`useChat` against a hand-written agent."""

import json

import pytest

from tests.protocols.use_chat import Page, running_node

APP = {"app": "tests.protocols.agent:app", "protocols": "ai-sdk", "conversations": True, "trust_proxy": True}


@pytest.fixture(scope="module")
def node():
    with running_node() as process:
        yield process


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(**APP)


def test_each_message_reaches_the_handler_once(node, server):
    page = Page(node, server, "tickets/7 é?").say("One").say("Two", tone="dry")
    expected = {"messages": [{"role": "user", "content": "Two"}], "custom_inputs": {"tone": "dry"}}
    assert [json.loads(text) for text in page.texts] == [expected]
    assert page.history() == page.messages == page.reloaded().do("resumeStream").messages
    assert page.route("POST", "stop").status_code == 204

"""`useChat` when its server dies or leaves."""

import json
import signal
import subprocess

import pytest

from tests.docs.pages import example
from tests.protocols.use_chat import APP, Page, delta, order, running_node, whole
from tests.support.calls import QUICK_TAKEOVER
from tests.support.node import FOLDER
from tests.support.waiting import wait_until

EXAMPLE = example("ai-sdk.md", "// chats.js")
USING_THE_EXAMPLE = """
const until = async (condition) => { while (!condition()) await new Promise((done) => setTimeout(done, 20)); };
const [killed, stopped] = JSON.parse(process.env.ORDERS);
const chat = await openChat("tickets/7");
const hasText = (count) => chat.messages.length === count && chat.lastMessage.parts.some((part) => part.text);
chat.sendMessage({ text: killed });
await until(() => hasText(2));
console.log("streaming");
await until(() => chat.lastMessage.metadata.status === "completed" && chat.status === "ready");
const sent = chat.sendMessage({ text: stopped });
await until(() => hasText(4));
await Promise.all([stopChat(chat.id), sent]);
console.log(JSON.stringify([chat.messages, (await openChat(chat.id)).messages]));
"""


@pytest.fixture(scope="module")
def node():
    with running_node() as process:
        yield process


@pytest.mark.slow
def test_a_killed_server_leaves_each_client_with_the_answer_once(node, serve, tmp_path):
    server, gate = serve(**APP, **QUICK_TAKEOVER), ("gate", tmp_path / "go")
    pages = {}
    for version in (6, 7):
        for words in ("Hello there", "Good day"):
            page = pages[version, words] = Page(node, server, version=version)
            again = [gate, {"type": "ping"}, delta(words), whole(words)]
            page.begin("sendMessage", {"text": order({"type": "ping"}, delta("Hello"), ("hang", ""), again=again)})
            page.wait_for_text("Hello")
    server.kill()
    assert all(page.settle().error and page.metadata["status"] == "active" for page in pages.values())
    serve(**APP, **QUICK_TAKEOVER, port=server.port)
    for page in pages.values():
        page.begin("resumeStream")
        wait_until(lambda page=page: page.begin()["status"] == "streaming")
    (tmp_path / "go").touch()
    for (version, words), page in pages.items():
        if (version, words) == (6, "Good day"):
            assert "Resume the stream" in page.settle().error
            page.do("resumeStream")
        assert (page.settle().error, page.texts, len(page.parts), len(page.messages)) == (None, [words], 2, 2)
        page.assert_survives_a_reload()


@pytest.mark.slow
def test_the_manuals_example_outlives_its_server_and_stops(serve):
    settings = {**APP, **QUICK_TAKEOVER, "trust_proxy": False}
    server, hanging = serve(**settings), (delta("Hello"), ("hang", ""))
    orders = json.dumps([order(*hanging, again=[whole("Good day")]), order(*hanging)])
    code = f"process.env.ORDERS = {json.dumps(orders)};\nsetTimeout(process.exit, 60000, 1).unref();\n"
    command = ["node", "--input-type=module", "-e", code + EXAMPLE.calling(server) + USING_THE_EXAMPLE]
    with subprocess.Popen(command, cwd=FOLDER, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "streaming\n"
        server.kill()
        serve(**settings, port=server.port)
        shown, loaded = json.loads(process.stdout.readline())
    answers = [(each["metadata"]["status"], [part["text"] for part in each["parts"][1:]]) for each in shown[1::2]]
    assert answers == [("completed", ["Good day"]), ("cancelled", ["Hello"])] and loaded == shown


def test_a_server_that_leaves_does_not_end_the_stream_as_a_success(node, serve):
    server = serve(**{**APP, "conversations": False}, drain_timeout=0.1)
    page = Page(node, server)
    page.begin("sendMessage", {"text": order(delta("Hello"), ("hang", ""))})
    page.wait_for_text("Hello")
    assert page.route("GET", "messages").status_code == 404
    server.signal(signal.SIGTERM)
    assert "Resume the stream" in page.settle().error and page.metadata["status"] == "active"

"""The web app of examples/web in a real browser, with the LangGraph template behind it."""

import base64
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.console.conftest import browser, page  # noqa: F401
from tests.frameworks.chats import Project
from tests.support import model as scripted
from tests.support.calls import API, QUICK_TAKEOVER, new_id
from tests.support.ports import free_port
from tests.support.servers import ROOT
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.version_info < (3, 11), reason="LangChain needs Python 3.11")]

WEB = ROOT / "examples/web"
TOOLS = "from tests.frameworks.tools import pay, wait_for_file\nTOOLS += [pay, wait_for_file]\nNEED_APPROVAL += ['pay']"
HTML = "<img src=x onerror=alert(1)><b>bold</b> & é"
LIMIT = 100_000
DOT = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


class Agent:
    """The project's one server, which comes back on the same port."""

    def __init__(self, folder, servers, model):
        self.project, self.model, self.port = (
            Project(folder, "langgraph", {"agent/tools.py": TOOLS}),
            model,
            free_port(),
        )
        self._servers, self.server = servers, None

    def start(self):
        if self.server is None or self.server.process.poll() is not None:
            settings = {**QUICK_TAKEOVER, "protocols": "ai-sdk", "trust_proxy": True, "max_payload_bytes": LIMIT}
            where = {"port": self.port, "cwd": self.project.folder, "env": self.model.environment}
            self.server = self._servers("runtime.main:app", **where, **settings)


class Tab:
    """The page of a user who has no chats yet. Its header stands for the one that a proxy would add."""

    def __init__(self, page, agent, site):  # noqa: F811
        self.page, self._agent, self._user = page, agent, {"X-Forwarded-User": new_id()}
        self.said, self.answers = page.locator("article.user"), page.locator("article.assistant > p")
        self.chats, self.log = page.get_by_role("navigation").get_by_role("link"), page.get_by_role("log")
        self.status, self.alert = page.get_by_role("status"), page.get_by_role("alert")
        page.set_extra_http_headers(self._user)
        page.goto(site)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def say(self, *lines):
        self.page.get_by_label("Message").fill("\n".join(lines))
        self.press("Send")

    def attach(self, name, media_type, content):
        self.page.get_by_label("Attach").set_input_files({"name": name, "mimeType": media_type, "buffer": content})
        expect(self.page.get_by_label(f"Remove {name}")).to_be_visible()

    def tool(self, name):
        return self.page.get_by_role("region", name=name)

    def ends_with(self, *answers):
        """The page comes to rest with these answers and no others."""
        expect(self.answers).to_have_text(list(answers))
        expect(self.log).to_have_attribute("aria-busy", "false")
        expect(self.answers).to_have_text(list(answers))
        expect(self.alert).to_have_count(0)

    def turns(self):
        """The status of each of the user's invocations, oldest first."""
        listed = self._agent.server.http.get(API, headers=self._user).json()["invocations"]
        return [each["status"] for each in reversed(listed)]


@pytest.fixture(scope="module")
def agent(shared_serve, tmp_path_factory):
    with scripted.Model() as model:
        yield Agent(tmp_path_factory.mktemp("web") / "my-agent", shared_serve, model)


@pytest.fixture(scope="module")
def site(agent, shared_serve, tmp_path_factory):
    """The app is checked and built, and then served by Vite with the proxy that `npm run dev` has."""
    assert shutil.which("npm") and (WEB / "node_modules").is_dir(), "this needs Node and its packages: run scripts/test"
    output, port = ["--outDir", str(tmp_path_factory.mktemp("built"))], free_port()
    built = subprocess.run(["npm", "run", "build", "--", *output], cwd=WEB, capture_output=True, text=True, timeout=90)
    assert built.returncode == 0, built.stdout + built.stderr
    command = [str(WEB / "node_modules/.bin/vite"), "preview", *output, "--host", "127.0.0.1", "--port", str(port)]
    env = {**os.environ, "AGENT_URL": f"http://127.0.0.1:{agent.port}"}
    return shared_serve.start([*command, "--strictPort"], port, env=env, cwd=WEB).url


@pytest.fixture
def tab(page, agent, site):  # noqa: F811
    agent.start()
    return Tab(page, agent, site)


def test_each_chat_has_its_own_address_history_and_place_in_the_list(tab):
    tab.say(HTML)
    tab.ends_with(f"You said: {HTML}")
    first = tab.page.url
    tab.press("New chat")
    expect(tab.said).to_have_count(0)
    tab.say('call add {"a": 2, "b": 3}')
    tab.ends_with("The tools said: 5")
    expect(tab.tool("add").locator("pre")).to_have_text([re.compile(r'"a": 2,\s+"b": 3'), "5"])
    expect(tab.chats).to_have_text([re.compile("^call add"), HTML])

    tab.chats.last.click()
    tab.ends_with(f"You said: {HTML}")
    assert tab.page.url == first
    tab.say("quirk reasoning_content", "say Again")
    tab.ends_with(f"You said: {HTML}", "Again")
    expect(tab.log.locator("details p")).to_have_text("Let me think")
    expect(tab.chats).to_have_text([HTML, re.compile("^call add")])
    expect(tab.page.locator("img, b")).to_have_count(0)


def test_approvals_wait_across_a_reload_and_only_the_approved_call_runs(tab, agent):
    tab.say('call pay {"key": "yes"} & call pay {"key": "no"}', "say Settled")
    expect(tab.chats).to_contain_text("Needs you")
    tab.page.reload()
    tab.tool("pay").filter(has_text='"yes"').get_by_role("button", name="Approve").click()
    tab.tool("pay").filter(has_text='"no"').get_by_role("button", name="Deny").click()
    for _ in ("as streamed", "as loaded"):
        tab.ends_with("Settled")
        expect(tab.tool("pay").get_by_role("heading")).to_have_text(["pay Done", "pay Denied"])
        expect(tab.chats).not_to_contain_text("Needs you")
        tab.page.reload()
    tab.say('call pay {"key": "no"}')
    expect(tab.tool("pay").last).to_contain_text("Needs approval")
    tab.say("say Never mind")
    tab.ends_with("Settled", "Never mind")
    expect(tab.tool("pay").last).to_contain_text("Denied")
    assert (len(agent.project.runs("yes")), agent.project.runs("no")) == (1, [])


def test_an_answer_goes_on_after_a_reload(tab, agent):
    tab.say('call wait_for_file {"key": "reload"}', "say Here it is")
    agent.project.wait_for_run("reload")
    tab.page.reload()
    expect(tab.tool("wait_for_file")).to_contain_text("Called")
    expect(tab.status).to_have_text("Working…")
    agent.project.release("reload")
    tab.ends_with("Here it is")
    expect(tab.tool("wait_for_file")).to_contain_text("Done")
    assert (tab.said.count(), tab.turns(), len(agent.project.runs("reload"))) == (1, ["completed"], 1)


def test_stop_cancels_the_turn_and_the_chat_goes_on(tab):
    tab.say("stall stop", "say Never finished")
    expect(tab.answers).to_have_text(["Never"])
    tab.page.reload()
    expect(tab.answers).to_have_text(["Never"])
    tab.press("Stop")
    expect(tab.log).to_contain_text("Stopped")
    tab.say("say Next")
    expect(tab.answers.last).to_have_text("Next")
    wait_until(lambda: tab.turns() == ["cancelled", "completed"])


def test_files_reach_the_model_and_one_that_is_too_large_does_not_block_the_chat(tab, agent):
    tab.attach("huge.pdf", "application/pdf", bytes(LIMIT))
    tab.press("Send")
    expect(tab.alert).to_contain_text("TOO_LARGE")
    tab.attach("dot.gif", "image/gif", DOT)
    tab.attach("terms.pdf", "application/pdf", b"%PDF-1.7")
    tab.say("say I see both")
    for _ in ("as streamed", "as loaded"):
        tab.ends_with("I see both")
        expect(tab.said).to_have_text([re.compile("terms.pdf")])
        expect(tab.said.get_by_role("img")).to_have_js_property("naturalWidth", 1)
        tab.page.reload()
    image, file, _ = agent.model.history("I see both")[-1]["content"]
    assert image["image_url"]["url"] == f"data:image/gif;base64,{base64.b64encode(DOT).decode()}"
    assert file["file"] == {"filename": "terms.pdf", "file_data": "data:application/pdf;base64,JVBERi0xLjc="}


def test_a_failure_is_shown_across_a_reload_and_can_be_tried_again(tab, agent):
    agent.model.faults["failure"] = 400
    tab.say("stall failure", "say It works now")
    expect(tab.alert).to_be_visible()
    shown = tab.alert.text_content()
    tab.page.reload()
    expect(tab.alert).to_have_text(shown)
    tab.press("Try again")
    tab.ends_with("It works now")
    assert (tab.said.count(), tab.turns()) == (1, ["failed", "completed"])


def test_after_a_kill_the_page_reconnects_by_itself_and_shows_each_answer_once(tab, agent, site, monkeypatch):
    """The model words its answer anew, and a second user writes while the server is down."""
    other = Tab(tab.page.context.new_page(), agent, site)
    expect(other.page.get_by_label("Message")).to_be_visible()
    tab.say('call add {"a": 1, "b": 1}', "stall kill", "say One and one")
    expect(tab.answers).to_have_text(["One"])
    agent.server.kill()
    expect(tab.status).to_have_text("Reconnecting…")
    with other.page.expect_response(lambda reply: reply.request.method == "POST" and reply.status == 502):
        other.say("say Better late")
    deltas = scripted._deltas
    monkeypatch.setattr(scripted, "_deltas", lambda reply: deltas({**reply, "content": f"Well: {reply['content']}"}))
    agent.start()

    tab.ends_with("Well: One and one")
    other.ends_with("Well: Better late")
    expect(tab.tool("add")).to_have_count(1)
    for each in (tab, other):
        expect(each.chats).to_have_count(1)
        assert (each.said.count(), each.turns()) == (1, ["completed"])

"""Conversations that the release began go on in today's code, in projects that the release's `init` wrote."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentkit import AgentKitClient
from agentkit.chat import text_of
from tests.conversations.dumps import tables_with
from tests.support.calls import get, submit
from tests.support.model import Model
from tests.support.postgres import connect
from tests.upgrade.stored import assert_same
from tests.upgrade.versions import Caller, wait_for, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

FRAMEWORKS = ["openai", "langgraph"] if sys.version_info >= (3, 11) else ["openai"]  # LangChain needs 3.11

TOOLS = '''
from probes import note, pass_gate

async def look(key: str) -> str:
    """Look something up."""
    note(key, "ran")
    return f"found {key}"

async def linger(key: str) -> str:
    """Take a long time."""
    note(key, "ran")
    await pass_gate(key)
    return f"lingered {key}"

async def pay(key: str) -> str:
    """Pay somebody."""
    note(key, "ran")
    return f"paid {key}"
'''
REGISTRATION = {
    "langgraph": "TOOLS += [tool(look), tool(linger), tool(pay)]\nNEED_APPROVAL.append('pay')\n",
    "openai": "TOOLS += [function_tool(look), function_tool(linger), function_tool(pay, needs_approval=True)]\n",
}


def use(tool, key):
    return f"call {tool} {json.dumps({'key': key})}"


class Chats:
    """One project with its model. A session's tools note their runs under the session's name."""

    def __init__(self, site, model):
        self.site, self.model = site, model
        self.user = None
        self.asked = {}  # each open interrupt's id, by session

    def serve(self, version, **settings):
        """Starts a server, which takes the calls from now on."""
        server = self.site.serve(version, self.model.environment, **settings)
        self.user = Caller(server.url, {"X-Forwarded-User": "ann"})
        return server

    def start(self, session, input):
        return submit(self.user, input, session_id=session)

    def result(self, id):
        invocation = wait_for(self.user, id)
        assert invocation["status"] == "completed", invocation
        return invocation["output"]

    def say(self, session, input):
        return self.result(self.start(session, input))

    def answer(self, session, value):
        return self.start(session, {"resume": {"interrupt_id": self.asked[session], "value": value}})

    def shown(self, text):
        """What the model was last shown of the conversation in which `text` was said."""
        return [message for message in self.model.history(text) if message["role"] != "system"]

    def transcripts(self):
        with connect(self.site.url) as db:
            sessions = ["history", *self.asked]
            query = "select * from agentkit_memory.transcripts where session_id = any(%s) order by session_id, position"
            return db.execute(query, [sessions]).fetchall()


def generate(site, framework, old):
    site.command(old, "init", site.folder / "assistant", "--framework", framework)
    site.folder /= "assistant"
    site.copy("probes.py")
    additions = {
        "agent/tools.py": TOOLS + REGISTRATION[framework],
        "runtime/main.py": "from probes import show_package\nshow_package(app)\n",
    }
    for name, text in additions.items():
        with (site.folder / name).open("a") as file:
            file.write(text)


def converse(chats):
    """Leaves a history, three open approvals, and two turns in flight."""
    chats.say("history", 'call save_memory {"content": "Ann keeps bees"}')
    chats.say("history", use("look", "history"))
    chats.say("history", "the last old words")
    chats.old_history = chats.shown("the last old words")
    for session in ("approved", "refused", "ignored"):
        chats.say(session, f"hello {session}")
        [interrupt] = chats.say(session, f"{use('look', f'before-{session}')}\n{use('pay', session)}")["interrupts"]
        chats.asked[session] = interrupt["id"]
    for session in ("forked", "cleared", "converted", "killed"):
        chats.say(session, f"hello {session}")
    chats.killed = chats.start("killed", f"{use('look', 'killed')}\nstall killed\nsay Recovered")
    chats.straddling = chats.start("straddling", use("linger", "straddling"))
    wait_until(lambda: chats.model.stalled and chats.site.ledger("straddling"))


def upgrade(chats, framework, old, new):
    generate(chats.site, framework, old)
    chats.site.command(old, "migrate")
    old_server = chats.serve(old)
    for session in ("leaver", None):
        leaver = Caller(old_server.url, {"X-Forwarded-User": "leaver"})
        assert wait_for(leaver, submit(leaver, "from a leaver", session_id=session))["status"] == "completed"
    converse(chats)
    chats.old_transcripts = chats.transcripts()

    chats.site.command(new, "migrate")
    chats.say("between", use("look", "between"))
    chats.serve(new, conversations=True)
    chats.listed = chats.user.http.get("/api/sessions").json()["sessions"]
    chats.loaded = {id: chats.user.http.get(f"/api/sessions/{id}").json() for id in ("history", "approved")}
    chats.new_transcripts = chats.transcripts()
    chats.follower = chats.start("straddling", "after the straddling turn")
    chats.site.open("straddling")
    chats.result(chats.straddling)
    old_server.kill()
    return chats


@pytest.fixture(scope="module")
def upgrades(deploy, old, new):
    """The projects are upgraded side by side, since much of the time goes in waiting."""
    with Model() as first, Model() as second, ThreadPoolExecutor() as pool:
        started = {}
        for framework, model in zip(FRAMEWORKS, (first, second), strict=False):
            chats = Chats(deploy(app="runtime.main:app", trust_proxy=True), model)
            started[framework] = pool.submit(upgrade, chats, framework, old, new)
        yield started


@pytest.fixture(params=FRAMEWORKS)
def chats(request, upgrades):
    return upgrades[request.param].result()


def texts(messages):
    return [text_of(message.get("content")) for message in messages]


def test_the_transcripts_read_the_same(chats):
    assert {row["session_id"] for row in chats.old_transcripts} == {"history", "approved", "refused", "ignored"}
    assert_same(chats.new_transcripts, chats.old_transcripts)


def test_old_sessions_are_listed_and_load_with_their_open_approvals(chats):
    listed = {each["session_id"]: (each["title"], each["interrupts"]) for each in chats.listed}
    assert list(listed)[-4:] == ["ignored", "refused", "approved", "history"]
    assert {"between", "straddling", "killed"} < listed.keys()
    assert (listed["approved"], listed["forked"]) == (("hello approved", 1), ("hello forked", 0))

    messages = chats.loaded["history"]["messages"]
    assert texts(messages) == [*texts(chats.old_history), "You said: the last old words"]
    assert [each["role"] for each in messages[:4]] == ["user", "assistant", "tool", "assistant"]
    assert messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"]
    [asked] = chats.loaded["approved"]["interrupts"]
    assert (asked["id"], asked["value"]["tool_calls"][0]["arguments"]) == (chats.asked["approved"], {"key": "approved"})


def test_an_owner_is_erased_from_the_old_checkpoints_too(chats):
    assert tables_with("leaver", chats.site.url)
    with connect(chats.site.url) as db:
        db.execute("select erase('leaver')")
    assert tables_with("leaver", chats.site.url) == []


def test_the_model_is_shown_the_old_history_and_the_transcript_grows_from_it(chats):
    chats.say("history", "the first new words")
    chats.say("history", "the second new words")
    shown, count = chats.shown("the second new words"), len(chats.old_history)
    assert "found history" in texts(chats.old_history)
    assert shown[:count] == chats.old_history
    later = ["You said: the last old words", "the first new words", "You said: the first new words"]
    assert texts(shown[count:]) == [*later, "the second new words"]

    before, now = (
        [row for row in rows if row["session_id"] == "history"] for rows in (chats.old_transcripts, chats.transcripts())
    )
    assert_same(now[:-4], before)


def test_a_converted_session_gives_its_old_checkpoints_up(upgrades):
    if "langgraph" not in upgrades:
        pytest.skip("LangChain needs Python 3.11")
    chats = upgrades["langgraph"].result()

    def old_rows():
        thread = "(select key::text from agentkit_memory._sessions where session_id = 'converted')"
        with connect(chats.site.url) as db:
            tables = ["checkpoints", "checkpoint_blobs", "checkpoint_writes"]
            return [db.execute(f"select from agentkit_memory.{t} where thread_id = {thread}").rowcount for t in tables]

    assert all(old_rows())
    chats.say("converted", "once converted")
    assert old_rows() == [0, 0, 0]
    assert texts(chats.shown("once converted"))[0] == "hello converted"


def test_an_old_session_can_be_forked_or_cleared_before_any_new_turn_has_opened_it(chats):
    async def rearrange():
        async with AgentKitClient(owner="ann", database_url=chats.site.url) as client:
            await client.sessions.fork("forked", "fork")
            await client.sessions.clear("cleared")

    asyncio.run(rearrange())
    chats.say("fork", "in the fork")
    chats.say("cleared", "from nothing")
    assert texts(chats.shown("in the fork")) == ["hello forked", "You said: hello forked", "in the fork"]
    assert texts(chats.shown("from nothing")) == ["from nothing"]


def test_the_model_finds_what_it_saved(chats):
    assert "Ann keeps bees" in texts(chats.say("recalling", 'call search_memory {"query": "bee"}')["output"])[-1]


def test_an_old_approval_is_granted_once_and_its_tool_runs_once(chats):
    assert chats.site.ledger("approved") == []
    result = chats.result(chats.answer("approved", True))
    assert texts(result["output"])[-1] == "The tools said: found before-approved | paid approved"
    assert texts(chats.shown("hello approved"))[:2] == ["hello approved", "You said: hello approved"]
    assert wait_for(chats.user, chats.answer("approved", True))["error"]["code"] == "STALE_INTERRUPT"
    assert chats.site.ledger("approved") == chats.site.ledger("before-approved") == ["ran"]


def test_an_old_approval_can_be_refused(chats):
    assert chats.result(chats.answer("refused", False))["status"] == "completed"
    assert chats.site.ledger("refused") == []


def test_an_ordinary_message_rejects_an_old_approval(chats):
    assert texts(chats.say("ignored", "never mind")["output"])[-1] == "You said: never mind"
    assert texts(chats.shown("never mind"))[0] == "hello ignored"
    assert chats.site.ledger("ignored") == []


def test_a_turn_that_the_old_server_ran_after_the_migration_is_remembered(chats):
    chats.say("between", "and now")
    assert texts(chats.shown("and now"))[-3:] == ["found between", "The tools said: found between", "and now"]


def test_a_turn_that_the_old_server_finished_beside_the_new_one_is_remembered(chats):
    chats.result(chats.follower)
    said = ["lingered straddling", "The tools said: lingered straddling", "after the straddling turn"]
    assert texts(chats.shown("after the straddling turn"))[-3:] == said
    assert chats.site.ledger("straddling") == ["ran"]


def test_a_turn_cut_by_the_kill_goes_on_without_repeating_its_tool(chats):
    assert texts(chats.result(chats.killed)["output"])[-2:] == ["found killed", "Recovered"]
    assert get(chats.user, chats.killed)["attempt"] == 2
    assert chats.site.ledger("killed") == ["ran"]
    chats.say("killed", "after the kill")
    roles = [message["role"] for message in chats.shown("after the kill")]
    assert roles == ["user", "assistant", "user", "assistant", "tool", "assistant", "user"]

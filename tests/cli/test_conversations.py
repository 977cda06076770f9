"""The commands for sessions, questions, memories, usage and erasure, beside a running server."""

import os
import pty
import sys
from pathlib import Path

import pytest

from tests.cli.commands import HOSTILE, Commands, assert_harmless
from tests.conversations.users import SETTINGS, User, path_of
from tests.support.calls import API, HANG, call, new_id, submit, wait_for
from tests.support.forking import parents
from tests.support.postgres import connect
from tests.support.servers import environment


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(**SETTINGS)


@pytest.fixture
def agentkit(shared_url, tmp_path):
    return Commands(tmp_path, database_url=shared_url)


@pytest.fixture
def ann(server):
    with User(server, f"o'{{ann}}\\ %s {new_id()}") as user:
        yield user


@pytest.fixture
def bob(server):
    with User(server) as user:
        yield user


def test_sessions_are_listed_as_the_server_lists_them(agentkit, ann, bob):
    ann.say("first", "ask refund")
    bob.say("his", "Hi")
    ann.say("second", "Hello there")

    listed = agentkit.json("sessions", "list", "--owner", ann.name)
    assert listed == [{**each, "owner": ann.name} for each in ann.read("/api/sessions")["sessions"]]
    result = agentkit.run("sessions", "list", "--limit", 2)
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["SESSION", "second", "his"]
    assert "Hello there" in result.stdout
    assert result.stderr == "These are the first 2. --limit shows more.\n"


def test_a_session_shows_its_last_messages_and_its_questions(agentkit, ann):
    id = f"a/'{{b}}' {new_id()}"
    ann.say(id, "Hello \ud800")
    ann.say(id, "ask refund")

    shown, served = agentkit.json("sessions", "show", id), ann.load(id)
    assert shown["messages"] == served["messages"]
    assert shown["interrupts"] == [{**each, "owner": ann.name} for each in served["interrupts"]]
    result = agentkit.run("sessions", "show", id, "--limit", 2)
    assert result.stdout.endswith(
        "\nuser\n  ask refund\n\nassistant\n  You said: ask refund\n"
        '\nWaiting for an answer to refund\n  {"question": "About refund?"}\n'
    )
    assert "Hello" not in result.stdout
    assert "--limit" in result.stderr


def test_a_long_transcript_is_read_in_pages_with_its_tool_calls(agentkit, ann, shared_url):
    calls = [{"id": "1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}]
    items = [{"role": "user", "content": str(n)} for n in range(1200)]
    items += [{"role": "assistant", "content": None, "tool_calls": calls}]
    ann.use_memory(shared_url, lambda client: client.sessions.append("long", items))

    messages = agentkit.json("sessions", "show", "long", "--limit", 1101)["messages"]
    assert [each["content"] for each in messages[:-1]] == [str(n) for n in range(100, 1200)]
    assert '"name": "pay"' in agentkit("sessions", "show", "long")


def test_deleting_a_session_asks_whose_and_stops_its_work(agentkit, ann, bob):
    id = new_id()
    bob.say(id, "Hi")
    running = submit(ann, HANG, session_id=id)
    wait_for(ann, running, "active")

    assert repr(bob.name) in agentkit.refusal("sessions", "delete", id)
    agentkit("sessions", "delete", id, "--owner", ann.name)
    assert [ann.http.get(path).status_code for path in (path_of(id), f"{API}/{running}")] == [404, 404]
    assert bob.contents(id) == ["Hi", "You said: Hi"]
    assert "no session" in agentkit.refusal("sessions", "delete", id, "--owner", ann.name)
    assert "no session" in agentkit.refusal("sessions", "show", new_id())


def test_open_questions_are_listed_until_they_are_answered(agentkit, ann, bob):
    id = new_id()
    ann.say(id, "ask a b")
    bob.say("other", "ask c")
    ann.answer(id, "a", True)

    assert [(each["owner"], each["id"]) for each in agentkit.json("interrupts")][-2:] == [
        (ann.name, "b"),
        (bob.name, "c"),
    ]
    assert [each["id"] for each in agentkit.json("interrupts", "--owner", bob.name)] == ["c"]
    [_, row] = agentkit("interrupts", "--session", id).splitlines()
    assert row.endswith('{"question": "About b?"}')


def test_memories_are_listed_and_deleted(agentkit, ann, bob, shared_url):
    for user, actor, content in ((ann, "a", "Likes tea"), (ann, "b", "Likes rum"), (bob, "a", "Likes milk")):
        user.use_memory(shared_url, lambda client, actor=actor, content=content: client.memories.add(actor, content))

    [rum, tea] = agentkit.json("memories", "list", "--owner", ann.name)
    assert [(each["actor"], each["content"]) for each in (rum, tea)] == [("b", "Likes rum"), ("a", "Likes tea")]
    agentkit("memories", "delete", tea["id"].upper())
    [_, row] = agentkit("memories", "list", "--actor", "a").splitlines()
    assert row.endswith("Likes milk")
    assert "no memory" in agentkit.refusal("memories", "delete", tea["id"])


def test_only_a_finished_invocation_is_deleted(agentkit, ann):
    id = submit(ann, HANG)
    assert "Cancel it first" in agentkit.refusal("invocations", "delete", id)
    ann.http.post(f"{API}/{id}/cancel")
    agentkit("invocations", "delete", id)
    assert ann.http.get(f"{API}/{id}").status_code == 404


def test_usage_is_added_up_by_model_with_that_of_failed_turns(agentkit, ann, bob, shared_url):
    old = ann.say("s", "tokens")["id"]
    call(ann, "tokens and fail", session_id="t", agent="guarded")
    bob.say("s", "tokens")
    with connect(shared_url) as db:
        key = "(select key from _invocations where id = %s)"
        db.execute(f"update _events set created_at = now() - interval '2 days' where key = {key}", [old])

    rows = [line.split() for line in agentkit("usage", "--owner", ann.name).splitlines()]
    assert rows[1:] == [["large", "2", "14", "0", "10", "0"], ["small", "2", "20", "8", "4", "0"]]
    for narrower in (("--session", "s"), ("--agent", "guarded"), ("--agent", "default"), ("--since", "1d")):
        totals = agentkit.json("usage", "--owner", ann.name, *narrower)
        assert [(each["model"], each["calls"], each["input_tokens"]) for each in totals] == [
            ("large", 1, 7),
            ("small", 1, 10),
        ]


def erase_on_terminal(url, owner, typed):
    """Returns the exit status, and the question."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "agentkit", "erase", "--owner", owner]
    os.write(ours, typed)
    try:
        result = parents.run(command, cwd=Path.cwd(), env=environment(database_url=url), stdin=theirs)
    finally:
        os.close(ours)
        os.close(theirs)
    return result.returncode, result.stderr


def test_erasing_asks_first_and_leaves_others_alone(agentkit, ann, bob, shared_url):
    bob.say("s", "Hi")
    ann.say("s", "Hi")
    wait_for(ann, submit(ann, HANG), "active")
    ann.use_memory(shared_url, lambda client: client.memories.add("erased", "Likes tea"))

    assert "--yes" in agentkit.refusal("erase", "--owner", ann.name, stdin="y\n")
    status, question = erase_on_terminal(shared_url, ann.name, b"\n")
    assert (status, ann.session_ids()) == (1, ["s"])
    assert "2 invocations, 1 session and 1 memory" in question

    assert erase_on_terminal(shared_url, ann.name, b"y\n")[0] == 0
    assert (ann.session_ids(), ann.read(API)["invocations"]) == ([], [])
    assert ann.read("/api/memories", actor="erased")["memories"] == []
    assert bob.session_ids() == ["s"]
    assert agentkit.json("erase", "--owner", bob.name, "--yes")["invocations"] == 1
    assert agentkit("erase", "--owner", bob.name, "--yes").startswith("Erased nothing")


def test_stored_text_cannot_steer_the_terminal(agentkit, ann, shared_url):
    ann.say(HOSTILE, f"ask {HOSTILE}")
    ann.use_memory(shared_url, lambda client: client.memories.add(HOSTILE, HOSTILE))
    for command in (("sessions", "list"), ("sessions", "show", HOSTILE), ("interrupts",), ("memories", "list")):
        assert_harmless(agentkit.on_terminal(*command, "--owner", ann.name))

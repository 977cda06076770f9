"""`agentkit invocations` on runs that wait, have children and are retried."""

import json

import click
import pytest

from agentkit.cli import payloads
from tests.cli.commands import HOSTILE, Commands, assert_harmless
from tests.cli.test_invocations import enqueue
from tests.support.calls import HANG, call, get, new_id, submit, wait_for
from tests.support.postgres import connect
from tests.support.waiting import wait_until
from tests.waiting.scripts import children, code, output, start, suspended

LIMIT = 100_000
VERSION = "2.1 [bold]"


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(version=VERSION, max_payload_bytes=LIMIT, timeout=3600)


@pytest.fixture
def agentkit(shared_url, tmp_path):
    return Commands(tmp_path, database_url=shared_url)


@pytest.mark.parametrize(
    ("typed", "sent"),
    [("false", False), (" 42 ", 42), ('"False"', "False"), ("007", "007"), ("no, 50% {later}", "no, 50% {later}")],
)
def test_a_value_is_json_or_else_text(typed, sent):
    assert repr(payloads.read_signal_value(typed)) == repr(sent)


@pytest.mark.parametrize(
    ("typed", "cure"),
    [
        ("False", "Write false"),
        ("TRUE ", "Write true"),
        ("None", "Write null"),
        ("{ok: true}", "looks like JSON"),
        ('```json\n{"ok": false}\n```', "code fence"),
        ('// checked\r\n{"ok": false}', "comment"),
        ("", "blank"),
    ],
)
def test_a_value_that_was_meant_as_json_is_not_sent_as_text(typed, cure):
    with pytest.raises(click.UsageError, match=cure):
        payloads.read_signal_value(typed)


def test_signal_wakes_a_run_and_is_safe_to_repeat(server, agentkit):
    id = start(server, "return [await context.wait_for('go') for _ in range(3)]")
    value, signal_id = {"z": "it's 5% {é} \\ \0\ud800", "a": 10**40}, new_id()
    suspended(server, id)
    sending = ("invocations", "signal", f" {id.upper()} ")

    typo = agentkit.run(*sending, "og")
    first = agentkit(*sending, "go", "-", "--signal-id", signal_id, stdin=f"\ufeff{json.dumps(value)}\r\n")
    repeat = agentkit.json(*sending, "go", json.dumps(value), "--signal-id", signal_id)
    conflict = agentkit.refusal(*sending, "go", "other", "--signal-id", signal_id)
    agentkit(*sending, "go")
    agentkit(*sending, "go", "--", "-5")

    assert (typo.returncode, "waiting for 'go'" in typo.stderr) == (0, True)
    assert (first, repeat) == (f"Sent 'go' to {id}.\n", {"id": signal_id})
    assert "--signal-id was already used" in conflict
    assert output(server, id) == [value, None, -5]
    assert "has ended" in agentkit.refusal(*sending, "go")


def test_a_bad_signal_is_refused_with_its_cause(server, shared_url, agentkit):
    id = submit(server, HANG)
    sending = ("invocations", "signal", id)

    assert f"max_payload_bytes ({LIMIT})" in agentkit.refusal(*sending, "go", "-", stdin="x" * LIMIT)
    assert "Infinity" in agentkit.refusal(*sending, "go", "[1e999]")
    assert "1 to 512 characters" in agentkit.refusal(*sending, "")

    with connect(shared_url) as db:
        assert db.execute("select from signals where invocation_id = %s", [id]).fetchall() == []


def test_signal_and_retry_keep_to_one_owner_and_need_no_server(database_url, db, tmp_path):
    agentkit, id = Commands(tmp_path, database_url=database_url), new_id()
    for owner in ("ann", "bob"):
        enqueue(database_url, id, owner, input=json.dumps(owner))

    assert "Choose one with --owner" in agentkit.refusal("invocations", "signal", id, "go")
    agentkit("invocations", "signal", id, "go", "--owner", "bob")
    assert db.execute("select owner, name from signals").fetchall() == [{"owner": "bob", "name": "go"}]
    agentkit("invocations", "cancel", id, "--owner", "bob")
    new = agentkit.json("invocations", "retry", id, "--owner", "bob")

    assert (new["owner"], new["input"], new["status"], new["retry_of"]) == ("bob", "bob", "queued", id)


def test_retry_goes_on_from_the_steps_in_the_same_session(server, shared_url, agentkit):
    body = "first = await context.step('first', lambda: context.invocation_id)\nassert first != context.invocation_id"
    input, session, id = {**code(f"{body}\nreturn first"), "odd": "\0\ud800"}, new_id(), new_id()
    old = call(server, input, session_id=session, metadata={"k": "v"}).json()["id"]
    busy = submit(server, HANG, session_id=session)
    retrying = ("invocations", "retry", old, "--new-id")

    assert "unfinished work" in agentkit.refusal(*retrying, id, "--on-busy", "reject")
    assert "already used" in agentkit.refusal(*retrying, busy)
    assert agentkit(*retrying, id, "--on-busy", "interrupt") == agentkit(*retrying, id) == f"{id}\n"

    assert output(server, id) == old
    new = get(server, id, include="input")
    assert (new["input"], new["session_id"], new["metadata"]) == (input, session, {"k": "v"})
    assert wait_for(server, busy)["status"] == "cancelled"
    assert ["Retry", "of", old] in map(str.split, agentkit("invocations", "show", id).splitlines())
    assert "this is completed" in agentkit.refusal("invocations", "retry", id)
    with connect(shared_url) as db:
        assert db.execute("select timeout from _invocations where id = %s", [id]).fetchone() == {"timeout": 3600}


def test_list_and_show_tell_what_a_run_waits_for_and_its_family(server, agentkit):
    tag, name = new_id(), HOSTILE + "\nforged"
    id = start(
        server,
        f"""
        for number in range(21):
            await (await context.spawn(str(number), metadata=context.metadata)).result()
        await asyncio.gather(context.wait_for({name!r}), context.sleep("nap", 600))
        """,
        metadata={"run": tag},
    )
    wait_until(lambda: len(suspended(server, id)["waiting_for"]) == 2)
    spawned = [child["id"] for child in children(server, id)]
    listing = ("invocations", "list", "--limit", 30, "--metadata", f"run:{tag}")

    [waiting] = agentkit.json(*listing, "--waiting")
    others = agentkit.json(*listing, "--not-waiting")
    assert others == agentkit.json("invocations", "list", "--limit", 30, "--parent", id)
    assert [(each["id"], each["parent_id"]) for each in others] == [(child, id) for child in spawned]
    assert (waiting["id"], waiting["waiting_for"]) == (id, get(server, id)["waiting_for"])

    document = agentkit.json("invocations", "show", id)
    assert document["children"] == [{"id": child, "status": "completed"} for child in reversed(spawned)]
    assert {(each["outcome"], each["version"]) for each in document["attempts"]} == {("suspended", VERSION)}

    listed, shown = agentkit.on_terminal(*listing, "--waiting"), agentkit.on_terminal("invocations", "show", id)
    for text in (listed, shown):
        assert_harmless(text)
        assert "\nforged" not in text
    assert [line.split()[-2:] for line in listed.splitlines()] == [["WAITING", "FOR"], ["1", "more"]]
    for part in ("\nWaiting for\n", " nap ", f"{spawned[-1]}  completed", "21 in all", VERSION):
        assert part in shown
    assert ["Parent", id] in map(str.split, agentkit("invocations", "show", spawned[0]).splitlines())


def test_a_signal_is_an_operators_only_when_it_says_so(server, agentkit):
    id = start(server, "return await context.wait_for('approval', sender='operator')")
    suspended(server, id)

    assert "operator's signal" in agentkit("invocations", "show", id)
    assert agentkit.json("invocations", "show", id)["waiting_for"][0]["sender"] == "operator"
    assert "--operator" in agentkit.refusal("invocations", "signal", id, "approval", "forged")
    agentkit("invocations", "signal", id, "approval", "yes", "--operator")
    assert output(server, id) == "yes"

import json
import signal

import pytest

from tests.cli.commands import HOSTILE, Commands, assert_harmless
from tests.support.calls import call, events, get, new_id, script, submit, wait_for
from tests.support.postgres import connect
from tests.support.waiting import wait_until


@pytest.fixture
def agentkit(shared_url, tmp_path):
    return Commands(tmp_path, database_url=shared_url)


def enqueue(url, id, owner="", input='"hi"', session_id=None):
    with connect(url) as db:
        db.execute("select submit(%s, %s::json, session_id => %s, owner => %s)", [id, input, session_id, owner])


def test_list_shows_the_newest_first_and_filters(replicas, agentkit):
    tags = {"session_id": new_id(), "metadata": {"team": "a:b"}}
    completed = call(replicas[0], session_id=tags["session_id"]).json()["id"]
    failed = call(replicas[1], script(("refuse", ["NO_STOCK", "Sold out."])), **tags).json()["id"]
    active = submit(replicas[0], script(("hang", None)), **tags)
    queued = submit(replicas[1], **tags)
    wait_for(replicas[0], active, "active")
    listing = ("invocations", "list", "--session", tags["session_id"])

    table = agentkit.run(*listing, "--limit", 3)

    header, *rows = [line.split() for line in table.stdout.splitlines()]
    assert header == ["ID", "STATUS", "CREATED", "DURATION", "ATTEMPT", "SESSION", "ERROR"]
    assert [row[:2] for row in rows] == [[queued, "queued"], [active, "active"], [failed, "failed"]]
    assert rows[2][-1] == "NO_STOCK"
    assert "--limit" in table.stderr
    for status, id in (("queued", queued), ("active", active), ("COMPLETED", completed)):
        assert [each["id"] for each in agentkit.json(*listing, "--status", status)] == [id]
    [found] = agentkit.json("invocations", "list", "--status", "failed", "--metadata", "team:a:b", "--owner", "")
    assert (found["id"], found["error"]["code"]) == (failed, "NO_STOCK")


def test_list_finds_tags_whose_keys_hold_colons_as_http_does(replicas, agentkit):
    trace = new_id()
    id = call(replicas[0], metadata={"otel:trace": trace, "otel:span": "1"}).json()["id"]
    call(replicas[0], metadata={"otel:trace": trace, "otel:span": "2"})
    found = agentkit.json("invocations", "list", "--metadata", f"otel:trace:{trace}", "--metadata", "otel:span:1")
    assert [each["id"] for each in found] == [id]


def test_show_gives_scripts_the_values_that_were_stored(replicas, agentkit):
    input = {"z": HOSTILE + "\0\ud800😀", "a": 10**40}
    id = call(replicas[0], input).json()["id"]

    printed = agentkit("invocations", "show", f" {id.upper()} ", "--json")

    shown = json.loads(printed)
    assert printed.isascii()
    assert (shown["id"], shown["status"], shown["output"]) == (id, "completed", {"echo": input})
    assert list(shown["input"].items()) == list(input.items())
    assert [attempt["outcome"] for attempt in shown["attempts"]] == ["completed"]
    assert "é \\u001b[2J" in agentkit("invocations", "show", id)


def test_stored_text_cannot_steer_the_terminal(shared_url, replicas, agentkit):
    id, forged = new_id(), HOSTILE + "\nforged"
    step = ("python", f"await context.step({HOSTILE!r}, int)")
    input = json.dumps(script(("emit", {"type": "note", "text": HOSTILE}), step, ("fail", HOSTILE)), ensure_ascii=False)
    enqueue(shared_url, id, owner=forged, input=input, session_id=forged)

    tailed = agentkit.on_terminal("invocations", "tail", id)
    shown = agentkit.on_terminal("invocations", "show", id)
    listed = agentkit.on_terminal("invocations", "list", "--owner", forged)

    for text in (tailed, shown, listed):
        assert_harmless(text)
        assert "\nforged" not in text
    assert "RuntimeError: é \\u001b[2J" in shown
    assert "[bold red]x[/] [/nothing]" in shown
    assert "\nSteps\n" in shown
    assert len(listed.splitlines()) == 2


def test_an_id_that_several_owners_have_used_needs_an_owner(database_url, tmp_path):
    agentkit, id = Commands(tmp_path, database_url=database_url), new_id()
    for owner in ("", "ada\x1b[2J"):
        enqueue(database_url, id, owner)

    assert "'', 'ada\\x1b[2J'. Choose one with --owner" in agentkit.refusal("invocations", "cancel", id)
    assert "no invocation" in agentkit.refusal("invocations", "show", id, "--owner", "bo")
    assert agentkit.json("invocations", "cancel", id, "--owner", "")["status"] == "cancelled"

    with connect(database_url) as db:
        rows = db.execute("select status from invocations order by owner").fetchall()
    assert [row["status"] for row in rows] == ["cancelled", "queued"]


def test_cancel_stops_the_handler_and_the_session_moves_on(replicas, agentkit, tmp_path):
    session, noted = new_id(), tmp_path / "noted"
    id = submit(replicas[0], script(("hang", noted)), session_id=session)
    follower = submit(replicas[1], session_id=session)
    wait_for(replicas[1], id, "active")

    assert agentkit("invocations", "cancel", id) == f"Cancelled {id}.\n"

    assert get(replicas[1], id)["status"] == "cancelled"
    wait_until(noted.exists)
    assert wait_for(replicas[1], follower)["status"] == "completed"
    assert agentkit("invocations", "cancel", follower) == f"{follower} had already ended: completed.\n"


def test_cancel_outwaits_a_lock(database_url, db, tmp_path):
    id = new_id()
    enqueue(database_url, id)
    waits = set()

    def tried_twice():
        query = "select waitstart from pg_locks where not granted and waitstart is not null"
        waits.update(row["waitstart"] for row in db.execute(query))
        return len(waits) > 1

    with connect(database_url, autocommit=False) as holder:
        holder.execute("select from _queue for update")
        with Commands(tmp_path, database_url=database_url).start("invocations", "cancel", id) as cancel:
            wait_until(tried_twice)
            holder.rollback()
            assert cancel.communicate() == (f"Cancelled {id}.\n", "")


def test_tail_prints_live_what_the_replicas_serve(replicas, agentkit, tmp_path):
    id = submit(replicas[0], script(("gate", tmp_path / "gate"), ("flood", 1200)))

    with agentkit.start("invocations", "tail", id, "--json") as tail:
        first = tail.stdout.readline()
        (tmp_path / "gate").touch()
        lines = [first, *tail.stdout]
        assert tail.wait() == 0

    assert list(map(json.loads, lines)) == [{"invocation_id": id, **vars(event)} for event in events(replicas[1], id)]


@pytest.mark.slow
def test_tail_follows_through_a_database_restart(own_postgres, serve, tmp_path):
    url = own_postgres.create_database()
    id = submit(serve(url=url), script(("gate", tmp_path / "gate"), ("count", 2)))

    with Commands(tmp_path, database_url=url).start("invocations", "tail", id) as tail:
        first = tail.stdout.readline()
        own_postgres.crash()
        assert "Lost the database" in tail.stderr.readline()
        own_postgres.start()
        (tmp_path / "gate").touch()
        lines = [first, *tail.stdout]
        assert tail.wait() == 0

    expected = [["1", "run.started"], ["2", "count"], ["3", "count"], ["4", "run.completed"]]
    assert [line.split()[:2] for line in lines] == expected


@pytest.mark.parametrize(
    ("stop", "status"),
    [(lambda tail: tail.stdout.close(), 1), (lambda tail: tail.send_signal(signal.SIGINT), 130)],
    ids=["closed pipe", "Ctrl-C"],
)
def test_tail_ends_quietly(replicas, agentkit, tmp_path, stop, status):
    id = submit(replicas[0], script(("tick_until", tmp_path / "gate")))

    with agentkit.start("invocations", "tail", id) as tail:
        tail.stdout.readline()
        stop(tail)
        assert (tail.stderr.read(), tail.wait()) == ("", status)

    assert get(replicas[0], id)["status"] == "active"
    (tmp_path / "gate").touch()


def test_a_missing_database_or_schema_is_named(empty_database_url, tmp_path):
    agentkit = Commands(tmp_path)

    assert "No database is configured" in agentkit.refusal("invocations", "list")
    assert "agentkit migrate" in agentkit.refusal("invocations", "tail", new_id(), database_url=empty_database_url)

"""One stream has all of a session's turns, in the order in which they run."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from tests.conversations.users import SETTINGS, User, path_of, turn
from tests.support.calls import API, HANG, call, events, new_id, script, submit, wait_for
from tests.support.postgres import connect
from tests.support.shared import error_of, python

TYPES = ["run.started", "delta", "message", "run.completed"]


def ids_of(events):
    return {event.data["invocation_id"] for event in events}


@pytest.mark.parametrize("replica", [0, 1])
def test_it_may_be_opened_first_and_stays_open_between_turns(ann, bob, replicas, replica):
    with User(replicas[replica], ann.name) as watching, watching.follow("s") as stream:
        bob.say("s", "another owner's")
        ann.say("t", "another session's")
        for text in ("one", "two"):
            id = ann.say("s", text)["id"]
            seen = turn(stream)
            assert [event.type for event in seen] == TYPES
            assert [event.data for event in seen] == [each.data | {"invocation_id": id} for each in events(ann, id)]


def test_it_resumes_after_any_event_on_any_replica(ann, replicas):
    for text in ("one", "two", "three"):
        ann.say("s", text)
    with ann.follow("s") as stream:
        whole = [event for _ in range(3) for event in turn(stream)]
    with User(replicas[1], ann.name) as elsewhere:
        for index, event in enumerate(whole[:-1]):
            place = {"headers": {"Last-Event-ID": event.id}, "params": {"after": whole[0].id}}
            with elsewhere.follow("s", **place) as stream:
                assert [next(stream) for _ in whole[index + 1 :]] == whole[index + 1 :]
        with elsewhere.follow("s", params={"after": whole[-1].id}) as stream:
            id = ann.say("s", "four")["id"]
            assert ids_of(turn(stream)) == {id}


def test_turns_come_in_the_order_they_run_which_is_not_that_of_their_keys(ann, shared_url):
    soon = (datetime.now(timezone.utc) + timedelta(seconds=1)).isoformat()
    with ann.follow("s") as live, connect(shared_url, autocommit=False) as transaction:
        submitted = new_id()
        transaction.execute("select submit(%s, '\"by SQL\"', 's', %s)", [submitted, ann.name])
        delayed = submit(ann, "delayed", session_id="s", run_at=soon)
        never = submit(ann, "never", session_id="s", run_at="2100-01-01T00:00:00Z")
        ann.http.post(f"{API}/{never}/cancel")
        first = ann.say("s", "first")["id"]
        wait_for(ann, delayed)
        transaction.commit()
        wait_for(ann, submitted)
        last = ann.say("s", "last")["id"]
        ran = sorted([first, delayed, submitted, last], key=lambda id: wait_for(ann, id)["started_at"])
        assert ran[2:] == [submitted, last]
        with ann.follow("s") as replayed:
            for stream in (live, replayed):
                assert [ids_of(turn(stream)) for _ in ran] == [{id} for id in ran]
    assert ann.contents("s", limit=1)[4::2] == ["by SQL", "last"]


def test_many_turns_from_both_replicas_and_sql_come_once_each(ann, replicas, shared_url):
    def send(number):
        if number % 3 == 2:
            with connect(shared_url) as db:
                db.execute("select submit(%s, '\"hi\"', 's', %s)", [new_id(), ann.name])
        else:
            with User(replicas[number % 3], ann.name) as user:
                submit(user, session_id="s")

    with ann.follow("s") as live, ThreadPoolExecutor(4) as pool, connect(shared_url) as db:
        list(pool.map(send, range(90)))
        seen = [turn(live) for _ in range(90)]
        ran = db.execute("select id::text from invocations where owner = %s order by started_at", [ann.name])
        assert [ids_of(each) for each in seen] == [{row["id"]} for row in ran]
        with ann.follow("s") as replayed:
            assert [turn(replayed) for _ in range(90)] == seen


def test_cancelled_waiting_and_spawned_turns_are_in_it(ann):
    with ann.follow("s") as stream:
        running, queued = submit(ann, HANG, session_id="s"), submit(ann, session_id="s")
        assert next(stream).data == {"type": "run.started", "attempt": 1, "invocation_id": running}
        ann.say("s", "instead", on_busy="interrupt")
        assert [(each.type, each.data["invocation_id"]) for each in (next(stream), next(stream))] == [
            ("run.cancelled", running),
            ("run.cancelled", queued),
        ]
        turn(stream)
        child = call(ann, python("return (await context.spawn('c', 'hi', session_id='s', detach=True)).id"))
        assert ids_of(turn(stream)) == {child.json()["output"]}


def test_an_events_own_fields_cannot_pass_for_another_turn(ann):
    id = ann.say("s", script(("emit", {}), ("emit", {"invocation_id": "forged", "text": "a\u2028b"})))["id"]
    with ann.follow("s") as stream:
        assert [event.data for event in turn(stream)[1:3]] == [
            {"invocation_id": id},
            {"invocation_id": id, "text": "a\u2028b"},
        ]


def test_it_goes_on_from_where_a_loaded_session_ends(ann, tmp_path):
    ann.say("s", "one")
    between = ann.load("s")["event_cursor"]
    id = submit(ann, f"gate {tmp_path}/open", session_id="s")
    during = ann.load("s")["event_cursor"]
    (tmp_path / "open").touch()
    for cursor in (between, during):
        with ann.follow("s", params={"after": cursor}) as stream:
            seen = turn(stream)
            assert ([event.type for event in seen], ids_of(seen)) == (TYPES, {id})


@pytest.mark.parametrize("has_transcript", [False, True])
def test_a_running_turns_message_is_either_loaded_or_streamed(ann, tmp_path, has_transcript):
    appending = "await AgentKitClient(context).sessions.append('s', [{'role': 'user', 'content': 'hi'}])"
    saying = "await context.emit({'type': 'message', 'message': {'role': 'assistant', 'content': 'said'}})"
    lines = ["from agentkit import AgentKitClient", *[appending] * has_transcript, saying]
    with ann.follow("s") as stream:
        submit(ann, python(*lines, f"await gate('{tmp_path}/open')"), session_id="s")
        next(event for event in stream if event.type == "message")
    loaded = ann.load("s")
    (tmp_path / "open").touch()
    with ann.follow("s", params={"after": loaded["event_cursor"]}) as stream:
        streamed = [event.data["message"] for event in turn(stream) if event.type == "message"]
    assert [each["content"] for each in loaded["messages"] + streamed].count("said") == 1


def test_it_outlives_the_deletion_of_its_session(ann):
    with ann.follow("s") as stream:
        submit(ann, HANG, session_id="s")
        next(stream)
        assert ann.delete("s") == 204
        id = ann.say("s", "anew")["id"]
        assert next(event for event in stream if event.type == "run.completed").data["invocation_id"] == id


@pytest.mark.parametrize("after", ["3", "a:b", "1:-1", "1:2:3", "9" * 30 + ":1"])
def test_a_bad_cursor_is_refused(ann, after):
    assert "after" in error_of(ann.http.get(f"{path_of('s')}/events", params={"after": after}), 422, "INVALID_REQUEST")


@pytest.mark.slow
def test_a_poll_finds_the_turn_whose_hint_was_lost(serve, db):
    db.execute(
        "create or replace function send_hint(p_topic text, p_sender text default '-', p_items text[] default '{}') "
        "returns void language sql as 'select'"
    )
    here, there = serve.several(2, **SETTINGS)
    with User(here) as ann, User(there, ann.name) as elsewhere, ann.follow("s") as stream:
        for text in ("one", "two"):
            id = elsewhere.say("s", text)["id"]
            assert ids_of(turn(stream)) == {id}


def test_it_leaves_nothing_behind_and_ends_when_its_server_does(serve, wait_until):
    server = serve(**SETTINGS, drain_timeout=0)
    with User(server) as ann:
        submit(ann, HANG, session_id="busy")
        with ann.follow("idle"), ann.follow("busy") as busy:
            next(busy)
            assert (ann.read("/inside")["streams"], ann.read("/inside")["subscriptions"]) == (2, 1)
        wait_until(lambda: (ann.read("/inside")["streams"], ann.read("/inside")["subscriptions"]) == (0, 0))
        with ann.follow("idle") as stream:
            server.signal(signal.SIGTERM)
            assert list(stream) == []

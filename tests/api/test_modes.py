"""Waiting, streaming and background calls, and what happens when one is sent again."""

from datetime import datetime

import httpx
import pytest

from tests.support.calls import API, call, events, get, new_id, parse, script, stream, submit, wait_for
from tests.support.shared import error_of

MODES = {"waiting": {}, "stream": {"stream": True}, "background": {"background": True}}
FIELDS = {"id", "status", "session_id", "attempt", "metadata", "created_at", "started_at", "finished_at"}
FIELDS |= {"parent_id", "retry_of", "waiting_for", "agent"}


def test_a_waiting_call_gets_the_same_invocation_as_a_later_read(server):
    reply = call(server, "hi", session_id="s", metadata={"team": "a"})
    invocation = reply.json()
    assert reply.status_code == 200
    assert invocation.keys() == FIELDS | {"output"}
    expected = {"status": "completed", "session_id": "s", "attempt": 1, "metadata": {"team": "a"}}
    assert invocation.items() >= {**expected, "output": {"echo": "hi"}}.items()
    times = [invocation[f"{name}_at"].replace("Z", "+00:00") for name in ("created", "started", "finished")]
    created, started, finished = map(datetime.fromisoformat, times)
    assert created <= started <= finished
    assert created.tzinfo
    assert get(server, invocation["id"]) == invocation


def test_input_defaults_to_an_empty_list_and_null_stays_null(server):
    assert server.http.post(API, json={"id": new_id()}).json()["output"] == {"echo": []}
    assert call(server, None).json()["output"] == {"echo": None}


def test_a_null_output_is_still_an_output(server):
    assert call(server, script(output=None)).json()["output"] is None


def test_a_stream_shows_events_while_the_handler_runs(server, tmp_path):
    with stream(server, script(("emit", {"type": "early"}), ("gate", tmp_path / "go"))) as live:
        assert [next(live).type, next(live).type] == ["run.started", "early"]
        (tmp_path / "go").touch()
        assert [event.type for event in live] == ["run.completed"]


@pytest.mark.parametrize("also_stream", [False, True])
def test_a_background_call_is_answered_before_the_handler_ends(server, tmp_path, also_stream):
    id = new_id()
    reply = call(server, script(("gate", tmp_path / "go"), output=7), id=id, background=True, stream=also_stream)
    url = f"{API}/{id}"
    assert (reply.status_code, reply.headers["location"]) == (202, url)
    assert reply.json() == {"id": id, "status": "active", "status_url": url, "events_url": f"{url}/events"}
    running = get(server, id)
    assert (running.keys(), running["finished_at"]) == (FIELDS, None)
    (tmp_path / "go").touch()
    assert wait_for(server, id)["output"] == 7


def test_a_call_behind_another_in_its_session_is_queued(server, tmp_path):
    session = new_id()
    submit(server, script(("gate", tmp_path / "go")), session_id=session)
    second = call(server, session_id=session, background=True).json()
    assert second["status"] == "queued"
    assert get(server, second["id"]).items() >= {"attempt": 0, "started_at": None}.items()
    (tmp_path / "go").touch()
    assert wait_for(server, second["id"])["status"] == "completed"


@pytest.mark.parametrize("first", MODES)
def test_a_repeat_in_any_mode_gets_the_one_run(server, tmp_path, first):
    id, work = new_id(), script(("note", tmp_path / "runs"), ("count", 1), output=7)
    assert call(server, work, id=id, **MODES[first]).is_success
    assert call(server, work, id=id).json()["output"] == 7
    assert [event.id for event in parse(call(server, work, id=id, stream=True))] == [1, 2, 3]
    again = call(server, work, id=id, background=True)
    assert (again.status_code, again.json()["status"]) == (202, "completed")
    assert (tmp_path / "runs").read_text() == f"{id} 1\n"


def test_a_repeat_joins_a_running_invocation_from_its_first_event(server, tmp_path):
    work = script(("count", 1), ("gate", tmp_path / "go"))
    with stream(server, work, id=submit(server, work)) as live:
        assert [next(live).id, next(live).id] == [1, 2]
        (tmp_path / "go").touch()
        assert [event.type for event in live] == ["run.completed"]


def test_an_id_is_the_same_in_any_letter_case(server):
    id = new_id()
    first = call(server, id=id.upper()).json()
    assert first["id"] == id
    assert call(server, id=id).json() == get(server, id.upper()) == first


def test_spelling_and_options_do_not_make_a_repeat_a_conflict(server):
    id = new_id()
    first = call(server, {"a": "é\0", "b": [1.0, "\ud800"]}, id=id, metadata={"try": "1"})
    respelled = f'{{ "input" : {{"b":[1, "\\uD800"],\r\n"\\u0061":"é\\u0000"}}, "priority": 3, "id":"{id}"}}'
    again = server.http.post(API, content=respelled, headers={"content-type": "application/json"})
    assert (again.status_code, again.json()) == (200, first.json())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("change", [{"input": [2, 1]}, {"input": ["1", 2]}, {"session_id": "other"}])
def test_another_input_or_session_under_a_used_id_conflicts(server, mode, change):
    first = call(server, [1, 2]).json()
    reply = call(server, **{"input": [1, 2], "id": first["id"], **change, **MODES[mode]})
    error_of(reply, 409, "ID_CONFLICT")
    assert reply.headers["x-should-retry"] == "false"
    assert get(server, first["id"]) == first


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_cancels_nothing(server, tmp_path, wait_until, streams):
    id, work = new_id(), script(("note", tmp_path / "runs"), ("gate", tmp_path / "go"))
    with pytest.raises(httpx.ReadTimeout):
        server.http.post(API, json={"id": id, "input": work, "stream": streams}, timeout=httpx.Timeout(30, read=0.1))
    wait_until((tmp_path / "runs").exists)
    wait_until(lambda: server.http.get("/inside").json()["subscriptions"] == 0)
    (tmp_path / "go").touch()
    assert events(server, id)[-1].type == "run.completed"


def test_input_and_attempts_are_shown_on_request(server):
    id = call(server, "hi").json()["id"]
    assert get(server, id, include="input").keys() == FIELDS | {"output", "input"}
    both = get(server, id, include="input,attempts")
    assert both["input"] == "hi"
    assert [(attempt["attempt"], attempt["outcome"]) for attempt in both["attempts"]] == [(1, "completed")]

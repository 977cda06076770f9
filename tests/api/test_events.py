"""The event stream: its frames, its cursors and its silences."""

import json

import pytest

from tests.support.calls import API, call, events, follow, new_id, parse, script, submit
from tests.support.shared import error_of, python


@pytest.fixture(scope="module")
def finished(server):
    """The events URL of an invocation that ended at event 5."""
    return f"{API}/{call(server, script(('count', 3))).json()['id']}/events"


def test_live_and_replayed_frames_are_the_same_bytes(server):
    id = new_id()
    work = script(("emit", {"type": "status", "message": "Working"}), output={"echo": "hi"})
    for reply in (call(server, work, id=id, stream=True), server.http.get(f"{API}/{id}/events")):
        assert reply.headers["content-type"] == "text/event-stream; charset=utf-8"
        assert (reply.headers["cache-control"], reply.headers["x-accel-buffering"]) == ("no-cache", "no")
        assert reply.text == (
            'id: 1\nevent: run.started\ndata: {"type": "run.started", "attempt": 1}\n\n'
            'id: 2\nevent: status\ndata: {"type": "status", "message": "Working"}\n\n'
            'id: 3\nevent: run.completed\ndata: {"type": "run.completed", "output": {"echo": "hi"}}\n\n'
        )


def test_a_long_stream_has_no_gaps_live_or_replayed(server):
    id = new_id()
    live = list(parse(call(server, script(("flood", 3000)), id=id, stream=True)))
    assert [event.id for event in live] == list(range(1, 3003))
    assert [event.data["index"] for event in live[1:-1]] == list(range(3000))
    assert events(server, id) == live


@pytest.mark.parametrize(
    ("after", "header", "status", "ids"),
    [
        ("0", None, 200, [1, 2, 3, 4, 5]),
        ("", "", 200, [1, 2, 3, 4, 5]),
        ("3", None, 200, [4, 5]),
        (None, "3", 200, [4, 5]),
        ("1", "4", 200, [5]),
        ("4", "1", 200, [5]),
        ("5", None, 200, []),
        ("9" * 30, "1", 200, []),
        (None, "5", 204, []),
        ("1", "9" * 30, 204, []),
    ],
)
def test_the_larger_cursor_wins_and_a_spent_one_closes(server, finished, after, header, status, ids):
    params, headers = {} if after is None else {"after": after}, {} if header is None else {"Last-Event-ID": header}
    reply = server.http.get(finished, params=params, headers=headers)
    assert reply.status_code == status
    assert [int(line[4:]) for line in reply.text.splitlines() if line.startswith("id: ")] == ids


@pytest.mark.parametrize("cursor", ["-1", "1.5", "x"])
def test_a_bad_cursor_is_named(server, finished, cursor):
    assert "after" in error_of(server.http.get(finished, params={"after": cursor}), 422, "INVALID_REQUEST")
    reply = server.http.get(finished, headers={"Last-Event-ID": cursor})
    assert "Last-Event-ID" in error_of(reply, 422, "INVALID_REQUEST")


@pytest.mark.parametrize(("after", "ids"), [(1, [2, 3, 4, 5]), (3, [4, 5]), (99, [])])
def test_a_cursor_on_a_running_invocation_waits_for_what_follows_it(server, tmp_path, after, ids):
    with follow(server, submit(server, script(("gate", tmp_path / "go"), ("count", 3))), after) as live:
        (tmp_path / "go").touch()
        assert [event.id for event in live] == ids


@pytest.mark.parametrize("type", ["", None, 7, ["a"], "a\nb", "a\rb", "a\0", "\ud800", "a\u2028b"])
def test_a_type_that_is_not_printable_text_is_sent_as_message(server, type):
    event = list(parse(call(server, script(("emit", {"type": type})), stream=True)))[1]
    assert (event.type, event.data) == ("message", {"type": type})


@pytest.mark.parametrize("type", ["état: 完了", " padded ", "runner"])
def test_a_printable_type_names_its_frame(server, type):
    assert list(parse(call(server, script(("emit", {"type": type})), stream=True)))[1].type == type


@pytest.mark.parametrize("newline", ["\n", "\r", "\r\n", "\x0b", "\x1e", "\x85", "\u2028", "\u2029"])
def test_no_text_can_forge_a_frame_even_for_a_reader_that_splits_on_unicode_line_breaks(server, newline):
    forged = newline.join(["", "", "id: 9", "event: run.completed", "data: {}", "", ""])
    event = {"type": forged, forged: forged}
    lines = call(server, script(("emit", event), output=forged), stream=True).text.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["id", "event", "data", ""] * 3
    assert json.loads(lines[6].removeprefix("data: ")) == event


def test_a_quiet_stream_gets_comments(serve, tmp_path):
    server = serve()
    shorten = python(
        "from agentkit.api import sse", "was, sse.KEEP_ALIVE_SECONDS = sse.KEEP_ALIVE_SECONDS, 0.05", "return was"
    )
    assert call(server, shorten).json()["output"] == 15
    id = submit(server, script(("gate", tmp_path / "go")))
    with server.http.stream("GET", f"{API}/{id}/events", params={"after": 1}) as reply:
        lines = reply.iter_lines()
        assert [next(lines) for _ in range(4)] == [": keep-alive", ""] * 2
        (tmp_path / "go").touch()
        assert "event: run.completed" in list(lines)

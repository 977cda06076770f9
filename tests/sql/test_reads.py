import json

from tests.sql.engine import appending, ending


def ids(events):
    return [event["id"] for event in events]


def test_payloads_are_read_only_on_request_but_an_error_always(engine):
    good, bad = engine.start(input="1"), engine.start()
    engine.finish(ending(good, "null"), ending(bad, '{"code": "X"}', "failed"))
    plain, whole = engine.read(good["key"]), engine.read(good["key"], "input", "output", "attempts")
    assert (plain["input"], plain["result"], plain["attempts"]) == (None, None, None)
    assert (whole["input"], whole["result"], len(whole["attempts"]), whole["last_event_id"]) == ("1", "null", 1, 2)
    assert engine.read(bad["key"])["result"] == '{"code": "X"}'
    assert json.loads(engine.events(bad["key"])[-1]["data"]) == {"type": "run.failed", "error": {"code": "X"}}


def test_an_unknown_key_reads_as_nothing(engine):
    assert (engine.read(404), engine.events(404)) == (None, [])


def test_pages_of_500_events_cover_the_stream_once(engine):
    claim = engine.start()
    engine.append(appending(claim, *range(2, 1001)))
    engine.finish(ending(claim))
    pages = [ids(engine.events(claim["key"], after)) for after in (0, 500, 1000, 1001, 2**63 - 1)]
    assert pages == [list(range(1, 501)), list(range(501, 1001)), [1001], [], []]


def test_a_page_ends_with_the_event_that_reaches_its_size(engine):
    claim = engine.start()
    engine.append(appending(claim, *range(2, 9), data=f'"{"é" * 49}"'))
    pages = [ids(engine.events(claim["key"], after=1, max_bytes=size)) for size in (1, 200, 201)]
    assert pages == [[2], [2, 3], [2, 3, 4]]


def test_progress_names_only_invocations_that_moved_on_or_ended(engine):
    quiet, moved, finished, stopping = engine.start(), engine.start(), engine.start(), engine.start("s")
    engine.append(appending(moved, 2, 3))
    engine.finish(ending(finished))
    engine.cancel(stopping["key"])
    known = [{"key": claim["key"], "event_id": 1} for claim in (quiet, moved, finished, stopping, {"key": 404})]
    assert engine.call("read_progress", json.dumps(known)) == [
        {"key": moved["key"], "event_id": 3, "ended": False},
        {"key": finished["key"], "event_id": 2, "ended": True},
        {"key": stopping["key"], "event_id": 2, "ended": True},
        {"key": 404, "event_id": 1, "ended": True},
    ]


def test_the_count_of_queued_work_takes_in_followers_and_stops_at_its_limit(engine):
    engine.start("s")
    for session in ("s", "s", None):
        engine.enqueue(session)
    assert (engine.chore("count_queued", 9), engine.chore("count_queued", 2)) == (3, 2)


def test_a_schema_supports_the_formats_that_it_declares(engine):
    engine.db.execute("update _agent set oldest_format = 2, format = 3")
    assert [engine.call("supports_format", format) for format in (1, 2, 3, 4)] == [False, True, True, False]

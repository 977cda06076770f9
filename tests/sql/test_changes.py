"""An attempt's changes to memory share the fence and the commit of its events, alone or in a batch."""

import json

import pytest

from tests.sql.engine import WORKER, appending, fence


def changing(attempt, *numbers):
    change = {"op": "append", "owner": "", "session_id": str(attempt["key"])}
    return [{**fence(attempt), "number": n, "receipt": None, "change": {**change, "items": [str(n)]}} for n in numbers]


@pytest.fixture(params=["alone", "in a batch"])
def store(request, engine):
    """Returns whether the attempt's changes and its events count as stored."""
    other = changing(engine.start(), 1) if request.param == "in a batch" else []

    def store(attempt, numbers, event_ids=()):
        appends = [appending(attempt, *event_ids)] if event_ids else []
        reply = engine.call(
            "store_writes", json.dumps(appends), json.dumps(changing(attempt, *numbers) + other), WORKER
        )
        assert len(reply["results"]) == len(other) + len(numbers) * (fence(attempt) in reply["changed"])
        return fence(attempt) in reply["changed"], fence(attempt) in reply["appended"]

    return store


def stored(engine, attempt):
    query = "select item from agentkit_memory.transcripts where session_id = %s order by position"
    return engine.column(query, str(attempt["key"])), [event["id"] for event in engine.events(attempt["key"])]


def test_each_is_stored_once_however_often_it_is_sent(engine, store):
    claim = engine.start()
    assert store(claim, [1]) == (True, False)
    assert store(claim, [2, 3], [2, 3]) == store(claim, [2, 3], [2, 3]) == store(claim, [3, 4], [3, 4]) == (True, True)
    assert store(claim, [5], [5]) == (True, True)
    assert stored(engine, claim) == ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])


@pytest.mark.parametrize("event_ids", [[3], [2, 4]])
def test_events_that_would_leave_a_gap_are_refused(engine, store, event_ids):
    claim = engine.start()
    assert store(claim, [1], event_ids) == (True, False)
    assert stored(engine, claim) == ([1], [1])


def test_an_attempt_that_was_taken_over_stores_nothing(engine, store):
    old = engine.start()
    engine.crash(old)
    engine.claim()
    assert store(old, [1], [3]) == (False, False)
    assert stored(engine, old) == ([], [1, 2])

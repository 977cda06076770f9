import json

import pytest

from tests.sql.engine import WORKER, appending, ending, fence

AWKWARD = r'{"z": "\u0000\ud800\\", "a": 123456789012345678901234567890.10, "é": "😀"}'


def test_payloads_come_back_as_the_text_that_went_in(engine):
    claim = engine.start(input=AWKWARD)
    engine.append(appending(claim, 2, data=AWKWARD))
    engine.save_step(claim, "step", AWKWARD)
    engine.finish(ending(claim, AWKWARD))
    stored = engine.read(claim["key"], "input", "output")
    assert stored["input"] == stored["result"] == engine.call("read_step", claim["key"], "step") == AWKWARD
    _, emitted, final = engine.events(claim["key"])
    assert emitted["data"] == AWKWARD
    assert json.loads(final["data"]) == {"type": "run.completed", "output": json.loads(AWKWARD)}


def test_a_repeated_append_stores_only_what_is_new(engine):
    claim = engine.start()
    for data, ids in [("1", (2, 3)), ("2", (2, 3)), ("3", (3, 4)), ("4", (2,)), ("5", (5,))]:
        assert engine.append(appending(claim, *ids, data=data)) == [fence(claim)]
    stored = [(event["id"], event["data"]) for event in engine.events(claim["key"], after=1)]
    assert stored == [(2, "1"), (3, "1"), (4, "3"), (5, "5")]


@pytest.mark.parametrize("ids", [(3,), (2, 4), (3, 2)])
def test_an_append_that_would_leave_a_gap_is_refused_without_harm_to_its_batch(engine, ids):
    careless, neighbour = engine.start(), engine.start()
    assert engine.append(appending(careless, *ids), appending(neighbour, 2)) == [fence(neighbour)]
    assert engine.types(careless["key"]) == ["run.started"]


def test_a_wrong_id_inside_an_append_leaves_no_gap_either(engine):
    claim = engine.start()
    engine.append(appending(claim, 2, 9, 4))
    assert [event["id"] for event in engine.events(claim["key"])] == [1, 2, 3, 4]


def test_ids_run_on_across_attempts_to_the_final_event(engine):
    first = engine.start()
    engine.append(appending(first, 2))
    engine.crash(first)
    (second,) = engine.claim()
    assert engine.append(appending(first, 4), appending(second, second["event_id"] + 1)) == [fence(second)]
    (result,) = engine.finish(ending(first, "1"), ending(second, "2"))["finished"]
    assert (result["attempt"], result["event_id"]) == (2, 5)
    assert [(event["id"], event["attempt"], event["type"]) for event in engine.events(first["key"])] == [
        (1, 1, "run.started"),
        (2, 1, "tick"),
        (3, 2, "run.started"),
        (4, 2, "tick"),
        (5, 2, "run.completed"),
    ]


def test_the_first_result_of_a_step_stays_for_later_attempts(engine):
    first = engine.start()
    assert engine.save_step(first, "a", "1") == engine.save_step(first, "a", "2") == [fence(first)]
    engine.crash(first)
    (second,) = engine.claim()
    assert engine.save_step(second, "a", "3") == [fence(second)]
    assert [engine.call("read_step", first["key"], name) for name in "ab"] == ["1", None]


def test_a_repeated_finish_changes_nothing_and_promotes_nobody(engine):
    head, _, third = engine.start("s"), engine.enqueue("s"), engine.enqueue("s")
    engine.finish(ending(head, "1"), slots=1)
    assert engine.finish(ending(head, "2"), slots=1) == {"finished": [], "claims": []}
    assert engine.read(head["key"], "output")["result"] == "1"
    assert (engine.status(third), engine.claim()) == ("queued", [])


def test_a_report_without_an_outcome_does_not_end_an_active_attempt(engine):
    claim = engine.start()
    assert engine.finish(ending(claim, None))["finished"] == []
    assert engine.status(claim["key"]) == "active"


ENDS = {
    "released": lambda engine, claim: engine.crash(claim),
    "taken over": lambda engine, claim: (engine.crash(claim), engine.claim()),
    "drained": lambda engine, claim: engine.call("retire_worker", WORKER),
    "cancelled": lambda engine, claim: engine.cancel(claim["key"]),
    "finished": lambda engine, claim: engine.finish(ending(claim)),
}


@pytest.mark.parametrize("end", ENDS)
def test_no_write_of_an_ended_attempt_lands(engine, end):
    claim = engine.start("s")
    ENDS[end](engine, claim)
    before = engine.read(claim["key"], "output", "attempts"), engine.events(claim["key"])
    assert engine.append(appending(claim, 2)) == engine.append(appending(claim, 3)) == []
    assert engine.save_step(claim, "late") == []
    assert engine.beat(claim) == [fence(claim)]
    assert engine.finish(ending(claim, '"late"'))["finished"] == []
    assert (engine.read(claim["key"], "output", "attempts"), engine.events(claim["key"])) == before
    assert engine.call("read_step", claim["key"], "late") is None

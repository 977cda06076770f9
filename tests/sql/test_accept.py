import psycopg
import pytest

from tests.sql.engine import ending, keys, request


def test_a_new_request_starts_in_the_call_that_stores_it(engine):
    asked = request("s", '{"b": 1,  "a": 2}', owner="ann", metadata={"k": "v"})
    reply = engine.accept(asked, slots=1)
    (claim,) = reply["claims"]
    assert reply["receipts"] == [{"key": claim["key"], "verdict": "created"}]
    for field in ("id", "owner", "session_id", "input", "metadata"):
        assert claim[field] == asked[field]
    assert (claim["attempt"], claim["event_id"], claim["recovery_reason"], claim["seconds_left"]) == (1, 1, None, None)
    assert engine.types(claim["key"]) == ["run.started"]


def test_a_large_input_is_stored_but_left_out_of_the_claim(engine):
    text = f'"{"x" * 5000}"'
    claim = engine.start(input=text)
    assert claim["input"] is None
    assert engine.read(claim["key"], "input")["input"] == text


def test_a_repeat_finds_the_invocation_and_starts_nothing_even_once_it_has_finished(engine):
    claim = engine.start()
    found = {"receipts": [{"key": claim["key"], "verdict": "existing"}], "claims": [], "cancelled": 0}
    assert engine.accept(request(id=claim["id"]), slots=1) == found
    engine.finish(ending(claim))
    assert engine.accept(request(id=claim["id"]), slots=1) == found


def test_only_input_and_session_make_a_conflict(engine):
    first = request("s", '{"a": 1, "b": 2}')
    engine.accept(first)
    changes = [{"input": "2"}, {"session_id": "t"}, {"session_id": None}]
    assert engine.verdicts(*(first | change for change in changes)) == ["conflict"] * 3
    changes = [{"input": '{"b":2.0,"a":1}'}, {"priority": 5}, {"timeout": 1}, {"metadata": {"k": "v"}}]
    assert engine.verdicts(*(first | change for change in changes)) == ["existing"] * 4


@pytest.mark.parametrize("session", [None, "s"])
def test_of_one_id_in_one_batch_the_first_is_stored_and_its_copies_share_its_receipt(engine, session):
    first = request(session, "1")
    reply = engine.accept(first, first | {"input": "2"}, first | {"input": "1.0"}, slots=3)
    (claim,) = reply["claims"]
    assert claim["input"] == "1"
    assert [receipt["verdict"] for receipt in reply["receipts"]] == ["created", "conflict", "created"]
    assert keys(reply["receipts"]) == [claim["key"]] * 3


def test_owners_share_neither_ids_nor_sessions(engine):
    ann = engine.start("s", owner="ann", input="1")
    bob = engine.start("s", owner="bob", input="2", id=ann["id"])
    assert engine.call("find_invocation", ann["id"], "bob", "{}")["key"] == bob["key"] != ann["key"]
    assert engine.call("find_invocation", ann["id"], "eve", "{}") is None
    assert engine.verdicts(request("s", owner="eve", on_busy="reject")) == ["created"]
    engine.enqueue("s", owner="bob", on_busy="interrupt")
    assert (engine.status(ann["key"]), engine.status(bob["key"])) == ("active", "cancelled")


def test_reject_refuses_a_busy_session_and_leaves_the_id_free(engine):
    head = engine.start("s")
    refused = request("s", on_busy="reject")
    assert engine.accept(refused)["receipts"] == [{"key": None, "verdict": "busy"}]
    engine.finish(ending(head))
    assert engine.verdicts(refused) == ["created"]
    assert engine.verdicts(refused) == ["existing"]


def test_reject_sees_earlier_requests_of_its_own_batch(engine):
    batch = [request(session, on_busy="reject") for session in ("s", "s", "t", None, None)]
    assert engine.verdicts(*batch) == ["created", "busy", "created", "created", "created"]


def test_a_cancelled_handler_that_is_still_stopping_does_not_make_its_session_busy(engine):
    engine.cancel(engine.start("s")["key"])
    assert engine.verdicts(request("s", on_busy="reject"), request("s", on_busy="reject")) == ["created", "busy"]
    assert engine.claim() == []


def test_interrupt_cancels_the_whole_session_and_runs_once_the_handler_has_stopped(engine):
    head, follower = engine.start("s"), engine.enqueue("s")
    newcomer = engine.enqueue("s", on_busy="interrupt")
    assert [engine.status(key) for key in (head["key"], follower, newcomer)] == ["cancelled", "cancelled", "queued"]
    assert engine.claim() == []
    assert keys(engine.finish(ending(head, None), slots=1)["claims"]) == [newcomer]


def test_the_last_interrupt_of_a_batch_wins(engine):
    reply = engine.accept(request("s"), request("s", on_busy="interrupt"), request("s", on_busy="interrupt"), slots=3)
    stored = keys(reply["receipts"])
    assert [engine.status(key) for key in stored] == ["cancelled", "cancelled", "queued"]
    assert keys(engine.claim()) == stored[2:]


def test_a_repeated_or_conflicting_interrupt_cancels_nothing(engine):
    interrupt = request("s", on_busy="interrupt")
    engine.accept(interrupt)
    engine.enqueue("s")
    assert engine.verdicts(interrupt, interrupt | {"input": "2"}) == ["existing", "conflict"]
    assert engine.column("select status from invocations") == ["queued", "queued"]


def test_a_full_queue_stores_nothing_that_would_wait_but_still_answers_repeats(engine):
    first = request("s")
    (running,) = engine.accept(first, slots=1)["claims"]
    new = [request(), request("s"), request("s", on_busy="reject"), request("idle", on_busy="interrupt")]
    assert engine.verdicts(first, first | {"input": "2"}, *new, full=True) == ["existing", "conflict", *["full"] * 4]
    assert engine.column("select key from _standings where status = 'active'") == [running["key"]]
    assert engine.value("select count(*) from _invocations") == 1


def test_a_full_queue_takes_an_interrupt_and_as_many_as_there_are_unused_slots(engine):
    running = engine.start("s")
    engine.beat(running, worker="w2", concurrency=3)
    engine.enqueue()
    new = [request("s"), request("t"), request("t"), request(), request("s", on_busy="interrupt")]
    assert engine.verdicts(*new, full=True) == ["full", "created", "full", "full", "created"]
    assert engine.status(running["key"]) == "cancelled"


def test_malformed_input_is_a_data_error_that_stores_nothing(engine):
    with pytest.raises(psycopg.DataError):
        engine.accept(request(), request(input="{"))
    assert engine.value("select count(*) from invocations") == 0

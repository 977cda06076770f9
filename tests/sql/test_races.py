"""Each race is staged: one call stays uncommitted until the other is really waiting for one of its locks."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.sql.engine import STALE_AFTER, WORKER, appending, ending, keys, request
from tests.support.postgres import connect
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("input", "verdict"), [("[ ]", "existing"), ("2", "conflict")])
def test_one_id_from_two_workers_is_stored_once(engine, rival, race, input, verdict):
    asked = request()
    won, lost = race(lambda: engine.accept(asked, slots=1), lambda: rival.accept(asked | {"input": input}, slots=1))
    assert lost == {"receipts": [{"key": won["claims"][0]["key"], "verdict": verdict}], "claims": [], "cancelled": 0}


def test_an_interrupt_that_loses_its_id_to_another_request_cancels_nothing(engine, rival, race):
    head, asked = engine.start("s"), request()
    interrupt = asked | {"session_id": "s", "on_busy": "interrupt"}
    _, verdicts = race(lambda: engine.accept(asked), lambda: rival.verdicts(interrupt))
    assert (verdicts, engine.status(head["key"])) == (["conflict"], "active")


@pytest.mark.parametrize(("on_busy", "verdict"), [("enqueue", "created"), ("reject", "busy")])
def test_two_first_requests_of_a_session_do_not_both_start(engine, rival, race, on_busy, verdict):
    _, reply = race(lambda: engine.start("s"), lambda: rival.accept(request("s", on_busy=on_busy), slots=1))
    assert (reply["receipts"][0]["verdict"], reply["claims"], engine.claim()) == (verdict, [], [])


def test_a_finish_promotes_a_follower_that_was_being_accepted(engine, rival, race):
    head = engine.start("s")
    follower, reply = race(lambda: engine.enqueue("s"), lambda: rival.finish(ending(head), slots=1))
    assert keys(reply["claims"]) == [follower]


def test_a_request_does_not_queue_behind_a_head_that_was_finishing(engine, rival, race):
    head = engine.start("s")
    _, reply = race(lambda: engine.finish(ending(head)), lambda: rival.accept(request("s"), slots=1))
    assert len(reply["claims"]) == 1


def test_a_finish_passes_over_a_follower_that_was_being_cancelled(engine, rival, race):
    head, second, third = engine.start("s"), engine.enqueue("s"), engine.enqueue("s")
    _, reply = race(lambda: engine.cancel(second), lambda: rival.finish(ending(head), slots=1))
    assert keys(reply["claims"]) == [third]


def test_a_finish_that_has_a_follower_does_not_wait_for_a_further_one(engine, rival):
    head, second = engine.start("s"), engine.enqueue("s")
    with engine.db.transaction():
        third = engine.enqueue("s")
        (claim,) = rival.finish(ending(head), slots=1)["claims"]
        with pytest.raises(psycopg.errors.LockNotAvailable):  # with no follower in sight, it has to wait
            rival.finish(ending(claim), slots=1)
    assert keys([claim, *rival.finish(ending(claim), slots=1)["claims"]]) == [second, third]


def test_a_request_queues_behind_a_handover_without_waiting_for_it(engine, rival):
    head, _ = engine.start("s"), engine.enqueue("s")
    with engine.db.transaction():
        (claim,) = engine.finish(ending(head), slots=1)["claims"]
        reply = rival.accept(request("s"), slots=1)
        assert (reply["claims"], rival.verdicts(request("s", on_busy="reject"))) == ([], ["busy"])
    assert keys(engine.finish(ending(claim), slots=1)["claims"]) == keys(reply["receipts"])


def test_a_finish_whose_only_follower_was_being_cancelled_is_sent_again(engine, rival, race):
    head, second = engine.start("s"), engine.enqueue("s")
    with pytest.raises(psycopg.errors.SerializationFailure):
        race(lambda: (engine.cancel(second), engine.enqueue("s")), lambda: rival.finish(ending(head), slots=1))
    assert len(rival.finish(ending(head), slots=1)["claims"]) == 1


@pytest.mark.parametrize("interrupts", [False, True])
def test_a_cancel_that_waited_for_a_handover_holds_the_session_for_the_new_attempt(engine, rival, race, interrupts):
    head, second = engine.start("s"), engine.enqueue("s")
    race(
        lambda: engine.finish(ending(head), slots=1),
        lambda: rival.accept(request("s", on_busy="interrupt")) if interrupts else rival.cancel(second),
    )
    engine.enqueue("s")
    assert (engine.status(head["key"]), engine.types(second)) == ("completed", ["run.started", "run.cancelled"])
    assert engine.claim() == []


def test_a_handover_that_waited_for_the_head_to_be_freed_starts_nothing(engine, rival, race):
    head, second, _ = engine.start("s"), engine.enqueue("s"), engine.enqueue("s")
    engine.cancel(head["key"])
    engine.rewind(head["key"], "deadline", 5)
    _, reply = race(lambda: engine.chore("free_stopped"), lambda: rival.finish(ending(head, None), slots=1))
    assert (reply["claims"], keys(engine.claim())) == ([], [second])


@pytest.mark.usefixtures("race")
def test_a_batch_whose_session_is_erased_between_two_of_its_turns_strands_neither(engine, rival, database_url):
    engine.start("s")
    first = request("s")
    batch = first, request("s"), request("t", on_busy="reject")  # with a policy, they are stored one by one
    with connect(database_url) as user, ThreadPoolExecutor(1) as pool:
        with user.transaction(force_rollback=True):
            user.execute("select submit(%s, '1')", [first["id"]])  # holds the batch up once it has seen the head
            accepting = pool.submit(rival.accept, *batch)
            wait_until(lambda: engine.value("select pg_blocking_pids(%s)", rival.db.info.backend_pid))
            engine.value("select erase('')")
        assert isinstance(accepting.exception(), psycopg.errors.SerializationFailure)
    rival.accept(*batch)
    assert engine.column("select state::text from _queue order by key") == ["ready", "blocked", "ready"]


@pytest.mark.parametrize("session", [None, "s"])
def test_of_cancel_and_finish_the_first_decides(engine, rival, race, session):
    claim = engine.start(session)
    race(lambda: engine.finish(ending(claim)), lambda: rival.cancel(claim["key"]))
    assert engine.types(claim["key"]) == ["run.started", "run.completed"]
    claim = engine.start(session)
    race(lambda: engine.cancel(claim["key"]), lambda: rival.finish(ending(claim)))
    assert engine.types(claim["key"]) == ["run.started", "run.cancelled"]


def test_a_cancel_numbers_its_event_after_an_append_in_flight(engine, rival, race):
    claim = engine.start()
    race(lambda: engine.append(appending(claim, 2)), lambda: rival.cancel(claim["key"]))
    assert [(event["id"], event["type"]) for event in engine.events(claim["key"], 1)] == [
        (2, "tick"),
        (3, "run.cancelled"),
    ]


def test_a_cancel_that_waited_for_a_claim_holds_the_session_for_the_new_attempt(engine, rival, race):
    head, _ = engine.enqueue("s"), engine.enqueue("s")
    race(engine.claim, lambda: rival.cancel(head))
    assert (engine.types(head), engine.claim()) == (["run.started", "run.cancelled"], [])


def test_an_append_repeated_while_the_original_is_in_flight_stores_nothing_twice(engine, rival, race):
    claim = engine.start()
    first, second = race(lambda: engine.append(appending(claim, 2)), lambda: rival.append(appending(claim, 2, 3)))
    assert first == second
    assert engine.types(claim["key"]) == ["run.started", "tick", "tick"]


WRITES = {
    "append": lambda engine, claim: engine.append(appending(claim, 2)),
    "step": lambda engine, claim: engine.save_step(claim, "step"),
    "finish": lambda engine, claim: engine.finish(ending(claim))["finished"],
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_waited_for_a_takeover_is_refused(engine, rival, race, write):
    claim = engine.start()
    engine.rewind(claim["key"], "heartbeat_at", STALE_AFTER + 1)
    engine.make_steady()
    assert race(engine.take_over, lambda: WRITES[write](rival, claim)) == (1, [])


def test_asking_about_a_token_waits_for_the_call_that_bears_it(engine, rival, race):
    engine.enqueue()
    claims, found = race(lambda: engine.claim(token=7), lambda: rival.call("attempts_claimed", WORKER, 7))
    assert found == claims != []


def test_a_worker_that_cannot_recover_spares_what_another_was_claiming(engine, rival, race):
    engine.crash(engine.start())
    (claim,), failed = race(engine.claim, lambda: rival.chore("fail_unrecoverable"))
    assert (failed, engine.status(claim["key"])) == (0, "active")


def test_a_batch_gives_up_on_a_held_session_and_other_sessions_go_on(engine, rival):
    with engine.db.transaction():
        engine.start("s")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            rival.accept(request("t"), request("s"))
        assert rival.verdicts(request("t"), request("s", owner="bob")) == ["created", "created"]

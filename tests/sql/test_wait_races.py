"""What can end a wait, against suspending and against a crash: in both orders, one after the other and overlapping."""

import pytest

from tests.sql.engine import STALE_AFTER, WORKER, ending, entry, keys, request, retrying, spawning, suspending

FAR = "2999-01-01T00:00:00Z"
ORDERS = ["before", "after", "overlapping before", "overlapping after"]


class Scene:
    """A running parent with a timeout, a running child, and a follower in its session."""

    def __init__(self, engine):
        self.parent = engine.start("s", timeout=3600)
        self.key = self.parent["key"]
        self.child = engine.spawn(self.parent)
        self.follower = engine.enqueue("s")
        self.topics = ("signal:go", f"child:{self.child['id']}")

    def suspend(self, engine):
        engine.finish(suspending(self.parent, *self.topics, until=FAR))

    def fail_for_a_retry(self, engine):
        engine.finish(retrying(self.parent))

    def crash(self, engine):
        """The worker reports it as a stray. A takeover would pass over a locked row instead of waiting for it."""
        engine.call("release_strays", f'[{{"key": {self.key}, "attempt": 1}}]')

    def signal(self, engine):
        assert engine.signal(self.parent) == "created"

    def signal_in_sql(self, engine):
        engine.signal_in_sql(self.parent)

    def end_child(self, engine):
        engine.finish(ending(self.child, "1"))

    def cancel(self, engine):
        assert engine.cancel(self.key) == 1

    def time_out(self, engine):
        assert engine.chore("fail_overdue") == 1


@pytest.fixture
def scene(engine):
    return Scene(engine)


@pytest.fixture
def stage(engine, rival, race):
    """Puts `one` before or after `other`. Calls that share no lock overlap without waiting for each other."""

    def run(one, order, other, share_a_lock=True):
        first, second = (one, other) if order.endswith("before") else (other, one)
        if not order.startswith("overlapping"):
            first(engine)
            second(rival)
        elif share_a_lock:
            race(lambda: first(engine), lambda: second(rival))
        else:
            with engine.db.transaction():
                first(engine)
                second(rival)
                rival.deliver()

    return run


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("leave", [Scene.suspend, Scene.crash])
@pytest.mark.parametrize("send", [Scene.signal, Scene.signal_in_sql, Scene.end_child])
def test_a_letter_leads_to_one_more_attempt_which_finds_it(engine, scene, stage, send, leave, order):
    stage(send.__get__(scene), order, leave.__get__(scene), share_a_lock=send is Scene.signal)
    engine.deliver()

    assert [(claim["key"], claim["attempt"]) for claim in engine.claim()] == [(scene.key, 2)]
    assert engine.letters(scene.key) == [(scene.topics[send is Scene.end_child], "1")]
    assert engine.outcomes(scene.key) == ["suspended" if leave is Scene.suspend else "crashed", None]
    assert (engine.read(scene.key)["waiting_for"], engine.deliver(), engine.claim()) == ([], None, [])


@pytest.mark.parametrize("order", ORDERS)
def test_a_signal_does_not_shorten_the_wait_for_a_retry(engine, scene, stage, order):
    stage(scene.signal, order, scene.fail_for_a_retry)

    assert engine.deliver() > 3000
    assert (engine.claim(), engine.letters(scene.key)) == ([], [("signal:go", "1")])


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("leave", [Scene.suspend, Scene.fail_for_a_retry, Scene.crash])
@pytest.mark.parametrize(("stop", "status"), [(Scene.cancel, "cancelled"), (Scene.time_out, "failed")])
def test_a_stop_ends_it_once_and_leaves_nothing_behind(engine, scene, stage, stop, status, leave, order):
    if stop is Scene.time_out:
        engine.rewind(scene.key, "deadline", 3600)

    stage(stop.__get__(scene), order, leave.__get__(scene))
    if leave is Scene.crash and order.endswith("before"):  # no worker is left to give up the session
        engine.rewind(scene.key, "deadline", 5)
        assert engine.chore("free_stopped") == 1

    assert engine.types(scene.key) == ["run.started", f"run.{status}"]
    assert (engine.read(scene.key)["waiting_for"], len(engine.outcomes(scene.key))) == ([], 1)
    assert (engine.chore("apply_cancel_requests"), engine.status(scene.child["key"])) == (1, "cancelled")
    assert (engine.deliver(), keys(engine.claim())) == (None, [scene.follower])
    assert engine.value("select count(*) from _letters") == 0


@pytest.mark.parametrize("order", ORDERS)
def test_a_cancel_in_sql_ends_it_however_it_meets_the_suspension(engine, scene, stage, order):
    stage(lambda sender: sender.value("select cancel(%s)", scene.parent["id"]), order, scene.suspend, False)
    engine.chore("apply_cancel_requests")

    assert engine.types(scene.key) == ["run.started", "run.cancelled"]
    assert keys(engine.claim()) == [scene.follower]


@pytest.mark.parametrize("send", [Scene.signal_in_sql, Scene.end_child])
def test_a_suspension_that_waited_for_a_delivery_does_not_miss_its_letter(engine, rival, race, scene, send):
    send(scene, engine)
    race(engine.deliver, lambda: scene.suspend(rival))
    assert keys(engine.claim()) == [scene.key]


@pytest.mark.parametrize("send", [Scene.signal_in_sql, Scene.end_child])
def test_a_delivery_that_passes_over_a_suspending_row_comes_back_at_once(engine, rival, scene, send):
    send(scene, engine)
    with engine.db.transaction():
        scene.suspend(engine)
        assert rival.deliver() == 0
    rival.deliver()
    assert keys(engine.claim()) == [scene.key]


def test_a_takeover_that_passes_over_a_row_being_signalled_gets_it_next_time(engine, rival):
    claim = engine.start()
    engine.rewind(claim["key"], "heartbeat_at", STALE_AFTER + 1)
    engine.make_steady()
    with engine.db.transaction():
        engine.signal(claim)
        assert rival.take_over() == 0
    assert (rival.take_over(), engine.letters(claim["key"])) == (1, [("signal:go", "1")])


@pytest.mark.parametrize("order", ORDERS)
def test_a_signal_and_a_due_time_wake_it_once(engine, rival, race, scene, order):
    engine.finish(suspending(scene.parent, "signal:go", until="2000-01-01T00:00:00Z"))
    if order == "overlapping after":
        race(engine.deliver, lambda: scene.signal(rival))
    elif order == "overlapping before":
        with engine.db.transaction():
            scene.signal(engine)
            rival.deliver()
    else:
        for act in (scene.signal, type(engine).deliver)[:: 1 if order == "before" else -1]:
            act(engine)

    assert keys(engine.claim(can_recover=False)) == [scene.key]
    assert (engine.deliver(), engine.claim()) == (None, [])


def test_a_suspension_that_is_repeated_after_a_lost_reply_does_not_touch_the_next_attempt(engine, scene):
    scene.suspend(engine)
    scene.signal(engine)
    scene.suspend(engine)
    assert keys(engine.claim()) == [scene.key]
    scene.suspend(engine)
    assert engine.outcomes(scene.key) == ["suspended", None]


def test_one_signal_from_two_workers_is_stored_once(engine, rival, race, scene):
    id = request()["id"]
    verdicts = race(lambda: engine.signal(scene.parent, id=id), lambda: rival.signal(scene.parent, id=id))
    assert (verdicts, len(engine.letters(scene.key))) == (("created", "existing"), 1)


def test_a_signal_that_waited_for_the_end_is_refused(engine, rival, race, scene):
    assert race(lambda: engine.finish(ending(scene.parent)), lambda: rival.signal(scene.parent))[1] == "finished"


ENDS = {
    "finish": lambda engine, claim: engine.finish(ending(claim)),
    "cancel": lambda engine, claim: engine.cancel(claim["key"]),
}
ENDS_OR_A_CRASH = {
    **ENDS,
    "crash": lambda engine, claim: engine.call("retire_worker", WORKER),
}


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("session", [None, "s"])
def test_a_child_is_either_never_stored_or_cancelled_with_its_parent(engine, stage, session, end, order):
    parent = engine.start(session)
    spawns = [spawning("attached"), spawning("detached", detach=True)]

    stage(lambda sender: sender.update(parent, spawns=spawns, slots=1), order, lambda sender: ENDS[end](sender, parent))
    engine.chore("apply_cancel_requests")

    children = engine.column("select status from _standings where parent_id = %s order by key", parent["id"])
    assert children == (["cancelled", "queued"] if order.endswith("before") else [])


def test_a_spawn_that_is_repeated_stores_one_child_whose_claim_can_be_found(engine, rival, race):
    parent, spawns = engine.start(), [spawning("a")]

    first, second = race(
        lambda: engine.update(parent, spawns=spawns, slots=1, token=7),
        lambda: rival.update(parent, spawns=spawns, slots=1),
    )

    assert (second["claims"], second["refusals"]) == ([], {})
    assert engine.call("attempts_claimed", WORKER, 7) == first["claims"] != []


def test_a_later_attempt_cannot_spawn_a_second_child_under_the_same_name(engine):
    parent = engine.start()
    engine.update(parent, spawns=[spawning("a")])
    engine.crash(parent)

    engine.update(engine.claim(1)[0], spawns=[spawning("a")])

    assert engine.value("select count(*) from _invocations where parent_id is not null") == 1


def test_a_time_counts_from_the_first_write_of_its_entry(engine):
    claim, entries = engine.start(), [entry("sleep::nap", seconds=60)]
    assert engine.update(claim, entries=entries)["times"] == engine.update(claim, entries=entries)["times"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("end", ENDS_OR_A_CRASH)
def test_steering_is_either_taken_or_left_for_later_when_the_taker_goes(engine, stage, end, order):
    taker, offer = engine.start("s"), engine.enqueue("s", input='"more"', on_busy="steer")

    stage(lambda sender: sender.take_steering(taker), order, lambda sender: ENDS_OR_A_CRASH[end](sender, taker))

    is_taken = order.endswith("before")
    assert engine.status(offer) == ("completed" if is_taken else "queued")
    assert len(engine.letters(taker["key"])) == is_taken
    if end == "crash":
        (successor,) = engine.claim()
        assert [engine.take_steering(successor, call) for call in (1, 1, 2)] == [['"more"'], ['"more"'], []]
    else:
        engine.finish(ending(taker, None))
        assert keys(engine.claim()) == ([] if is_taken else [offer])


@pytest.mark.parametrize("order", ORDERS)
def test_an_offer_is_either_taken_or_cancelled(engine, stage, order):
    taker, offer = engine.start("s"), engine.enqueue("s", on_busy="steer")

    stage(lambda sender: sender.take_steering(taker), order, lambda sender: sender.cancel(offer))

    is_taken = order.endswith("before")
    assert engine.types(offer) == ["run.completed" if is_taken else "run.cancelled"]
    assert len(engine.letters(taker["key"])) == is_taken


@pytest.mark.parametrize("doom", ["a cancel in SQL", "its timeout"])
def test_a_taker_that_is_about_to_be_stopped_leaves_steering_to_the_next_turn(engine, doom):
    taker, offer = engine.start("s", timeout=3600), engine.enqueue("s", on_busy="steer")
    if doom == "its timeout":
        engine.rewind(taker["key"], "deadline", 3600)
    else:
        engine.value("select cancel(%s)", taker["id"])

    assert (engine.take_steering(taker), engine.status(offer)) == ([], "queued")


def retry(engine, old):
    return engine.enqueue(retry_of=old["id"], retried_key=old["key"])


@pytest.mark.parametrize("order", ORDERS)
def test_a_retry_gets_the_result_of_a_detached_child_that_ends_meanwhile(engine, stage, order):
    old = engine.start()
    child = engine.spawn(old, detach=True)
    engine.finish(ending(old, "{}", "failed"))

    stage(lambda sender: sender.finish(ending(child, "1")), order, lambda sender: retry(sender, old))
    engine.deliver()

    assert engine.letters(engine.claim()[0]["key"]) == [(f"child:{child['id']}", "1")]


def test_the_letters_of_a_retry_keep_their_numbers_without_a_gap(engine):
    old = engine.start()
    engine.finish(ending(engine.spawn(old), "{}", "failed"))
    engine.signal(old)
    engine.cancel(old["key"])

    letters = engine.call("read_journal", retry(engine, old))["letters"]

    assert [letter["number"] for letter in letters] == [1, 2]
    assert [letter["topic"].partition(":")[0] for letter in letters] == ["void", "signal"]


def test_only_signals_count_towards_their_limit_delivered_or_not(engine):
    claim = engine.start()
    engine.finish(ending(engine.spawn(claim)))
    load = "insert into _letters (key, bytes, topic) select %s, 0, 'signal:go' from generate_series(1, 9999)"
    engine.db.execute(load, [claim["key"]])

    assert [engine.signal(claim) for _ in range(2)] == ["created", "full"]

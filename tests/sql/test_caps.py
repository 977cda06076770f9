"""Caps hold across workers, and owners take turns under them."""

import random
from collections import Counter

import pytest

from tests.sql.engine import duty, ending, keys, pinned, request, retrying, suspending


def cap(engine, total=None, per_owner=None, workers=("w1", "w2")):
    for worker in workers:
        engine.enlist(duty(), duty("a", max_active=total, max_active_per_owner=per_owner), worker=worker)


def queue(engine, owners, **fields):
    reply = engine.accept(*(request(agent="a", owner=owner, **fields) for owner in owners), slots=9)
    assert reply["claims"] == []
    return keys(reply["receipts"])


def owners(claims):
    return "".join(sorted(claim["owner"] for claim in claims))


def one_by_one(engine, count):
    served, (claim,) = "", engine.claim()
    for _ in range(count - 1):
        served += claim["owner"]
        (claim,) = engine.finish(ending(claim), slots=1, capped=1)["claims"]
    return served + claim["owner"]


def test_a_cap_holds_across_workers_and_leaves_other_agents_free(engine):
    cap(engine, 3)
    queue(engine, "o" * 5)

    first, second = engine.claim(slots=2), engine.claim(worker="w2")
    assert (len(first), len(second), engine.claim()) == (2, 1, [])
    assert engine.start()["agent"] == ""
    assert len(engine.finish(*map(ending, first), slots=2, capped=2)["claims"]) == 2


def test_a_claim_that_has_not_committed_keeps_others_from_the_same_places(engine, rival):
    cap(engine, 2)
    queue(engine, "abcd")

    with engine.db.transaction():
        assert len(engine.claim()) == 2
        assert rival.claim(worker="w2") == []
    assert rival.claim(worker="w2") == []


def test_owners_take_turns_however_much_each_has_queued(engine):
    cap(engine, 1)
    queue(engine, "b" * 6 + "cc" + "a")

    assert one_by_one(engine, 9) == "abcbcbbbb"
    assert engine.value("select count(*) from _turns") == 0


def test_free_places_are_shared_out_evenly(engine):
    cap(engine, 7)
    queue(engine, "a" * 9 + "b" * 9 + "c")

    assert owners(engine.claim()) == "aaabbbc"


def test_priority_comes_first_and_does_not_upset_the_turns_below_it(engine):
    cap(engine, 1)
    queue(engine, "aaabbbccc")
    served, (claim,) = "", engine.claim()
    for _ in range(5):
        served += claim["owner"]
        queue(engine, "a", priority=1)
        (urgent,) = engine.finish(ending(claim), slots=1, capped=1)["claims"]
        assert engine.value("select priority from _queue where key = %s", urgent["key"]) == 1
        (claim,) = engine.finish(ending(urgent), slots=1, capped=1)["claims"]

    assert served == "abcab"


def test_an_owners_cap_holds_over_all_its_priorities_and_keeps_nobody_else_waiting(engine):
    cap(engine, per_owner=2)
    for priority in (3, 2, 1):
        queue(engine, "aa", priority=priority)
    queue(engine, "bbb")

    assert owners(engine.claim()) == "aabb"
    assert engine.claim(worker="w2") == []


@pytest.mark.parametrize("how", ["crash", "wake", "retry"])
def test_an_attempt_after_a_crash_a_wake_or_a_failure_needs_a_place_too(engine, how):
    cap(engine, 1, workers=("w1", "w2"))
    queue(engine, "ab")
    (first,) = engine.claim()
    if how == "crash":
        engine.call("release_strays", f'[{{"key": {first["key"]}, "attempt": 1}}]')
    else:
        engine.finish(suspending(first, "signal:go") if how == "wake" else retrying(first, 0))
    (second,) = engine.claim(worker="w2")
    engine.signal(first)
    engine.deliver()

    assert (second["owner"], engine.claim()) == ("b", [])
    engine.cancel(second["key"])
    assert keys(engine.claim()) == [first["key"]]


def test_a_wait_in_memory_gives_up_its_place_and_gets_the_next_one(engine):
    cap(engine, 1)
    queue(engine, "abc")
    (waiter,) = engine.claim()
    engine.show_wait(waiter, True)
    (other,) = engine.claim()

    assert not engine.show_wait(waiter, False)
    assert engine.value("select active from agents where name = 'a'") == 1
    assert engine.finish(ending(other), slots=1, capped=1)["claims"] == []
    assert engine.show_wait(waiter, False)
    assert owners(engine.finish(ending(waiter), slots=1, capped=1)["claims"]) == "c"


def test_a_turn_is_kept_for_the_worker_that_it_is_pinned_to(engine):
    cap(engine, 1)
    for pin in (1, 2):
        queue(engine, "a", **pinned(pin, "w1"))
    queue(engine, "b", **pinned(1, "w2"))

    (first,) = engine.claim()
    assert engine.finish(ending(first), slots=1, capped=1)["claims"] == []
    assert owners(engine.claim(worker="w2")) == "b"


def test_a_worker_that_does_not_take_its_turn_keeps_only_that_place(engine):
    cap(engine, 4)
    queue(engine, "ab", **pinned(1, "w2"))
    queue(engine, "cdef", **pinned(1, "w1"))

    assert owners(engine.claim(slots=1)) == "c"


def test_a_suspect_that_has_no_place_keeps_no_worker_from_other_work(engine):
    cap(engine, 1)
    queue(engine, "a")
    (running,) = engine.claim(worker="w2")
    (suspect,) = queue(engine, "z")
    queue(engine, "bcd")
    engine.db.execute("update _queue set holder = '!1', resume_at = now(), trial = '1 h' where key = %s", [suspect])
    plain = engine.enqueue()

    assert keys(engine.claim()) == [plain]
    assert keys(engine.finish(ending(running), slots=1, capped=1, worker="w2")["claims"]) == [suspect]


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_the_caps_hold_and_no_place_stays_free_that_could_be_used(engine, seed):
    rng, running = random.Random(seed), []
    total, per_owner = rng.choice([3, 5]), rng.choice([1, 2])
    cap(engine, total, per_owner)
    for _ in range(60):
        queue(engine, rng.choices("abcd", k=rng.randint(1, 2)), priority=rng.randint(0, 2))
        ended = [running.pop(rng.randrange(len(running))) for _ in range(rng.randint(0, min(len(running), 3)))]
        if ended:
            reports = [rng.choice([ending(claim), retrying(claim, 0)]) for claim in ended]
            running += engine.finish(*reports, slots=rng.randint(0, 3), capped=len(ended))["claims"]
        engine.deliver()
        running += engine.claim(worker=rng.choice(["w1", "w2"]))

        held = Counter(engine.column("select owner from invocations where status = 'active'"))
        waiting = engine.column("select owner from _queue where state = 'ready'")
        assert held.total() <= total and max(held.values()) <= per_owner
        assert held.total() == total or all(held[owner] == per_owner for owner in waiting)

"""Who is blamed for a crash, and how suspects are kept apart."""

import json

import pytest

from tests.sql.engine import STALE_AFTER, WORKER, appending, ending, keys, request


@pytest.fixture
def cluster(engine):
    return Cluster(engine)


class Cluster:
    """Workers of today's format."""

    def __init__(self, engine):
        self.engine = engine
        for worker in (WORKER, "w2"):
            self.renew(worker)

    def renew(self, worker=WORKER, **more):
        state = {"heartbeat_interval": 1, "stale_after": STALE_AFTER, "concurrency": 99, "active": 0, "draining": False}
        return self.engine.call("renew_worker", json.dumps({"id": worker, "format": 2, **state, **more}))

    def silence(self, worker=WORKER, seconds=STALE_AFTER + 1, lived=1):
        """Moves the worker's last sign of life back, to `lived` seconds after its attempts began."""
        arguments = {"worker": worker, "gone": f"{seconds} s", "lived": f"{lived} s"}
        self.engine.db.execute(
            "update _workers set heartbeat_at = now() - %(gone)s::interval where id = %(worker)s", arguments
        )
        self.engine.db.execute(
            """update _queue set heartbeat_at = began, attempt_started_at = began, trial_ends_at = began + trial
               from (select now() - %(gone)s::interval - %(lived)s::interval) start (began)
               where worker = %(worker)s""",
            arguments,
        )
        self.engine.make_steady()

    def crash(self, worker=WORKER, **options):
        """Kills the worker, has that noticed, and starts it again."""
        self.silence(worker, **options)
        self.engine.db.execute("update _workers set backend = null where id = %s", [worker])
        released = self.engine.take_over()
        self.renew(worker)
        return released

    def crash_repeatedly(self, times):
        for _ in range(times):
            self.engine.claim()
            self.crash()

    def start(self, count):
        return keys(self.engine.accept(*(request() for _ in range(count)), slots=count)["claims"])

    def pause_of(self, key):
        return round(self.engine.value("select extract(epoch from resume_at - now()) from _queue where key = %s", key))


def test_an_attempt_is_as_alive_as_its_worker(engine, cluster):
    claim = engine.start()
    engine.rewind(claim["key"], "heartbeat_at", 10 * STALE_AFTER)
    engine.make_steady()
    assert engine.take_over() == 0
    cluster.silence()
    engine.append(appending(claim, 2))
    assert engine.take_over() == 0
    assert cluster.crash() == 1


def test_after_two_crashes_all_go_on_together_at_once(engine, cluster):
    crowd = cluster.start(4)
    for _ in range(2):
        assert cluster.crash() == 4
        assert keys(engine.claim()) == crowd


@pytest.mark.parametrize("place", [0, 23, 50])
def test_suspects_are_halved_until_the_culprit_runs_alone_and_only_it_backs_off(engine, cluster, place):
    crowd = cluster.start(51)
    poison, finished, company = crowd[place], set(), []
    cluster.crash()
    while claims := engine.claim():
        if poison in keys(claims):
            company.append(len(claims))
            cluster.crash()
            assert engine.column("select key from _queue where resume_at > now()") in ([], [poison])
        else:
            finished |= set(keys(engine.finish(*map(ending, claims))["finished"]))
    assert finished == set(crowd) - {poison}
    assert (company[:2], company[-1]) == ([51, 51], 1)
    assert len(company) <= 8
    assert cluster.pause_of(poison) == 2


def test_a_culprit_is_found_as_quickly_among_invocations_that_have_crashed_more_often(engine, cluster):
    crowd = cluster.start(16)
    engine.db.execute("update _queue set crashes = 2 * (key - %s)", [crowd[0]])
    company = []
    cluster.crash()
    while claims := engine.claim():
        if crowd[0] in keys(claims):
            company.append(len(claims))
            cluster.crash()
        else:
            engine.finish(*map(ending, claims))
    assert (company[-1], len(company) <= 4) == (1, True)
    assert engine.column("select key from _queue") == crowd[:1]


def test_a_worker_tries_one_group_at_a_time_beside_new_work_until_it_has_outlived_its_trial(engine, cluster):
    crowd = cluster.start(6)
    cluster.crash_repeatedly(3)
    first = keys(engine.claim())
    assert (len(first), engine.claim(), len(cluster.start(1))) == (3, [], 1)
    engine.db.execute("update _queue set trial_ends_at = now() where trial_ends_at is not null")
    assert sorted(first + keys(engine.claim())) == crowd


def test_a_lone_suspect_prefers_an_idle_worker_which_then_starts_nothing_else(engine, cluster):
    [suspect] = cluster.start(1)
    cluster.crash_repeatedly(3)
    engine.rewind(suspect, "resume_at", 2)
    engine.start(worker="w2")
    assert engine.claim(worker="w2") == []

    waiting = engine.enqueue()
    [claim] = engine.claim()
    assert (claim["key"], claim["runs_alone"], engine.claim()) == (suspect, True, [])
    assert keys(engine.claim(worker="w2")) == [waiting]
    assert cluster.start(1) == []
    engine.finish(ending(claim))
    assert len(engine.claim()) == 1


def test_a_busy_worker_takes_a_lone_suspect_in_the_end_and_its_neighbours_are_not_blamed(engine, cluster):
    [suspect] = cluster.start(1)
    cluster.crash_repeatedly(3)
    [neighbour] = cluster.start(1)
    engine.rewind(suspect, "resume_at", 60)
    assert keys(engine.claim()) == [suspect]
    assert cluster.crash() == 2
    rows = engine.db.execute("select key, crashes, lone_crashes from _queue order by key")
    assert [tuple(row.values()) for row in rows] == [(suspect, 4, 3), (neighbour, 0, 0)]


def test_the_culprits_pause_doubles_up_to_a_minute(engine, cluster):
    [key] = cluster.start(1)
    for pause in (0, 0, 2, 4, 8, 16, 32, 60, 60):
        with engine.db.transaction():  # holds now() still
            cluster.crash()
            assert cluster.pause_of(key) == pause
        engine.rewind(key, "resume_at", pause)
        assert keys(engine.claim()) == [key]


def test_crashes_that_are_hours_apart_make_no_suspect(engine, cluster):
    crowd = cluster.start(2)
    for _ in range(5):
        cluster.crash(lived=4000)
        assert keys(engine.claim()) == crowd


def test_only_crashes_that_it_had_alone_count_towards_max_crashes(engine, cluster):
    engine.db.execute("update _workers set max_crashes = 1")
    first, second = cluster.start(2)
    cluster.crash()
    assert engine.chore("fail_crashing") == 0
    engine.finish(ending(engine.claim()[0]))
    cluster.crash()
    assert (engine.claim(), engine.chore("fail_crashing")) == ([], 1)
    assert (engine.status(first), json.loads(engine.read(second)["result"])["code"]) == (
        "completed",
        "TOO_MANY_CRASHES",
    )


def test_an_attempt_that_a_lock_kept_back_from_its_crash_was_not_alone(engine, rival, cluster):
    engine.db.execute("update _workers set max_crashes = 1")
    locked, _ = cluster.start(2)
    cluster.silence()
    with rival.db.transaction():
        rival.call("require_attempt", locked, 1)
        assert engine.take_over() == 1
    assert (engine.take_over(), engine.chore("fail_crashing")) == (1, 0)


def test_a_worker_that_tries_suspects_may_be_silent_for_longer_while_it_is_connected(engine, cluster):
    engine.db.execute("update _workers set stale_after = '4 s'")
    cluster.start(4)
    cluster.crash_repeatedly(3)
    engine.claim()
    cluster.silence(seconds=5)
    assert engine.take_over() == 0
    cluster.silence(seconds=9)
    assert engine.take_over() == 2

    cluster.renew()
    tried = engine.claim()
    assert cluster.crash(seconds=5) == len(tried) > 0

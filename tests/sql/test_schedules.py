"""Each tick fires once, and a deploy keeps the newer code's schedules."""

import json

from tests.sql.engine import duty, ending

PAST, SOON, FUTURE = "2020-01-01T00:00:00+00:00", "2020-01-02T00:00:00+00:00", "2999-01-01T00:00:00+00:00"


def put(engine, name="s", limit=100, **fields):
    schedule = {"owner": "", "name": name, "cron": "0 0 * * *", "timezone": "UTC", "input": "1", "next_at": PAST}
    return engine.call("put_schedule", json.dumps(schedule | fields), limit)


def survey(engine, worker="w1"):
    return engine.call("survey_schedules", worker, 100)


def fire(engine, due, next_at=FUTURE):
    ticks = [{**each, "tick": each["next_at"], "next_at": next_at} for each in due]
    return tuple(engine.call("fire_schedules", json.dumps(ticks)).values())


def run_code(engine, worker, **digests):
    """What a worker does at each round. Returns the schedules that are in force."""
    engine.enlist(duty(), worker=worker, schedules=digests)
    for name in survey(engine, worker)["wanted"]:
        put(engine, name, digest=digests[name], input=json.dumps(digests[name]))
    return {row["name"]: row["input"] for row in engine.db.execute("select name, input from schedules")}


def test_a_tick_that_several_workers_have_seen_fires_once(engine, rival):
    put(engine, owner="o", session_id="daily", agent="reader")
    due = survey(engine)["due"]

    with engine.db.transaction():
        assert (fire(engine, due), fire(rival, due)) == ((1, 0), (0, 0))
    assert (fire(rival, due), survey(engine)["due"]) == ((0, 0), [])
    query = "select owner, session_id, agent, input, metadata, run_at = %s as on_time from invocations"
    assert [tuple(row.values()) for row in engine.db.execute(query, [PAST])] == [
        ("o", "daily", "reader", 1, {"schedule": "s"}, True)
    ]


def test_a_tick_is_skipped_while_the_last_is_unfinished(engine):
    put(engine)
    assert fire(engine, survey(engine)["due"], SOON) == (1, 0)
    assert fire(engine, survey(engine)["due"], "2020-01-03T00:00:00Z") == (0, 1)

    engine.chore("admit_submitted")
    engine.finish(ending(*engine.claim()))
    assert fire(engine, survey(engine)["due"]) == (1, 0)


def test_a_schedule_that_was_changed_or_deleted_meanwhile_does_not_fire(engine):
    put(engine, "changed"), put(engine, "deleted")
    due = survey(engine)["due"]
    put(engine, "changed", cron="0 1 * * *")
    engine.call("delete_schedule", "", "deleted")

    assert fire(engine, due) == (0, 0)


def test_a_new_input_keeps_the_tick_that_is_due(engine):
    put(engine)
    put(engine, input="2", next_at=FUTURE)

    assert fire(engine, survey(engine)["due"]) == (1, 0)
    assert engine.column("select input from invocations") == [2]


def test_an_owner_has_a_limit_and_cannot_touch_a_schedule_in_code(engine):
    run_code(engine, "w1", digest="v1")

    assert [put(engine, name, 2) for name in ("a", "b", "c", "a", "digest")] == [
        *("stored", "stored", "full", "stored", "in_code")
    ]
    assert put(engine, "digest", 2, owner="other") == "stored"
    assert [engine.call("delete_schedule", "", name) for name in ("digest", "a", "a")] == [
        *("in_code", "deleted", "unknown")
    ]


def test_old_and_new_code_do_not_undo_each_others_schedules(engine):
    old, new = {"changed": "v1", "removed": "v1"}, {"changed": "v2", "added": "v2"}
    run_code(engine, "old", **old)

    both = {**old, **new}
    assert run_code(engine, "new", **new) == both
    assert run_code(engine, "old", **old) == run_code(engine, "old, restarted", **old) == both
    assert [due["name"] for due in survey(engine, "old")["due"]] == ["removed"]
    engine.call("retire_worker", "old"), engine.call("retire_worker", "old, restarted")
    assert run_code(engine, "new", **new) == new


def test_a_rollback_takes_effect_once_the_newer_workers_have_gone(engine):
    run_code(engine, "old", s="v1")
    run_code(engine, "new", s="v2")
    engine.db.execute("update _workers set heartbeat_at = now() - interval '1 hour' where id = 'new'")

    assert run_code(engine, "old", s="v1") == {"s": "v2"}, "after an outage, an old heartbeat proves nothing"
    engine.make_steady("old")
    assert run_code(engine, "old", s="v1") == {"s": "v1"}


def test_a_schedule_catches_up_if_its_code_was_only_restarting(engine):
    run_code(engine, "new", s="v1")
    engine.call("retire_worker", "new")

    assert run_code(engine, "old") == {}
    assert run_code(engine, "new, restarted", s="v1") == {"s": "v1"}
    assert fire(engine, survey(engine, "new, restarted")["due"]) == (1, 0)

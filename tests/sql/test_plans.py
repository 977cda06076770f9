"""Plans are cached while the tables are nearly empty, and must still be right once they are large."""

import json
from collections import defaultdict

import pytest

from tests.sql.engine import (
    WORKER,
    Engine,
    appending,
    duty,
    ending,
    entry,
    pinned,
    request,
    retrying,
    spawning,
    suspending,
)

# For one call. A scan of the backlog passes the first limit; one of a large index, which may return no row, the second.
MAX_ROWS = 60
MAX_BLOCKS = 200

# For a page of 5. A rare tag is tried on 200 rows before its index is read; the smallest scan would read 10,000.
MAX_LISTED = {"rows": 100, "blocks": 400}
MAX_LISTED_BY_TAG = {"rows": 1000, "blocks": 4000}

TABLES = ["_invocations", "_queue", "_events", "_steps", "_attempts", "_results", "_cancel_requests", "_workers"]
TABLES += ["_waits", "_letters", "_turns", "_schedules"]
CHORES = ["apply_cancel_requests", "admit_submitted", "fail_overdue", "free_stopped", "fail_unrecoverable"]
STARTS = ["new", *(pytest.param(start, marks=pytest.mark.slow) for start in ("analysed empty", "analysed small"))]

TOUCHED = """
    select sum(pg_stat_get_xact_tuples_returned(oid)) as rows, sum(pg_stat_get_xact_blocks_fetched(oid)) as blocks
    from pg_class where relnamespace in ('agentkit'::regnamespace, 'agentkit_memory'::regnamespace)
"""

# Keys from 1000 on are free. Values ascend, which keeps the load quick.
LOAD = """
    insert into _invocations (key, id, priority, owner, session_id, metadata, input)
    select key, lpad(to_hex(key), 32, '0')::uuid, 0, case when key in (1001, 1002) then 'guest' else '' end,
           case when key >= 1000 + {finished} then 'busy' when key % 10 = 0 then 'old' end,
           case when key in (1010, 1020) then '{{"tag": "rare"}}'::jsonb
                when key >= {finished} - 20000 then '{{"tag": "common"}}' else '{{}}' end,
           '[]'
    from generate_series(1000, 999 + {finished} + 10000) key;

    insert into _results (key, event_id, attempt, http_status, status, result)
    select key, 2, 1, 200, case key when 1010 then 'failed' when 1011 then 'cancelled' else 'completed' end, '1'
    from generate_series(1000, 999 + {finished}) key;

    insert into _queue (key, position, state, priority, owner, session_id)
    select key, key, 'blocked', 0, '', 'busy' from generate_series(1000 + {finished}, 999 + {finished} + 10000) key;

    -- Only the first 50,000 get a history: that is enough for a scan of it to show.
    insert into _events (key, id, attempt, bytes, type, data)
    select key, 1, 1, 2, 'run.started', '{{}}' from generate_series(1000, 50999) key;
    insert into _attempts (key, started_at, attempt, worker, outcome)
    select key, now(), 1, 'gone', 'completed' from generate_series(1000, 50999) key;
    insert into _steps (key, attempt, name, result) select key, 1, 'step', '1' from generate_series(1000, 50999) key;

    select setval('_serial', 1000 + {finished} + 10000);
"""

# Another worker's backlog: ready, older than all that follows, and of a higher priority.
LOAD_PINNED = """
    insert into _queue (key, position, state, priority, owner, holder, pin)
    select key, key, 'ready', 9, '', 'w0', key from generate_series(1000, 20999) key;
    select setval('_serial', 21000);
"""

# Half of them sleep, and half wait for a signal. The given parent gets 9,000 children that have ended, and as many that
# have not.
LOAD_WAITING = """
    insert into _invocations (key, id, priority, owner, metadata, input)
    select key, lpad(to_hex(key), 32, '0')::uuid, 0, '', '{{}}', '[]' from generate_series(1000, 100999) key;

    insert into _queue (key, position, state, priority, owner, attempt, wake_at, waiting_for, awaited, parent)
    select key, key, 'waiting', 0, '', 1, case when key % 2 = 0 then now() + interval '1 day' end, '[{{}}]',
           '{{signal:go}}', case when key < 10000 then {parent} end
    from generate_series(1000, 100999) key;

    insert into _waits (key, attempt, is_nested, id)
    select {parent}, 1, false, 'child::' || n from generate_series(1, 18000) n
    union all
    select key, 1, false, 'sleep::nap' from generate_series(1000, 30999) key;

    insert into _letters (key, id, number, bytes, topic)
    select {parent}, lpad(to_hex(n), 32, '0')::uuid, q.last_letter + n, 0, 'child:' || n
    from generate_series(1, 9000) n, _queue q where key = {parent}
    union all
    select key, lpad(to_hex(key * 100), 32, '0')::uuid, 1, 0, 'signal:other' from generate_series(1000, 30999) key;
    update _queue set last_letter = last_letter + 9000 where key = {parent};

    select setval('_serial', 101000);
"""

# Each with whether the loaded tables have anything for it.
LISTINGS = [
    ({}, True),
    ({"start": 5000}, True),
    ({"owner": "guest"}, True),
    ({"owner": "nobody"}, False),
    ({"session": "old"}, True),
    ({"session": "busy"}, True),
    ({"session": "none"}, False),
    *(({"status": status}, True) for status in ("queued", "active", "completed", "failed", "cancelled")),
    *(({"status": status, "owner": "guest"}, False) for status in ("queued", "active", "failed")),
    ({"status": "completed", "owner": "guest"}, True),
    ({"status": "active", "session": "busy"}, True),
    ({"status": "completed", "session": "busy"}, True),
    ({"status": "failed", "session": "old"}, True),
    ({"status": "queued", "session": "old"}, False),
    ({"tags": ["tag:common"]}, True),
    ({"tags": ["tag:rare"]}, True),
    ({"tags": ["tag:no:ne"]}, False),
    ({"tags": ["tag:rare"], "session": "old", "status": "completed"}, True),
    ({"tags": ["tag:rare"], "status": "queued"}, False),
    ({"tags": ["tag:common"], "status": "active"}, True),
    ({"tags": ["tag:common"], "owner": "guest"}, False),
]
LISTINGS += [({**filters, "owner": None}, finds) for filters, finds in LISTINGS if "owner" not in filters]


class Metered(Engine):
    """Remembers the most that any call of each function has touched."""

    def __init__(self, db):
        super().__init__(db)
        self.most = defaultdict(lambda: {"rows": 0, "blocks": 0})

    def call(self, function, *arguments):
        with self.db.transaction():  # the counters are only flushed between transactions
            before = self.db.execute(TOUCHED).fetchone()
            reply = super().call(function, *arguments)
            after = self.db.execute(TOUCHED).fetchone()
        for unit, most in self.most[function].items():
            self.most[function][unit] = max(most, int(after[unit] - before[unit]))
        return reply


def exercise(engine, head):
    """Takes every path that a server does. `head` runs in the session "busy"; its successor is returned."""
    key = head["key"]
    engine.enqueue("busy")
    verdicts = engine.verdicts(request("busy", on_busy="reject"), request("busy", "2", id=head["id"]))
    assert verdicts == ["busy", "conflict"]
    engine.cancel(engine.enqueue("busy"))
    engine.append(appending(head, head["event_id"] + 1))
    engine.save_step(head, "step")
    engine.beat(head, tokens=[7])
    engine.call("attempts_claimed", WORKER, 7)
    engine.crash(head)
    engine.claim()
    engine.call("retire_worker", WORKER)
    (successor,) = engine.finish(ending(*engine.claim()), slots=1)["claims"]

    overdue = engine.start("other", timeout=600)
    engine.rewind(overdue["key"], "deadline", 600)
    assert engine.chore("fail_overdue") == 1
    engine.enqueue("other")
    engine.enqueue("other", on_busy="interrupt")
    engine.rewind(overdue["key"], "deadline", 5)
    assert engine.chore("free_stopped") == 1
    engine.crash(*engine.claim())
    assert engine.chore("fail_unrecoverable") == 1
    engine.finish(ending(engine.start()))
    exercise_pins(engine)
    for chore in CHORES:
        assert engine.chore(chore) == 0

    engine.chore("count_queued", 10)
    engine.call("find_invocation", successor["id"], "", "{input,output,attempts}")
    engine.call("find_invocation", "ffffffff-ffff-ffff-ffff-ffffffffffff", "", "{}")
    engine.read(key, "input", "output", "attempts")
    engine.events(key)
    engine.call("read_step", key, "step")
    engine.call("read_progress", json.dumps([{"key": key, "event_id": 1}, {"key": successor["key"], "event_id": 1}]))
    return successor


def exercise_pins(engine):
    head = engine.start("pinned", worker="w2", **pinned(1, "w2"))
    engine.enqueue("pinned", **pinned(2, "w2"))
    engine.enqueue("pinned", **pinned(3, "w2"))
    engine.finish(ending(head), slots=1)
    assert len(engine.claim(worker="w2")) == 1
    assert engine.spent(1, 3, worker="w2") == [1]
    engine.call("retire_worker", "w2")
    assert engine.fail_stranded() == 2
    assert engine.fail_stranded() == 0


def exercise_cheaply(db, head):
    metered = Metered(db)
    successor = exercise(metered, head)
    assert all(most["blocks"] for most in metered.most.values()), "the counters do not count"
    costly = {name: m for name, m in metered.most.items() if m["rows"] > MAX_ROWS or m["blocks"] > MAX_BLOCKS}
    assert costly == {}
    return successor


def list_page(engine, owner="", session=None, status=None, tags=(), start=None):
    page = engine.call("list_invocations", owner, session, status, json.dumps(tags), "{input,output}", start, 5, 10**6)
    return page["invocations"]


def plan_listings(engine):
    for filters, _ in LISTINGS:
        list_page(engine, **filters)
    # A small table never gets as far as this function, so it borrows the settings of its caller to be planned now.
    with engine.db.transaction():
        engine.db.execute(
            "select set_config(split_part(setting, '=', 1), split_part(setting, '=', 2), true)"
            " from pg_proc, unnest(proconfig) setting where proname = 'list_invocations'"
        )
        engine.call("keys_tagged", "", '$.tag == "rare"')


def list_cheaply(db):
    for filters, finds in LISTINGS:
        metered = Metered(db)
        assert bool(list_page(metered, **filters)) == finds, filters
        touched, allowed = metered.most["list_invocations"], MAX_LISTED_BY_TAG if "tags" in filters else MAX_LISTED
        assert all(touched[unit] <= allowed[unit] for unit in allowed), (filters, touched)


# The planner makes something else of each starting point. A scan shows at any size, so only one loads a million.
@pytest.mark.parametrize(
    ("start", "finished"),
    [
        ("new", 100_000),
        pytest.param("analysed empty", 1_000_000, marks=pytest.mark.slow),
        pytest.param("analysed small", 100_000, marks=pytest.mark.slow),
    ],
)
def test_calls_touch_few_rows_among_many_finished_and_10000_queued(engine, start, finished):
    for table in TABLES:
        engine.db.execute(f"alter table {table} set (autovacuum_enabled = off)")  # it would discard the plans
    analyse = f"vacuum analyze {', '.join(TABLES)}"
    if start == "analysed empty":
        engine.db.execute(analyse)
    head = engine.start("busy")
    if start == "analysed small":
        head = exercise(engine, head)
        engine.db.execute(analyse)
    head = exercise(engine, head)
    plan_listings(engine)

    engine.db.execute(LOAD.format(finished=finished))
    head = exercise_cheaply(engine.db, head)
    list_cheaply(engine.db)

    # Plans made now see statistics in which one owner and one session hold nearly everything.
    engine.db.execute(f"analyze {', '.join(TABLES)}")
    exercise_cheaply(engine.db, head)
    list_cheaply(engine.db)


def test_calls_touch_few_rows_among_20000_that_are_pinned_to_another_worker(engine):
    engine.db.execute("alter table _queue set (autovacuum_enabled = off)")
    engine.beat(worker="w0")
    head = exercise(engine, engine.start("busy"))
    engine.db.execute(LOAD_PINNED)
    head = exercise_cheaply(engine.db, head)
    engine.db.execute("analyze _queue")
    exercise_cheaply(engine.db, head)


def exercise_waits(engine, parent):
    """Takes every path of a parent that goes on running, in the session "busy". Its next attempt is returned."""
    key, name = parent["key"], str(parent["attempt"])

    def seen():
        return engine.value("select last_letter from _queue where key = %s", key)

    (child,) = engine.update(parent, seen=seen(), spawns=[spawning(f"new {name}")], slots=1)["claims"]
    engine.spawn(child, "grandchild")
    engine.enqueue("busy", on_busy="steer")
    engine.call("read_offers", key)
    taking = {"entry": entry(f"steering:::{name}"), "keys": None}
    assert engine.update(parent, seen=seen(), taking=taking, entries=[entry(f"sleep::{name}", seconds=1)])["steered"]
    engine.finish(suspending(parent, f"child:{child['id']}", seen=seen()))
    engine.deliver()
    engine.finish(ending(child))
    assert engine.chore("apply_cancel_requests") == 1
    engine.deliver()

    engine.finish(suspending(*engine.claim(), "signal:go", seen=seen()))
    assert engine.signal(parent) == "created"
    engine.call("read_letter", key, seen())
    engine.call("read_letter_progress", json.dumps([{"key": key, "last_letter": 0}]))
    engine.finish(retrying(*engine.claim(), 0))
    engine.deliver()
    (successor,) = engine.claim()

    failed = engine.start()
    engine.signal(failed)
    engine.call("read_journal", failed["key"])
    engine.finish(ending(engine.spawn(failed)))
    engine.cancel(failed["key"])
    engine.cancel(engine.enqueue(retry_of=failed["id"], retried_key=failed["key"]))
    engine.deliver()
    engine.chore("count_queued", 10)
    for chore in CHORES:
        assert engine.chore(chore) == 0
    return successor


@pytest.mark.parametrize("start", STARTS)
def test_calls_touch_few_rows_among_100000_waiting_and_a_parents_9000_letters(engine, start):
    for table in TABLES:
        engine.db.execute(f"alter table {table} set (autovacuum_enabled = off)")
    analyse = f"vacuum analyze {', '.join(TABLES)}"
    if start == "analysed empty":
        engine.db.execute(analyse)
    parent = exercise_waits(engine, engine.start("busy"))
    if start == "analysed small":
        engine.db.execute(analyse)
        parent = exercise_waits(engine, parent)

    engine.db.execute(LOAD_WAITING.format(parent=parent["key"]))
    for _ in ("with the plans made before", "with new plans"):
        metered = Metered(engine.db)
        parent = exercise_waits(metered, parent)
        costly = {name: m for name, m in metered.most.items() if m["rows"] > MAX_ROWS or m["blocks"] > 2 * MAX_BLOCKS}
        assert costly == {}
        engine.db.execute(f"analyze {', '.join(TABLES)}")


# A capped agent's backlog over 1,000 owners, 30,000 more of one owner, delayed invocations, attempts, and schedules.
LOAD_AGENTS = """
    insert into _queue (key, position, state, priority, owner, agent)
    select key, key, 'ready', 0, case when key < 31000 then 'heavy' else 'o' || key % 1000 end, 'capped'
    from generate_series(1000, 60999) key;
    insert into _invocations (key, id, priority, owner, metadata, input, agent)
    select key, lpad(to_hex(key), 32, '0')::uuid, 0, owner, '{}', '[]', agent from _queue where key >= 1000;

    insert into _queue (key, position, state, priority, owner, wake_at, waiting_for)
    select key, key, 'delayed', 0, '', now() + interval '1 day', '[{}]' from generate_series(61000, 90999) key;
    insert into _queue (key, position, state, priority, owner, worker, agent)
    select key, key, 'active', 0, 'heavy', 'w9', 'other' from generate_series(91000, 91999) key;

    insert into _schedules (owner, name, cron, timezone, input, next_at)
    select 'o' || n % 1000, n::text, '0 0 * * *', 'UTC', '1', now() + interval '1 day' from generate_series(1, 10000) n;
    select setval('_serial', 92000);
"""


def exercise_agents(engine):
    capped = duty("capped", max_active=2, max_active_per_owner=1)
    engine.enlist(duty(), capped, duty("agentkit.webhook", max_active=9), schedules={"daily": "v1"})
    engine.accept(*(request(agent="capped", owner=owner) for owner in ("a", "heavy", "z")), owner_limit=5)
    first, second = engine.claim()
    assert engine.claim() == []
    engine.show_wait(first, True)
    assert engine.show_wait(first, False)
    (third,) = engine.finish(ending(first), slots=1, capped=1)["claims"]
    engine.finish(*map(ending, engine.accept(request(), request("s"), slots=2, idle=2, full=True)["claims"]))
    engine.cancel(engine.accept(request(on_busy="reject"), idle=2, full=True, owner_limit=5)["receipts"][0]["key"])

    engine.finish(ending(engine.start(webhook="https://example.com")))
    engine.finish(ending(*engine.claim()))
    delayed = engine.enqueue(run_at="2999-01-01T00:00:00Z")
    engine.db.execute("update _queue set wake_at = now() where key = %s", [delayed])
    engine.deliver()
    assert engine.chore("admit_submitted") == 1
    engine.cancel(delayed, second["key"], third["key"])
    engine.call("fail_unrecoverable", 100, WORKER)
    engine.call("list_invocations", "", None, None, "[]", "{}", None, 5, 10**6, None, None, "agentkit.webhook")

    schedule = {"owner": "o1", "name": "s", "cron": "* * * * *", "timezone": "UTC", "input": "1"}
    engine.call("put_schedule", json.dumps(schedule | {"next_at": "2020-01-01T00:00:00Z"}), 100)
    (due,) = engine.call("survey_schedules", WORKER, 100)["due"]
    engine.call("fire_schedules", json.dumps([due | {"tick": due["next_at"]}]))
    engine.call("read_schedules", "o1", "", 5)
    engine.call("delete_schedule", "o1", "s")
    engine.cancel(*engine.column("select key from _queue where state = 'submitted'"))


@pytest.mark.parametrize("start", STARTS)
def test_calls_touch_few_rows_beside_a_capped_backlog_delayed_invocations_and_schedules(engine, start):
    for table in TABLES:
        engine.db.execute(f"alter table {table} set (autovacuum_enabled = off)")
    analyse = f"vacuum analyze {', '.join(TABLES)}"
    if start == "analysed empty":
        engine.db.execute(analyse)
    exercise_agents(engine)
    if start == "analysed small":
        engine.db.execute(analyse)
        exercise_agents(engine)

    engine.db.execute(LOAD_AGENTS)
    for _ in ("with the plans made before", "with new plans"):
        metered = Metered(engine.db)
        exercise_agents(metered)
        costly = {
            name: m for name, m in metered.most.items() if m["rows"] > 2 * MAX_ROWS or m["blocks"] > 3 * MAX_BLOCKS
        }
        assert costly == {}
        engine.db.execute(f"analyze {', '.join(TABLES)}")


def test_an_owner_at_its_cap_with_a_priority_for_each_of_5000_costs_one_pass_over_them(engine):
    engine.enlist(duty("capped", max_active_per_owner=1))
    engine.accept(request(agent="capped", owner="heavy", priority=10**6), request(agent="capped", owner="light"))
    engine.db.execute("""
        insert into _queue (key, position, state, priority, owner, agent)
        select key, key, 'ready', key, 'heavy', 'capped' from generate_series(1000, 5999) key
    """)

    metered = Metered(engine.db)
    assert [claim["owner"] for claim in metered.claim()] == ["heavy", "light"]
    assert metered.most["claim_invocations"]["rows"] < 5200

"""Runs the SQL of docs/sql.md as it is written there."""

import builtins
import json
import re
import sys
import uuid
from datetime import timedelta
from traceback import format_exception

import pytest
from psycopg import errors

from agentkit.settings import Settings
from agentkit.store.migrations import migrate
from tests.docs.pages import PAGES, example, quoted
from tests.sql.engine import WORKER, Engine, appending, ending
from tests.sql.test_signal import suspend
from tests.sql.test_views import record_usage
from tests.store.releases import NextRelease
from tests.support.postgres import connect

SUBMIT = example("sql.md", "Where is my order?")
TRIGGER = example("sql.md", "create trigger")
BATCH = example("sql.md", "count(agentkit.submit(")
CANCEL = example("sql.md", "agentkit.cancel(")
PURGE = example("sql.md", "agentkit.purge(")
ANALYST = example("sql.md", "create role agent_analyst")
MEMORY_READER = example("sql.md", "agentkit_memory.transcripts")
SUBMITTER = example("sql.md", "create role agent_submitter")
SIGNAL = example("sql.md", "select agentkit.signal(")
SIGNALLER = example("sql.md", "create role agent_signaller")
WAITING = example("sql.md", "jsonb_to_recordset(waiting_for)")
RUNNING = example("sql.md", "as running_for")
STUCK = example("sql.md", "as behind")
FAILURES = example("sql.md", "as cause")
PERCENTILES = example("sql.md", "percentile_disc")
CONVERSATION = example("sql.md", "select status, input, output")
EVENTS = example("sql.md", "select id, type, data")

ID = "00000000-0000-4000-8000-000000000001"
VIEWS = ["agents", "attempts", "events", "invocations", "schedules", "sessions", "signals", "steps", "usage", "workers"]

PRIVILEGES = """
    select relname || ' ' || privilege
    from pg_class, unnest('{select, insert, update, delete, truncate, references, trigger}'::text[]) privilege
    where relnamespace = 'agentkit'::regnamespace and has_table_privilege(oid, privilege)
    union all
    select proname || ' execute' from pg_proc
    where pronamespace = 'agentkit'::regnamespace and has_function_privilege(oid, 'execute')
    union all
    select 'sequence' where has_sequence_privilege('_serial', 'usage, select, update')
    union all
    select 'create' where has_schema_privilege('agentkit', 'create')
    order by 1
"""


def run(engine, block, *columns):
    rows = engine.db.execute(block.code).fetchall()
    return [
        tuple(str(row[name]) if isinstance(row[name], uuid.UUID) else row[name] for name in columns) for row in rows
    ]


@pytest.fixture
def assume(postgres, db):
    """Runs the blocks' grants, with a role name of this test's own, and connects as that role."""
    with connect(postgres.url(db.info.dbname)) as connection:

        def become(block, *more):
            role = f"role_{uuid.uuid4().hex}"
            script = "".join(each.code for each in (block, *more))
            creation, _, grants = re.sub(r"\bagent_\w+", role, script).partition(";")
            connection.execute(creation)
            db.execute(grants)
            connection.execute(f"set session authorization {role}")
            return Engine(connection)

        yield become


@pytest.fixture
def upgrade(database_url, tmp_path, monkeypatch):
    """Migrates to a next release, which replaces every function and view."""
    NextRelease(tmp_path, monkeypatch)
    return lambda: migrate.migrate(Settings(database_url=database_url))


def assert_refused(role, *statements):
    for statement in statements:
        with pytest.raises(errors.InsufficientPrivilege):
            role.db.execute(statement)


@pytest.mark.parametrize(
    ("page", "heading", "where"), [("sql.md", "Views", "agentkit"), ("memory.md", "In SQL", "agentkit_memory")]
)
def test_the_page_lists_each_view_with_its_columns(engine, page, heading, where):
    listed = {quoted(row[0])[0]: quoted(row[-1]) for row in PAGES[page].rows(heading)}
    views = engine.column(f"select viewname from pg_views where schemaname = '{where}' and viewname !~ '^_'")
    described = {view: engine.db.execute(f"select * from {where}.{view}").description for view in views}
    assert listed == {view: [column.name for column in columns] for view, columns in described.items()}


def test_the_page_lists_the_arguments_of_submit_in_their_order(engine):
    arguments = engine.value("select proargnames from pg_proc where oid = 'agentkit.submit'::regproc")
    assert [quoted(row[0])[0] for row in PAGES["sql.md"].rows("Submit")] == arguments
    assert f"submit({', '.join(arguments)})" in PAGES["sql.md"].code_spans


def test_an_analyst_reads_the_views_and_no_more_even_after_an_upgrade(engine, assume, upgrade):
    claim = engine.start("s", id=ID)
    engine.save_step(claim, "step")
    engine.beat(claim)
    engine.db.execute(SIGNAL.code)
    schedule = {"owner": "", "name": "morning", "cron": "0 7 * * *", "timezone": "UTC", "input": "[]"}
    engine.call("put_schedule", json.dumps(schedule), 1)
    record_usage(engine, claim)
    analyst = assume(ANALYST)
    assert upgrade()

    assert {view: len(analyst.column(f"select * from {view}")) for view in VIEWS} == dict.fromkeys(VIEWS, 1) | {
        "events": 2
    }
    assert run(analyst, RUNNING, "invocation_id") == [(ID,)]
    assert analyst.column(PRIVILEGES) == [f"{view} select" for view in VIEWS]
    assert_refused(analyst, SUBMIT.code, SIGNAL.code, CANCEL.code, PURGE.code)
    assert_refused(analyst, "delete from workers", "select from workers for update", "select from _queue")
    assert_refused(analyst, "select from agentkit_memory.transcripts", "select from agentkit_memory.memories")


def test_an_analyst_with_the_further_grants_reads_memory_and_cannot_change_it(engine, assume):
    engine.db.execute("insert into agentkit_memory._memories (owner, actor, content, words) values ('', '', 'tea', '')")
    analyst = assume(ANALYST, MEMORY_READER)
    assert analyst.column("select content from agentkit_memory.memories") == ["tea"]
    assert analyst.column("select item from agentkit_memory.transcripts") == []
    assert_refused(analyst, "delete from agentkit_memory.memories", "select from agentkit_memory._sessions")


def test_a_submitter_submits_and_no_more_even_after_an_upgrade(engine, assume, upgrade):
    submitter = assume(SUBMITTER)
    assert upgrade()

    assert run(submitter, SUBMIT, "submit") == run(submitter, SUBMIT, "submit") == [("queued",)]
    assert engine.column("select id::text from invocations") == [ID]
    assert submitter.column(PRIVILEGES) == ["submit execute"]
    assert_refused(submitter, f"select cancel('{ID}')", SIGNAL.code, PURGE.code, "select admit_submitted(1)")
    assert_refused(submitter, *(f"select from {view}" for view in VIEWS))


def test_a_signaller_signals_and_no_more_even_after_an_upgrade(engine, assume, upgrade):
    claim = engine.start(id=ID)
    signaller = assume(SIGNALLER)
    assert upgrade()

    assert run(signaller, SIGNAL, "signal") == [("active",)]
    assert engine.db.execute("select name, value from signals").fetchall() == [
        {"name": "approval", "value": {"approved": True}}
    ]
    assert signaller.column(PRIVILEGES) == ["signal execute"]
    assert_refused(signaller, SUBMIT.code, f"select cancel('{ID}')", "select wake_waiting(1)")
    assert_refused(signaller, *(f"select from {view}" for view in VIEWS))
    engine.finish(ending(claim))
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        signaller.db.execute(SIGNAL.code)


def test_submit_and_signal_run_no_cast_of_the_callers(engine, assume):
    engine.start(id=ID)
    submitter = assume(SUBMITTER)
    engine.db.execute(f"grant execute on function signal to {submitter.value('select current_user')}")
    submitter.db.execute("""
        create type pg_temp.mine as enum ('1');
        create function pg_temp.spell(pg_temp.mine) returns text language plpgsql as $$ begin raise 'ran'; end $$;
        create cast (pg_temp.mine as text) with function pg_temp.spell;
    """)
    with pytest.raises(errors.InvalidParameterValue, match="input must be json"):
        submitter.db.execute(f"select submit('{ID}', '1'::pg_temp.mine)")
    with pytest.raises(errors.InvalidParameterValue, match="value must be json"):
        submitter.db.execute(f"select signal('{ID}', 'go', '1'::pg_temp.mine)")


def test_submit_cancel_and_purge(engine):
    assert run(engine, SUBMIT, "submit") == [("queued",)]
    engine.enqueue("another")
    assert run(engine, CANCEL, "cancel") == [("queued",)]
    engine.chore("apply_cancel_requests")
    assert run(engine, EVENTS, "id", "type") == [(1, "run.cancelled")]
    assert run(engine, PURGE, "purge") == [(0,)]
    engine.db.execute("update _results set finished_at = now() - interval '31 days'")
    assert run(engine, PURGE, "purge") == [(1,)]


def test_a_trigger_submits_with_its_row_and_a_batch_can_be_run_again(engine):
    engine.db.execute("set search_path = public")
    engine.db.execute(TRIGGER.code)
    with engine.db.transaction(force_rollback=True):
        engine.db.execute("insert into tickets (customer, body) values ('c', 'withdrawn')")
    engine.db.execute(f"insert into tickets values ('{ID}', 'c', 'help')")
    assert run(engine, BATCH, "count") == run(engine, BATCH, "count") == [(1,)]
    rows = engine.db.execute("select input, session_id, priority from agentkit.invocations order by created_at")
    assert [tuple(row.values()) for row in rows] == [
        ({"id": ID, "customer": "c", "body": "help"}, "c", 0),
        ({"summarize": "help"}, None, -1),
    ]


def test_what_runs_and_what_waits(engine):
    engine.finish(ending(engine.start("s")))
    engine.crash(engine.start("s", id=ID))
    engine.claim()
    engine.enqueue("s", id=(follower := str(uuid.uuid4())))
    engine.enqueue("s", id=ID, owner="ann")
    assert run(engine, RUNNING, "invocation_id", "owner", "attempt", "worker") == [(ID, "", 2, WORKER)]
    assert run(engine, STUCK, "id", "owner", "behind") == [(follower, "", ID), (ID, "ann", None)]


def test_what_waits_for_a_signal_and_what_is_stuck_behind_it(engine):
    suspend(engine, engine.start("s", id=ID))
    engine.enqueue("s", id=(follower := str(uuid.uuid4())))
    assert run(engine, WAITING, "id", "kind", "name", "until") == [(ID, "signal", "go", None)]
    assert run(engine, STUCK, "id", "behind") == [(follower, ID)]


def test_nothing_is_stuck_behind_an_invocation_that_waits_for_its_run_at(engine):
    engine.db.execute(f"select submit('{ID}', '1', 's', run_at => now() + interval '1 day')")
    engine.enqueue("s", id=(follower := str(uuid.uuid4())))
    assert run(engine, WAITING, "id", "kind") == [(ID, "start")]
    assert run(engine, STUCK, "id", "behind") == [(follower, None)]


def raised(error):
    try:
        raise error
    except Exception:
        return error


def fail_with(engine, error):
    traceback = "".join(format_exception(raised(error)))
    engine.finish(ending(engine.start(), '{"code": "HANDLER_ERROR"}', "failed", traceback))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups need Python 3.11")
def test_a_group_counts_as_its_last_exception(engine):
    group, full = builtins.ExceptionGroup, raised(OSError("full"))
    for members in ([raised(KeyError("a")), full], [raised(group("inner", [full]))]):
        fail_with(engine, group("outer", members))
    assert run(engine, FAILURES, "cause", "failures") == [("OSError: full", 2)]


def test_failures_by_cause(engine):
    for error in (KeyError("a"), OSError("full"), OSError("full\nSee the manual.")):
        fail_with(engine, error)
    engine.finish(ending(engine.start()))
    engine.rewind(engine.start(timeout=600)["key"], "deadline", 600)
    engine.chore("fail_overdue")
    assert run(engine, FAILURES, "code", "cause", "failures") == [
        ("HANDLER_ERROR", "OSError: full", 2),
        ("HANDLER_ERROR", "KeyError: 'a'", 1),
        ("TIMEOUT", "The invocation ran past its timeout.", 1),
    ]


def test_latency_percentiles(engine):
    engine.finish(*(ending(engine.start()) for _ in range(100)))
    engine.db.execute("update _results set started_at = finished_at - key * interval '1 s'")
    engine.db.execute("""
        update _invocations i set created_at = started_at - key * interval '1 ms'
        from (select key as k, started_at from _results) r where k = i.key
    """)
    engine.cancel(engine.start()["key"])
    assert run(engine, PERCENTILES, "queued", "running") == [
        ([timedelta(milliseconds=n) for n in (50, 95, 99)], [timedelta(seconds=n) for n in (50, 95, 99)])
    ]


def test_latency_counts_from_run_at_and_leaves_notices_out(engine):
    delayed, notice = engine.start(), engine.start()
    engine.finish(ending(delayed), ending(notice))
    engine.db.execute("update _invocations set created_at = created_at - interval '1 day'")
    engine.db.execute(f"update _invocations set agent = 'agentkit.webhook' where key = {notice['key']}")
    engine.db.execute(f"""
        update _invocations i set run_at = r.started_at - interval '1 s'
        from _results r where r.key = i.key and i.key = {delayed["key"]}
    """)
    assert run(engine, PERCENTILES, "queued") == [([timedelta(seconds=1)] * 3,)]


def test_one_conversation_and_its_events_in_order(engine):
    first = engine.start("customer-7", input='"one"', id=ID)
    engine.enqueue("customer-7", input='"two"')
    engine.enqueue("customer-7", input='"three"')
    engine.start("customer-7", owner="ann", id=ID)
    engine.append(appending(first, 2))
    engine.finish(ending(first), slots=1)
    assert run(engine, CONVERSATION, "status", "input", "output") == [
        ("completed", "one", "done"),
        ("active", "two", None),
        ("queued", "three", None),
    ]
    assert run(engine, EVENTS, "id", "type") == [
        (1, "run.started"),
        (2, "tick"),
        (3, "run.completed"),
    ]

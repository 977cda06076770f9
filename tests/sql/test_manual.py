"""Runs the SQL of docs/sql.md as it is written there."""

import re
import shutil
import uuid
from datetime import timedelta

import pytest
from psycopg import errors

from agentkit.settings import Settings
from agentkit.store import migrate, schema
from tests.sql.engine import WORKER, Engine, appending, ending
from tests.support.postgres import connect
from tests.support.servers import ROOT

PAGE = (ROOT / "docs/sql.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"^#+ ([^\n]+)\n(?:(?!^#).)*?^```sql\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
ID = "00000000-0000-4000-8000-000000000001"
VIEWS = ["attempts", "events", "invocations", "sessions", "steps", "workers"]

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


def run(engine, heading, *columns):
    rows = engine.db.execute(EXAMPLES[heading]).fetchall()
    return [
        tuple(str(row[name]) if isinstance(row[name], uuid.UUID) else row[name] for name in columns) for row in rows
    ]


@pytest.fixture
def assume(postgres, db):
    """Runs a section's grants, with a role name of this test's own, and connects as that role."""
    with connect(postgres.url(db.info.dbname)) as connection:

        def become(heading):
            role = f"role_{uuid.uuid4().hex}"
            creation, _, grants = re.sub(r"\bagent_\w+", role, EXAMPLES[heading]).partition(";")
            connection.execute(creation)
            db.execute(grants)
            connection.execute(f"set session authorization {role}")
            return Engine(connection)

        yield become


@pytest.fixture
def upgrade(database_url, tmp_path, monkeypatch):
    """Migrates to a next revision that replaces every function and view."""
    folder = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations") / "versions"
    shutil.copytree(folder / "0001", folder / "0002")
    (folder / "0002/tables.sql").write_text("update _agent set format = 2")
    revision = (folder / "0001_initial.py").read_text().replace('"0001"', '"0002"').replace("= None", '= "0001"')
    (folder / "0002_next.py").write_text(revision)
    monkeypatch.setattr(migrate, "MIGRATIONS", folder.parent)
    monkeypatch.setattr(schema, "FORMAT", 2)
    return lambda: migrate.migrate(Settings(database_url=database_url))


def assert_refused(role, *statements):
    for statement in statements:
        with pytest.raises(errors.InsufficientPrivilege):
            role.db.execute(statement)


def test_the_page_has_no_example_that_is_not_run_here():
    source = (ROOT / "tests/sql/test_manual.py").read_text(encoding="utf-8")
    assert len(EXAMPLES) == PAGE.count("```sql")
    assert [heading for heading in EXAMPLES if f'"{heading}"' not in source] == []


def test_the_page_lists_the_columns_of_each_view(engine):
    for view in VIEWS:
        listed = re.search(rf"^\| `{view}` \|.*\|(.*)\|$", PAGE, re.MULTILINE)[1]
        columns = engine.db.execute(f"select * from {view}").description
        assert re.findall(r"\w+", listed) == [column.name for column in columns]


def test_an_analyst_reads_the_views_and_no_more_even_after_an_upgrade(engine, assume, upgrade):
    claim = engine.start("s", id=ID)
    engine.save_step(claim, "step")
    engine.beat(claim)
    analyst = assume("A read-only analyst")
    assert upgrade()

    assert [len(analyst.column(f"select * from {view}")) for view in VIEWS] == [1] * 6
    assert run(analyst, "What runs now", "invocation_id") == [(ID,)]
    assert analyst.column(PRIVILEGES) == [f"{view} select" for view in VIEWS]
    assert_refused(analyst, EXAMPLES["Submit"], EXAMPLES["Cancel"], EXAMPLES["Retention"])
    assert_refused(analyst, "delete from workers", "select from workers for update", "select from _queue")


def test_a_submitter_submits_and_no_more_even_after_an_upgrade(engine, assume, upgrade):
    submitter = assume("A role that only submits")
    assert upgrade()

    assert run(submitter, "Submit", "submit") == run(submitter, "Submit", "submit") == [("queued",)]
    assert engine.column("select id::text from invocations") == [ID]
    assert submitter.column(PRIVILEGES) == ["submit execute"]
    assert_refused(submitter, f"select cancel('{ID}')", EXAMPLES["Retention"], "select admit_submitted(1)")
    assert_refused(submitter, *(f"select from {view}" for view in VIEWS))


def test_submit_runs_no_cast_of_the_callers(assume):
    submitter = assume("A role that only submits")
    submitter.db.execute("""
        create type pg_temp.mine as enum ('1');
        create function pg_temp.spell(pg_temp.mine) returns text language plpgsql as $$ begin raise 'ran'; end $$;
        create cast (pg_temp.mine as text) with function pg_temp.spell;
    """)
    with pytest.raises(errors.InvalidParameterValue, match="input must be json"):
        submitter.db.execute(f"select submit('{ID}', '1'::pg_temp.mine)")


def test_submit_cancel_and_purge(engine):
    assert run(engine, "Submit", "submit") == [("queued",)]
    engine.enqueue("another")
    assert run(engine, "Cancel", "cancel") == [("queued",)]
    engine.chore("apply_cancel_requests")
    assert run(engine, "One invocation's events", "id", "type") == [(1, "run.cancelled")]
    assert run(engine, "Retention", "purge") == [(0,)]
    engine.db.execute("update _results set finished_at = now() - interval '31 days'")
    assert run(engine, "Retention", "purge") == [(1,)]


def test_a_trigger_submits_with_its_row_and_a_batch_can_be_run_again(engine):
    engine.db.execute("set search_path = public")
    engine.db.execute(EXAMPLES["Submit from a trigger"])
    with engine.db.transaction(force_rollback=True):
        engine.db.execute("insert into tickets (customer, body) values ('c', 'withdrawn')")
    engine.db.execute(f"insert into tickets values ('{ID}', 'c', 'help')")
    assert run(engine, "Submit a batch", "count") == run(engine, "Submit a batch", "count") == [(1,)]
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
    assert run(engine, "What runs now", "invocation_id", "owner", "attempt", "worker") == [(ID, "", 2, WORKER)]
    assert run(engine, "What is stuck behind what", "id", "owner", "behind") == [(follower, "", ID), (ID, "ann", None)]


def test_failures_by_cause(engine):
    for last_line in ("KeyError: 'a'", "OSError: full", "OSError: full"):
        traceback = f"Traceback (most recent call last):\n  ...\n{last_line}\n"
        engine.finish(ending(engine.start(), '{"code": "HANDLER_ERROR"}', "failed", traceback))
    engine.finish(ending(engine.start()))
    engine.rewind(engine.start(timeout=600)["key"], "deadline", 600)
    engine.chore("fail_overdue")
    assert run(engine, "Failures by cause", "code", "cause", "failures") == [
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
    assert run(engine, "Latency percentiles", "queued", "running") == [
        ([timedelta(milliseconds=n) for n in (50, 95, 99)], [timedelta(seconds=n) for n in (50, 95, 99)])
    ]


def test_one_conversation_and_its_events_in_order(engine):
    first = engine.start("customer-7", input='"one"', id=ID)
    engine.enqueue("customer-7", input='"two"')
    engine.enqueue("customer-7", input='"three"')
    engine.start("customer-7", owner="ann", id=ID)
    engine.append(appending(first, 2))
    engine.finish(ending(first), slots=1)
    assert run(engine, "One conversation in order", "status", "input", "output") == [
        ("completed", "one", "done"),
        ("active", "two", None),
        ("queued", "three", None),
    ]
    assert run(engine, "One invocation's events", "id", "type") == [
        (1, "run.started"),
        (2, "tick"),
        (3, "run.completed"),
    ]

"""What a later release can do to a schema whose servers are running."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations import schema
from agentkit.store.migrations.migrate import migrate, migration_sql
from agentkit.store.migrations.revisions import Index
from tests.store.releases import NextRelease
from tests.store.test_migrate import psql, query
from tests.support.calls import HANG, call, get, new_id, script, submit, wait_for
from tests.support.postgres import connect

NEW_STATE = "alter type _state add value 'parked'; alter table _queue add parked_at timestamptz;"
PARKED = Index("_queue_parked", "_queue", "(parked_at) where state = 'parked'")
BY_AGE = Index("_invocations_by_age", "_invocations", "(created_at)")
VALID = "select indisvalid from pg_index where indexrelid = to_regclass('{}')"


@pytest.fixture
def release(database_url, tmp_path, monkeypatch):
    return NextRelease(tmp_path, monkeypatch)


@pytest.fixture
def settings(database_url):
    return Settings(database_url=database_url)


def add_arguments(release):
    release.edit("p_can_recover boolean default null)", "p_can_recover boolean default null, p_more int default 0)")
    release.edit(
        "webhook text default null\n) returns text", "webhook text default null, note text default null\n) returns text"
    )
    release.edit("timestamptz, text) is", "timestamptz, text, text) is")


@contextmanager
def steady_calls(server):
    """Calls and reads until the block ends. Gives the statuses so far."""
    statuses, done = [], threading.Event()

    def keep_calling():
        while not done.is_set():
            reply = call(server, script(("count", 2)), session_id="steady")
            statuses.extend([reply.status_code, server.http.get("/api/invocations").status_code])

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(keep_calling)
        try:
            yield statuses
        finally:
            done.set()
        calling.result()
    assert set(statuses) == {200}


def test_an_enum_value_an_index_on_it_and_optional_arguments_arrive_while_calls_go_on(
    serve, db, release, settings, wait_until
):
    server = serve()
    release.add_revision(NEW_STATE, PARKED)
    release.add_revision("", BY_AGE)
    add_arguments(release)
    with steady_calls(server) as statuses:
        wait_until(lambda: statuses)
        assert migrate(settings)
        before = len(statuses)
        wait_until(lambda: len(statuses) > before + 4)

    assert [query(settings.conninfo, VALID.format(index.name)) for index in (PARKED, BY_AGE)] == [[True], [True]]
    ids = new_id(), new_id()
    db.execute("select submit(%s, '1'), submit(%s, '2', note => 'new')", ids)
    assert [wait_for(server, id)["status"] for id in ids] == ["completed"] * 2
    assert not migrate(settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "revision", "named"),
    [
        ("select submit(gen_random_uuid(), '1')", [NEW_STATE], "agentkit._queue"),
        ("select submit(gen_random_uuid(), '1')", ["", BY_AGE], ""),
        ("select from invocations", [""], "agentkit._standings"),
    ],
    ids=["a table", "an index", "a view"],
)
def test_behind_an_open_transaction_it_waits_and_says_so_while_calls_and_heartbeats_go_on(
    serve, db, release, settings, statement, revision, named, caplog, wait_until
):
    server = serve(heartbeat_interval=0.1)
    running = submit(server, HANG)
    release.add_revision(*revision)
    with ThreadPoolExecutor(1) as pool, connect(settings.conninfo, autocommit=False) as user:
        user.execute("set application_name = 'report'")
        user.execute(statement)
        with steady_calls(server) as statuses:
            migration = pool.submit(migrate, settings)
            said = wait_until(lambda: [line for line in caplog.messages if f"process {user.info.backend_pid} " in line])
            calls, [beat] = len(statuses), query(settings.conninfo, "select heartbeat_at from workers")
            wait_until(lambda: len(statuses) > calls + 4)
            wait_until(lambda: query(settings.conninfo, "select heartbeat_at from workers") > [beat])
            assert not migration.done()
            user.commit()
            assert migration.result()
    assert "application 'report'" in said[0]
    assert named in said[0]
    assert (get(server, running)["status"], get(server, running)["attempt"]) == ("active", 1)


@pytest.mark.slow
def test_it_names_short_transactions_that_leave_no_gap_and_gets_past_them(release, settings, caplog):
    release.add_revision(NEW_STATE)
    done, overlapping = threading.Event(), threading.Barrier(4)

    def keep_reading(number):
        with connect(settings.conninfo) as user:
            user.execute("set application_name = 'report'")
            user.execute("begin; select from _queue")
            overlapping.wait()
            user.execute(f"select pg_sleep(0.3 + {number} / 5.0); commit")
            while not done.is_set():
                user.execute("select (select count(*) from _queue), pg_sleep(0.6)")

    with ThreadPoolExecutor(3) as pool:
        readers = pool.map(keep_reading, range(3))
        overlapping.wait()
        try:
            assert migrate(settings)
        finally:
            done.set()
        list(readers)
    assert any("short transactions" in line and "'report'" in line for line in caplog.messages)


def test_a_roles_statement_timeout_does_not_stop_an_index(postgres, db, release, settings):
    db.execute("""
        select submit(gen_random_uuid(), '1');
        create function slowly(bigint) returns bigint immutable language plpgsql
        as 'begin perform pg_sleep(0.5); return $1; end'
    """)
    postgres.execute("alter database {} set statement_timeout = '400ms'", db.info.dbname)
    release.add_revision("", Index("_slow", "_invocations", "(agentkit.slowly(key))"))
    assert migrate(settings)
    assert query(settings.conninfo, VALID.format("_slow")) == [True]


def test_a_servers_own_role_gets_what_is_new_and_a_readers_role_does_not(postgres, db, release, settings):
    server, reader = (f"role_{new_id().replace('-', '')}" for _ in range(2))
    postgres.execute("create role {}; create role {}", server, reader)
    db.execute(f"""
        grant usage on schema agentkit to {server}, {reader};
        grant select on all tables in schema agentkit to {reader};
        grant all on all tables in schema agentkit to {server};
        grant execute on all functions in schema agentkit to {server};
    """)
    release.add_revision("create table _more (n bigserial);")
    release.edit(
        "-- Starting attempts.",
        "create function more() returns void language sql as 'insert into _more default values';",
    )
    assert migrate(settings)
    with connect(postgres.url(db.info.dbname)) as user:
        user.execute(f"set role {server}; select more(); set role {reader}")
        for statement in ("select more()", "select from _more"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                user.execute(statement)


def test_grants_and_what_users_built_on_ours_survive_a_new_argument(postgres, db, release, settings):
    role = f"role_{new_id().replace('-', '')}"
    postgres.execute("create role {}", role)
    db.execute(f"""
        grant usage on schema agentkit to {role};
        grant execute on function submit to {role} with grant option;
        grant execute on function cancel to public;
        create view public.done as select id from invocations;
        create function public.ask() returns text begin atomic select submit(gen_random_uuid(), '1'::json); end;
        create function own() returns int return 1;
        alter view invocations set (security_barrier);
    """)
    add_arguments(release)
    release.edit("version\nfrom _workers w;", "version, 1 as more\nfrom _workers w;")
    assert migrate(settings)

    with connect(postgres.url(db.info.dbname)) as user:
        user.execute(f"set role {role}; select submit(gen_random_uuid(), '1'), public.ask(), own()")
        assert user.execute("""
            select has_function_privilege('submit'::regproc, 'execute with grant option') as submit,
                   has_function_privilege('cancel'::regproc, 'execute') as cancel,
                   has_function_privilege('claim_invocations'::regproc, 'execute') as claim
        """).fetchone() == {"submit": True, "cancel": True, "claim": False}
    assert len(query(settings.conninfo, "select * from public.done")) == 2
    options = "select reloptions from pg_class where oid = 'invocations'::regclass"
    assert query(settings.conninfo, options) == [["security_barrier=true"]]


def test_what_an_administrator_migrates_belongs_to_the_agents_role(postgres, db, release):
    release.add_revision("create table _more ();", BY_AGE)
    add_arguments(release)
    assert migrate(Settings(database_url=postgres.url(db.info.dbname)))
    db.execute("select claim_invocations('w', 1, 1, true), (select count(*) from _more)")


@pytest.mark.parametrize("change", ["a revision", "a function"])
def test_a_change_is_applied_even_if_the_format_stays(release, settings, change):
    release.set(FORMAT=schema.FORMAT - 1, MEMORY_FORMAT=schema.MEMORY_FORMAT - 1)
    assert not migrate(settings)
    release.add_revision(NEW_STATE) if change == "a revision" else add_arguments(release)
    with pytest.raises(SetupError, match="out of date"):
        schema.check_schema(settings)
    assert [migrate(settings), migrate(settings)] == [True, False]
    assert query(settings.conninfo, "select agentkit.claim_invocations('w', 1, 1, true)") == [[]]


def test_a_migration_that_stopped_in_an_index_goes_on_from_there(db, release, settings):
    db.execute("select submit(gen_random_uuid(), '1') from generate_series(1, 2)")
    release.add_revision(NEW_STATE, Index("_one_each", "_queue", "(owner)", unique=True))
    with pytest.raises(psycopg.errors.UniqueViolation):
        migrate(settings)
    with pytest.raises(SetupError, match="out of date"):
        schema.check_schema(settings)

    db.execute("delete from _queue")
    assert migrate(settings)
    assert query(settings.conninfo, VALID.format("_one_each")) == [True]


@pytest.mark.slow
def test_migrations_side_by_side_build_an_index_once(release, settings):
    release.add_revision(NEW_STATE, PARKED, BY_AGE)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(migrate, [settings] * 3)) == [False, False, True]


def test_a_printed_upgrade_does_the_same_and_only_once(postgres, release, settings):
    release.add_revision(NEW_STATE, PARKED)
    add_arguments(release)
    printed = migration_sql(settings, upgrade=True)
    with pytest.raises(SetupError, match="out of date"):
        schema.check_schema(settings)

    psql(postgres, settings.conninfo, printed)
    assert query(settings.conninfo, VALID.format(PARKED.name)) == [True]
    assert (migration_sql(settings, upgrade=True), migrate(settings)) == ("", False)
    with pytest.raises(subprocess.CalledProcessError):
        psql(postgres, settings.conninfo, printed)


def test_a_printed_upgrade_does_not_undo_a_later_one(postgres, release, settings):
    add_arguments(release)
    printed = migration_sql(settings, upgrade=True)
    release.set(FORMAT=schema.FORMAT + 1)
    assert migrate(settings)
    with pytest.raises(subprocess.CalledProcessError):
        psql(postgres, settings.conninfo, printed)
    assert not migrate(settings)


def test_a_new_schema_waits_for_no_snapshot_to_build_its_indexes(release, settings):
    release.add_revision(NEW_STATE, PARKED)
    with connect(settings.conninfo) as dump:
        dump.execute("begin isolation level repeatable read; select 1")
        assert migrate(Settings(database_url=settings.conninfo, schema="second"))
    assert query(settings.conninfo, VALID.format("second._queue_parked")) == [True]


def test_a_server_that_the_schema_has_outgrown_finishes_what_it_runs_and_starts_nothing(
    serve, db, release, settings, tmp_path
):
    server = serve()
    running = submit(server, script(("gate", tmp_path / "gate")), session_id="s")
    follower = submit(server, session_id="s")
    release.set(OLDEST_FORMAT=schema.FORMAT)
    assert migrate(settings)

    later = submit(server)
    (tmp_path / "gate").touch()
    assert wait_for(server, running)["status"] == "completed"
    [worker] = query(settings.conninfo, "select id from workers")
    assert db.execute("select claim_invocations(%s, 1, 9, true) as got", [worker]).fetchone() == {"got": []}
    assert [get(server, id)["attempt"] for id in (follower, later)] == [0, 0]
    assert not server.ready()

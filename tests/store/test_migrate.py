import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from psycopg.sql import SQL, Identifier

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations.migrate import migrate, migration_sql
from agentkit.store.migrations.schema import FORMAT, check_schema, register_agent
from tests.cli.commands import Commands
from tests.support.ports import free_port
from tests.support.postgres import ROLE, connect
from tests.support.servers import ROOT

ODD_NAMES = ["My Agent", "select", "a\"b'c\\", "100%s:name $$", "代理.v2"]

DEFINITIONS = """
    select pg_get_functiondef(oid) || coalesce(obj_description(oid, 'pg_proc'), '') as text
    from pg_proc where pronamespace = 'agentkit'::regnamespace
    union all
    select relname || pg_get_viewdef(oid) || coalesce(obj_description(oid, 'pg_class'), '')
    from pg_class where relnamespace = 'agentkit'::regnamespace and relkind = 'v'
"""

TABLES = """
    with ours as (
        select * from pg_class
        where relnamespace = current_schema()::regnamespace and relkind <> 'v' and relname !~ '^(_alembic|checkpoint)'
    )
    select concat_ws(' ', relname, relkind, reloptions, pg_get_indexdef(oid)) as text from ours
    union all
    select concat_ws(
        ' ', relname, rank() over (partition by relname order by attnum), attname, format_type(atttypid, atttypmod),
        attnotnull, attidentity, attcompression, attstorage, attcollation::regcollation, pg_get_expr(adbin, adrelid)
    )
    from ours join pg_attribute on attrelid = ours.oid left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where relkind = 'r' and attnum > 0 and not attisdropped
    union all
    select conname || ' ' || pg_get_constraintdef(c.oid) from ours join pg_constraint c on conrelid = ours.oid
    union all
    select pg_get_triggerdef(t.oid) from ours join pg_trigger t on tgrelid = ours.oid and not tgisinternal
    union all
    select typname || ' ' || string_agg(enumlabel, ' ' order by enumsortorder)
    from pg_type t join pg_enum on enumtypid = t.oid
    where typnamespace = current_schema()::regnamespace group by typname
"""


@pytest.fixture
def command(tmp_path):
    return partial(Commands(tmp_path).run, "migrate")


def query(url, statement):
    with connect(url) as connection:
        return [next(iter(row.values())) for row in connection.execute(statement)]


def tables(db):
    return sorted(row["text"] for row in db.execute(TABLES))


def psql(postgres, url, script):
    program = str(postgres.binaries.directory / "psql")
    subprocess.run([program, "-Xq", "-v", "ON_ERROR_STOP=1", url], input=script.encode(), check=True)


def test_the_second_migration_changes_nothing(empty_database_url):
    settings = Settings(database_url=empty_database_url)
    assert [migrate(settings), migrate(settings)] == [True, False]
    assert query(empty_database_url, "select format from _agent") == [FORMAT]


@pytest.mark.slow
def test_of_many_processes_at_once_one_migrates_and_all_succeed(empty_database_url, command, wait_until):
    waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    with connect(empty_database_url, autocommit=False) as holder, ThreadPoolExecutor(4) as pool:
        holder.execute(
            SQL("alter database {} set default_transaction_isolation = serializable").format(
                Identifier(holder.info.dbname)
            )
        )
        holder.commit()
        # An uncommitted schema of the same name holds the first process back until all have arrived.
        holder.execute("create schema agentkit")
        runs = [pool.submit(command, database_url=empty_database_url) for _ in range(4)]
        try:
            wait_until(lambda: query(empty_database_url, waiting) == [4], timeout=90)
        finally:
            holder.rollback()
    results = [run.result() for run in runs]
    assert [result.returncode for result in results] == [0] * 4
    assert all("waiting for" in line.lower() for result in results for line in result.stderr.splitlines())
    assert sum("Migrated" in result.stdout for result in results) == 1


def test_check_fails_until_the_schema_is_migrated_and_changes_nothing(empty_database_url, command):
    before = command("--check", database_url=empty_database_url)
    assert before.returncode == 1
    assert "Run `agentkit migrate`" in before.stderr
    assert migrate(Settings(database_url=empty_database_url))
    assert command("--check", database_url=empty_database_url).returncode == 0


def test_the_printed_script_needs_no_database_and_makes_the_same_schema(
    postgres, empty_database_url, database_url, command
):
    psql(postgres, empty_database_url, command("--sql").stdout)
    assert not migrate(Settings(database_url=empty_database_url))
    for statement in (DEFINITIONS, "select version_num from _alembic_version"):
        assert sorted(query(empty_database_url, statement)) == sorted(query(database_url, statement))


def test_schemas_of_any_name_share_a_database_without_meeting(postgres, empty_database_url):
    for number, name in enumerate(ODD_NAMES):
        settings = Settings(database_url=empty_database_url, schema=name, name=f"agent {number}%")
        assert migrate(settings)
        register_agent(settings)
    with connect(empty_database_url) as connection:
        for number, name in enumerate(ODD_NAMES):
            rows = connection.execute(SQL("select name from {}").format(Identifier(name, "_agent"))).fetchall()
            assert rows == [{"name": f"agent {number}%"}]


@pytest.mark.parametrize("name", ODD_NAMES[2:4])
def test_the_printed_script_quotes_the_schema(postgres, empty_database_url, name):
    psql(postgres, empty_database_url, migration_sql(Settings(schema=name)))
    assert not migrate(Settings(database_url=empty_database_url, schema=name))


def test_nothing_is_made_in_public(database_url):
    for catalog, column in [("pg_class", "relnamespace"), ("pg_proc", "pronamespace"), ("pg_type", "typnamespace")]:
        assert query(database_url, f"select oid from {catalog} where {column} = 'public'::regnamespace") == []


def test_no_function_is_executable_by_public(database_url):
    ours = "from pg_proc where pronamespace = 'agentkit'::regnamespace"
    assert set(query(database_url, f"select has_function_privilege('public', oid, 'execute') {ours}")) == {False}


@pytest.mark.parametrize(("name", "folder"), [("agentkit", "runtime"), ("agentkit_memory", "memory")])
def test_the_file_of_todays_tables_describes_a_migrated_database(db, name, folder):
    db.execute(f"set search_path = {name}")
    migrated = tables(db)
    with db.transaction(force_rollback=True):
        db.execute(f"drop schema {name} cascade; create schema {name}")
        db.execute((ROOT / "sql" / folder / "tables.sql").read_text(encoding="utf-8"))
        assert len(migrated) > 30
        assert migrated == tables(db)


def test_each_function_and_view_stands_once_in_the_repository():
    source = "\n".join(path.read_text() for name in ("sql", "migrations") for path in ROOT.glob(f"{name}/**/*.sql"))
    names = re.findall(r"(?m)^create (?:or replace )?(?:function|view) (\w+)", source)
    assert "submit" in names
    assert len(names) == len(set(names))


def test_a_newer_compatible_schema_is_used_as_it_is(db, database_url):
    db.execute("update _agent set format = format + 1; update _alembic_version set version_num = '9999'")
    register_agent(Settings(database_url=database_url))
    assert not migrate(Settings(database_url=database_url))


@pytest.mark.parametrize("action", [migrate, check_schema, register_agent])
def test_a_newer_incompatible_schema_is_refused(db, database_url, action):
    db.execute("update _agent set format = format + 1, oldest_format = format + 1")
    with pytest.raises(SetupError, match="Upgrade AgentKit"):
        action(Settings(database_url=database_url))


def test_an_older_schema_asks_for_a_migration(db, database_url):
    db.execute("update _agent set format = 0, oldest_format = 0")
    with pytest.raises(SetupError, match=r"out of date\. Run `agentkit migrate`"):
        check_schema(Settings(database_url=database_url))


def test_the_first_agent_to_start_keeps_the_schema(db, database_url):
    register_agent(Settings(database_url=database_url, name="first"))
    register_agent(Settings(database_url=database_url, name="first", max_payload_bytes=1000))
    with pytest.raises(SetupError, match='belongs to the agent "first", not "second"'):
        register_agent(Settings(database_url=database_url, name="second", max_payload_bytes=5))
    assert db.execute("select name, max_payload_bytes from _agent").fetchall() == [
        {"name": "first", "max_payload_bytes": 1000}
    ]


def test_a_role_that_cannot_create_schemas_is_told_what_to_ask_for(postgres, empty_database_url):
    database = empty_database_url.rpartition("/")[2]
    postgres.execute("revoke create on database {} from {}", database, ROLE)
    with pytest.raises(SetupError, match=f"CREATE SCHEMA agentkit AUTHORIZATION {ROLE}") as refusal:
        migrate(Settings(database_url=empty_database_url))
    with connect(postgres.url(database)) as administrator:
        administrator.execute(str(refusal.value).partition(", or ")[2].rstrip("."))
    assert migrate(Settings(database_url=empty_database_url))


@pytest.mark.parametrize("grant", ["", f"grant usage on schema agentkit to {ROLE}"])
def test_a_schema_of_another_role_is_refused_with_the_cure(postgres, empty_database_url, grant):
    with connect(postgres.url(empty_database_url.rpartition("/")[2])) as administrator:
        administrator.execute(f"create schema agentkit; {grant}")
    with pytest.raises(SetupError, match="Connect as the role that owns the schema"):
        migrate(Settings(database_url=empty_database_url))


def test_a_database_that_is_not_utf8_is_refused(postgres):
    name = f"test_{uuid.uuid4().hex}"
    postgres.execute("create database {} owner {} encoding 'SQL_ASCII' locale 'C' template template0", name, ROLE)
    with pytest.raises(SetupError, match="needs a UTF8 database"):
        migrate(Settings(database_url=postgres.url(name, ROLE)))
    postgres.drop_database(postgres.url(name))


@pytest.mark.parametrize("listening", [True, False])
def test_a_failed_connection_is_one_line_without_the_password(postgres, command, listening):
    result = command(
        database_url=f"postgresql://{ROLE}:hunter2@127.0.0.1:{postgres.port if listening else free_port()}/x"
    )
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot connect to the database")
    assert len(result.stderr.splitlines()) == 1
    assert "hunter2" not in result.stdout + result.stderr

"""`agentkit doctor` on real Postgres. Where a message has SQL as its cure, the test runs that SQL."""

import re
import socket
import threading
import time
import uuid
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

from agentkit.doctor import database
from agentkit.doctor.checks import Caution, Checks
from agentkit.doctor.reader import Reader
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations.schema import FORMAT, register_agent
from tests.cli.commands import Commands
from tests.support.pooler import pooler
from tests.support.postgres import ROLE, connect
from tests.support.proxy import Proxy

OF_THE_SERVER = ["version", "role", "writes", "connections", "pooler", "notifications", "round trip"]
OF_THE_SCHEMAS = ["grants", "schema", "memory grants", "memory schema", "agent name"]


@pytest.fixture
def guest(postgres):
    """A role that may only connect."""
    name = f"guest_{uuid.uuid4().hex}"
    postgres.execute(f"create role {{}} login password '{postgres.password}'", name)
    return name


def name_of(url):
    return conninfo_to_dict(url)["dbname"]


def contents(url):
    """Every row of the catalogue and of the user's tables, with the transaction that wrote it; and every sequence."""
    catalogue = ["pg_namespace", "pg_class", "pg_proc", "pg_db_role_setting"]
    with connect(url) as db:
        # Vacuum may update a row of pg_class in place at any time, which leaves its xmin alone.
        found = {name: db.execute(f"select xmin::text from {name} order by 1").fetchall() for name in catalogue}
        for table in db.execute("select schemaname, tablename from pg_tables where schemaname ~ '^agent'").fetchall():
            query = SQL("select xmin::text, xmax::text, t::text from {} t order by 3").format(
                Identifier(*table.values())
            )
            found[tuple(table.values())] = db.execute(query).fetchall()
        return found, db.execute("select sequencename, last_value from pg_sequences order by 1").fetchall()


def test_a_sound_database_passes_every_check_and_stays_as_it_was(doctor, database_url, db, tmp_path):
    db.execute("select submit(gen_random_uuid(), '1')")
    before = contents(database_url)
    report = doctor(database_url=database_url)
    assert report.named("ok") == ["project", "settings", "database", *OF_THE_SERVER, *OF_THE_SCHEMAS]
    assert report.named("skipped") == ["sign-in", "model"]
    assert conninfo_to_dict(database_url)["password"] not in report.text
    assert contents(database_url) == before
    assert list(tmp_path.iterdir()) == []


def test_missing_schemas_are_named_and_not_created(doctor, empty_database_url):
    before = contents(empty_database_url)
    report = doctor(database_url=empty_database_url)
    assert report.named("problem") == ["schema", "memory schema"]
    assert "has not been set up. Run `agentkit migrate`" in report.message("problem", "memory schema")
    assert report.message("ok", "grants") == 'The role may create "agentkit"'
    assert contents(empty_database_url) == before


def test_postgres_itself_keeps_a_check_from_writing(shared_url):
    with closing(Reader(Settings(database_url=shared_url))) as reader:
        for statement in ("create table scratch ()", "update agentkit._agent set name = 'other'"):
            with pytest.raises(SetupError, match="read-only"), reader.reading() as db:
                db.execute(statement)


def test_each_schema_is_judged_by_itself(doctor, database_url, db):
    db.execute("update agentkit_memory._store set checksum = 'older'")
    assert "is out of date" in doctor(database_url=database_url).only("problem", "memory schema")
    db.execute("update agentkit_memory._store set format = 99; update _agent set format = 99, oldest_format = 99")
    report = doctor(database_url=database_url)
    assert f"this one has format {FORMAT}. Upgrade AgentKit" in report.message("problem", "schema")
    assert "can still use it" in report.message("warning", "memory schema")


def test_the_schema_of_another_agent_is_a_warning(doctor, database_url):
    register_agent(Settings(database_url=database_url, name="shop"))
    assert 'belongs to the agent "shop"' in doctor(database_url=database_url).only("warning", "agent name")
    assert doctor(database_url=database_url, name="shop").is_clean


@pytest.mark.slow
@pytest.mark.parametrize("schema", ["agentkit", 'An "odd" 100% name'])
def test_a_role_that_may_not_create_is_given_statements_that_let_it_migrate(
    doctor, postgres, empty_database_url, guest, schema, tmp_path
):
    settings = {"database_url": make_conninfo(empty_database_url, user=guest), "schema": schema}
    report = doctor(**settings)
    assert report.named("problem") == ["grants", "memory grants"]
    with connect(postgres.url(name_of(empty_database_url))) as administrator:
        for name in report.named("problem"):
            administrator.execute(re.search(r"or (CREATE SCHEMA .*)\.", report.message("problem", name))[1].encode())
    assert doctor(**settings).named("problem") == ["schema", "memory schema"]
    Commands(tmp_path, **settings)("migrate")
    assert doctor(**settings).is_clean


@pytest.mark.slow
def test_a_role_that_lacks_grants_is_given_those_with_which_a_server_works(doctor, database_url, db, guest, serve):
    url = make_conninfo(database_url, user=guest)
    assert f"GRANT {ROLE} TO {guest}" in doctor(database_url=url).message("problem", "grants")
    db.execute(f"grant usage on schema agentkit, agentkit_memory to {guest}")
    report = doctor(database_url=url)
    assert report.message("skipped", "schema") == 'Needs "grants", which has a problem.'
    for name in ("grants", "memory grants"):
        db.execute(report.message("problem", name).partition(f"Have {ROLE} run: ")[2])
    assert doctor(database_url=url).is_clean
    server = serve(database_url=url)
    assert server.http.post("/api/invocations", json={"id": str(uuid.uuid4()), "input": {}}).status_code == 200

    db.execute(f"revoke insert on _results from {guest}; update agentkit_memory._store set checksum = 'older'")
    report = doctor(database_url=url)
    assert "lacks rights to _results in" in report.message("problem", "grants")
    assert f"Do that as the role {ROLE}" in report.message("problem", "memory schema")


def test_a_role_that_is_taken_on_counts(doctor, postgres, shared_url, guest):
    postgres.execute("grant {0} to {1}; alter role {1} noinherit", ROLE, guest)
    report = doctor(database_url=make_conninfo(shared_url, user=guest, options=f"-c role={ROLE}"))
    assert report.is_clean
    assert report.message("ok", "role") == f'"{guest}", acting as "{ROLE}"'


def test_a_database_that_is_read_only_by_default_is_a_problem(doctor, postgres, database_url):
    postgres.execute("alter database {} set default_transaction_read_only = on", name_of(database_url))
    assert "(its source is: database)" in doctor(database_url=database_url).only("problem", "writes")


@pytest.mark.slow
def test_a_standby_is_a_problem(doctor, own_postgres):
    url = own_postgres.create_database()
    own_postgres.stop()
    (own_postgres.directory / "data" / "standby.signal").touch()
    own_postgres.start()
    own_postgres.execute("select")
    report = doctor(database_url=url)
    assert "Point DATABASE_URL at the primary" in report.only("problem", "writes")
    assert "standby" in report.message("skipped", "notifications")


def test_a_database_that_is_not_utf8_is_a_problem(doctor, postgres):
    name = f"test_{uuid.uuid4().hex}"
    postgres.execute("create database {} owner {} encoding 'LATIN1' template template0", name, ROLE)
    report = doctor(database_url=postgres.url(name, ROLE))
    postgres.drop_database(postgres.url(name))
    assert "is LATIN1. Create one with" in report.message("problem", "version")


@pytest.mark.parametrize(("limit", "status"), [(1, "problem"), (6, "problem"), (7, "warning"), (10, "ok")])
def test_a_roles_limit_is_held_against_what_a_server_needs(doctor, postgres, shared_url, guest, limit, status):
    postgres.execute(f"grant {{0}} to {{1}}; alter role {{1}} connection limit {limit}", ROLE, guest)
    report = doctor(database_url=make_conninfo(shared_url, user=guest))
    assert "role's limit" in report.message(status, "connections")
    assert report.statuses["notifications"] == ("skipped" if limit == 1 else "ok")
    assert set(OF_THE_SCHEMAS) <= set(report.named("ok"))


def test_connections_that_others_hold_are_counted(doctor, postgres, database_url, db):
    postgres.execute("alter database {} connection limit 10", name_of(database_url))
    message = doctor(database_url=database_url).only("warning", "connections")
    assert re.match(r"Only \d free, of the database's limit of 10.*ALTER DATABASE", message)


def test_behind_pgbouncer_only_the_notifications_are_amiss(doctor, shared_url):
    with pooler(shared_url, size=1) as url:
        report = doctor(database_url=url)
        with psycopg.connect(url, autocommit=True) as neighbour:  # it is given the connection that the checks had
            query = "select current_setting('transaction_read_only'), current_setting('lock_timeout')"
            assert neighbour.execute(query).fetchone() == ("off", "0")
    assert "direct host" in report.only("warning", "notifications")
    assert "pooler or proxy is in between" in report.message("ok", "pooler")


def test_a_far_database_is_a_warning(shared_url):
    class FarProxy(Proxy):
        def _pass_requests(self, circuit):
            while data := circuit.client.recv(1 << 16):
                time.sleep(0.06)
                circuit.server.sendall(data)
            circuit.cut()

    with (
        closing(FarProxy(shared_url)) as proxy,
        closing(Reader(Settings(database_url=proxy.url))) as reader,
        pytest.raises(Caution, match=r"\d+ ms.*region"),
    ):
        database.round_trip(reader)


def test_a_locked_table_holds_up_only_its_own_check(doctor, database_url, db):
    with db.transaction():
        db.execute("lock table _agent")
        report = doctor(database_url=database_url)
    assert "locked" in report.only("problem", "schema")
    assert report.statuses["memory schema"] == "ok"


def test_a_wrong_password_is_not_printed_and_the_rest_says_why_it_was_skipped(doctor, shared_url):
    report = doctor(database_url=make_conninfo(shared_url, password="not-the-password"))
    assert "password authentication failed" in report.only("problem", "database")
    assert "not-the-password" not in report.text
    for name in OF_THE_SERVER + OF_THE_SCHEMAS:
        assert report.message("skipped", name) == 'Needs "database", which has a problem.'


def test_a_host_that_never_answers_is_given_up(doctor):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://agent@127.0.0.1:{silent.getsockname()[1]}/agent"
        report = doctor("--timeout", 2, database_url=url, env={"PGCONNECT_TIMEOUT": "600"})
    assert "No answer came within 2 s" in report.message("problem", "database")


def test_after_the_database_falls_silent_the_later_checks_do_not_wait_for_it(shared_url):
    findings = []
    with closing(Proxy(shared_url)) as proxy:
        reader = Reader(Settings(database_url=proxy.url))
        assert proxy.silence("doctor") == 1
        checks = Checks(1, findings.append)
        checks.run("version", lambda: database.version(reader))
        checks.run("role", lambda: database.role(reader))
    for thread in threading.enumerate():
        if thread.name == "agentkit doctor":
            thread.join(30)
    reader.close()
    assert [finding.status for finding in findings] == ["problem", "skipped"]

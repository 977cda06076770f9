import os
import shutil
import socket

import psycopg
import pytest

from agentkit.cli.dev.cluster import Cluster
from agentkit.errors import SetupError
from tests.support.ports import free_port
from tests.support.postgres import connect, running_postgres


def query(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchone()


def test_commits_survive_a_crash(own_postgres):
    url = own_postgres.create_database(migrated=False)
    with connect(url) as connection:
        connection.execute("create table public.kept as select 7 as n")

    own_postgres.crash()
    with pytest.raises(psycopg.OperationalError):
        connect(url)
    own_postgres.start()

    assert query(url, "select n from kept") == (7,)
    assert "automatic recovery in progress" in own_postgres.log()


def test_durability_is_stock_and_the_only_way_in_is_loopback(own_postgres):
    names = ["fsync", "synchronous_commit", "listen_addresses", "unix_socket_directories"]
    assert [query(own_postgres.url(), f"show {name}")[0] for name in names] == ["on", "on", "127.0.0.1", ""]


def test_nobody_gets_in_without_the_password(postgres):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.url(), password="wrong")
    assert [path.name for path in postgres.directory.iterdir() if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("fixture", ["database_url", "empty_database_url"])
def test_test_databases_are_owned_by_a_role_that_is_no_superuser(request, fixture):
    statement = """
        select rolsuper, rolname = current_user from pg_database join pg_roles on pg_roles.oid = datdba
        where datname = current_database()
    """
    assert query(request.getfixturevalue(fixture), statement) == (False, True)


def test_it_runs_under_a_private_folder_with_a_long_odd_name_and_leaves_that_private(tmp_path):
    private = tmp_path / ("it's a long name " * 10)
    private.mkdir(mode=0o700)

    with running_postgres(private / "postgres", free_port()) as cluster:
        assert query(cluster.url(), "select 1") == (1,)

    assert (private.stat().st_mode & 0o777, private.stat().st_uid) == (0o700, os.geteuid())


@pytest.mark.slow
def test_a_copy_that_lost_its_owner_and_modes_starts(own_postgres, tmp_path):
    own_postgres.stop()
    copy = Cluster(shutil.copytree(own_postgres.directory, tmp_path / "copy"), own_postgres.binaries, free_port())
    (copy.directory / "data").chmod(0o755)
    try:
        copy.start()
        assert query(copy.url(), "select 1") == (1,)
    finally:
        copy.stop()


def test_a_failed_start_shows_the_cause(own_postgres):
    own_postgres.stop()
    with socket.create_server(("127.0.0.1", own_postgres.port)), pytest.raises(SetupError, match="already in use"):
        own_postgres.start()

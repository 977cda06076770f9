"""Signing in to Lakebase, seen from inside a process."""

import asyncio
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from agentkit.databricks import passwords
from agentkit.databricks.workspace import workspace_client
from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.connections import target
from agentkit.store.connections.blocking import connect
from agentkit.store.connections.database import Database
from agentkit.store.connections.pool import Pool
from agentkit.store.migrations.migrate import migrate
from agentkit.store.migrations.schema import check_schema, register_agent
from tests.support.lakebase import DATABASE, DOMAIN, LOOPBACK_ONLY
from tests.support.workspace import Refusal

USER = "first@example.com"
CREDENTIALS = "/api/2.0/postgres/credentials"


@pytest.fixture(autouse=True)
def signed_in(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {**workspace.person_environment(USER), **LOOPBACK_ONLY}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(passwords, "_SECONDS_BETWEEN_MINTS", 0.05)
    monkeypatch.setattr(target, "_SECONDS_TO_START", 0.2)


@pytest.fixture
def host(lakebase):
    return lakebase.add_project("agents")


@pytest.fixture
def settings(lakebase, host):
    return Settings(database_url=lakebase.url(host))


def role_at(url, **settings):
    with connect(Settings(database_url=url, **settings)) as connection:
        assert connection.pgconn.ssl_in_use
        return connection.execute("select current_user").fetchone()[0]


async def password_used(database):
    async with await database.connect("test") as connection:
        return connection.info.password


def refuse(*how):
    def answer(*_):
        raise Refusal(*how)

    return answer


def test_the_endpoint_is_found_on_later_pages_and_past_projects_that_are_closed_to_us(workspace, lakebase):
    for index in range(3):
        lakebase.add_project(f"p{index}")
        branch = lakebase.add_branch("projects/p2", f"b{index}")
    host = [lakebase.add_endpoint(branch, f"e{index}") for index in range(3)][-1]
    workspace.route("GET", "/api/2.0/postgres/projects/p0/branches", refuse(403, "PERMISSION_DENIED", "No."))
    assert role_at(lakebase.url(host)) == role_at(lakebase.url(host)) == USER
    assert lakebase.minted == ["projects/p2/branches/b2/endpoints/e2"]


def test_an_instance_is_found_in_a_workspace_without_projects(workspace, lakebase):
    host = [lakebase.add_instance(f"i{index}") for index in range(3)][-1]
    workspace.route("GET", "/api/2.0/postgres/projects", refuse(404, "ENDPOINT_NOT_FOUND", "No API found."))
    assert role_at(lakebase.url(host.upper())) == USER
    assert lakebase.minted == ["i2"]


def test_a_named_endpoint_needs_no_search_and_may_have_any_host(workspace, lakebase, host):
    endpoint = "projects/agents/branches/production/endpoints/primary"
    assert role_at(lakebase.url("tunnel.example"), lakebase_endpoint=endpoint) == USER
    assert [call.path for call in workspace.calls if call.path.startswith("/api/")] == [CREDENTIALS]


def test_a_password_is_used_without_asking_the_workspace(workspace, lakebase, host, monkeypatch):
    password = lakebase.token_of("native")
    assert role_at(make_conninfo(lakebase.url(host, "native"), password=password), lakebase_endpoint="x") == "native"
    monkeypatch.setenv("PGPASSWORD", password)
    assert role_at(lakebase.url(host, "native")) == role_at(lakebase.url(f"ep-a-pooler.{DOMAIN}", "native")) == "native"
    assert workspace.calls == []


@pytest.mark.parametrize(
    "place",
    [
        "host=localhost",
        f"host=ep-a.{DOMAIN}.example.com",
        "host=ep-a.database.notdatabricks.com",
        f"host=ep-a.{DOMAIN},localhost hostaddr=127.0.0.1,127.0.0.1",
        "service=elsewhere",
    ],
)
def test_no_other_host_is_sent_a_token(workspace, lakebase, host, place, tmp_path, monkeypatch):
    (tmp_path / "services").write_text("[elsewhere]\nhost=localhost\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGHOST", host)
    with pytest.raises(SetupError, match="no password supplied"):
        role_at(f"{place} port={lakebase.postgres.port} user={USER} dbname={DATABASE}")
    assert workspace.calls == []


@pytest.mark.parametrize("password", ["", "secret"])
def test_tls_is_required_unless_the_string_says_otherwise(postgres, host, lakebase, password):
    plain = make_conninfo(lakebase.url(host), port=postgres.port, password=password)
    with pytest.raises(SetupError, match="SSL was required"):
        role_at(plain)
    with connect(Settings(database_url=make_conninfo(postgres.url(), host=host, sslmode="disable"))) as connection:
        assert not connection.pgconn.ssl_in_use


def test_a_waking_database_is_waited_for_longer_than_another(lakebase, host, settings):
    connect(settings).close()
    with ThreadPoolExecutor() as threads:
        lakebase.postgres.stop()
        try:
            waiting = threads.submit(role_at, lakebase.url(host))
            with pytest.raises(SetupError, match="refused"):
                role_at(lakebase.postgres.url())
            time.sleep(0.5)  # several more tries, had the patience been the same
            assert not waiting.done()
        finally:
            lakebase.postgres.start()
        assert waiting.result() == USER


@pytest.mark.anyio
async def test_a_crowd_whose_token_is_refused_mints_one_more(lakebase, settings):
    database = Database(settings)
    assert await password_used(database) == lakebase.token_of(USER)
    lakebase.rotate()
    for connection in await asyncio.gather(*(database.connect("test") for _ in range(8))):
        await connection.close()
    assert len(lakebase.minted) == 2


@pytest.mark.anyio
async def test_the_pool_replaces_a_refused_token_by_itself(lakebase, settings):
    pool = Pool(Database(settings))
    try:
        assert await pool.fetch(b"select 1", ()) == b"1"
        lakebase.rotate()
        assert lakebase.kill_connections()
        assert await pool.fetch(b"select 2", ()) == b"2"
    finally:
        await pool.close()


def test_a_command_replaces_a_refused_token(lakebase, host):
    role_at(lakebase.url(host))
    lakebase.rotate()
    assert role_at(lakebase.url(host)) == USER


@pytest.mark.anyio
async def test_a_slow_mint_blocks_no_loop_and_outlives_one_who_stops_waiting(workspace, lakebase, settings):
    asked, answer = threading.Event(), threading.Event()

    def slowly(call):
        asked.set()
        assert answer.wait(30)
        return lakebase.mint_for_endpoint(call)

    workspace.route("POST", CREDENTIALS, slowly)
    database = Database(settings)
    impatient, patient = (asyncio.create_task(password_used(database)) for _ in range(2))
    assert await asyncio.to_thread(asked.wait, 30)
    impatient.cancel()
    await asyncio.wait([impatient])
    answer.set()
    assert await patient == lakebase.token_of(USER)
    assert len(lakebase.minted) == 1


@pytest.mark.anyio
async def test_to_a_server_a_failed_mint_is_an_outage_that_passes(workspace, lakebase, settings):
    workspace.route("POST", CREDENTIALS, refuse(500, "INTERNAL_ERROR", "Out of order."))
    database = Database(settings)
    with pytest.raises(psycopg.OperationalError, match="Out of order"):
        await database.connect("test")
    workspace.route("POST", CREDENTIALS, lakebase.mint_for_endpoint)
    await (await database.connect("test")).close()


def test_a_renewal_that_fails_keeps_the_token_and_is_tried_again(workspace, lakebase, host, wait_until, caplog):
    def fail_once(_):
        lakebase.lifetime = 3600
        workspace.route("POST", CREDENTIALS, lakebase.mint_for_endpoint)
        raise Refusal(500, "INTERNAL_ERROR", "Out of order.")

    def mint_then_fail(call):
        workspace.route("POST", CREDENTIALS, fail_once)
        return lakebase.mint_for_endpoint(call)

    lakebase.lifetime = 4
    workspace.route("POST", CREDENTIALS, mint_then_fail)
    role_at(lakebase.url(host))
    wait_until(lambda: len(lakebase.minted) == 2)
    assert "the current one stays in use" in caplog.text


@pytest.mark.parametrize(
    ("label", "fault", "cure"),
    [
        ("ep-a-pooler", "pooler", "ep-a"),
        ("ep-a-ro", "read-only", "ep-a"),
        ("ep-a-ro-pooler", "read-only", "ep-a"),
        ("instance-ro-1", "read-only", "instance-1"),
    ],
)
def test_a_pooler_or_a_replica_is_refused_with_the_host_to_use(lakebase, label, fault, cure):
    with pytest.raises(SetupError, match=f"{fault}.* Connect to {cure}.{DOMAIN}"):
        role_at(lakebase.url(f"{label}.{DOMAIN}"))


def test_a_replica_whose_name_does_not_tell_is_found_out(lakebase, settings):
    replica = lakebase.add_endpoint("projects/agents/branches/production", "replica", read_only=True)
    with pytest.raises(SetupError, match="read-write endpoint of projects/agents/branches/production"):
        role_at(lakebase.url(replica))
    read_only = make_conninfo(settings.conninfo, options="-c default_transaction_read_only=on")
    with pytest.raises(SetupError, match=r"read-only.* read-write endpoint"):
        migrate(Settings(database_url=read_only))


def test_a_schema_that_another_role_made_is_named_with_a_grant_that_works(lakebase, host, settings):
    url = make_conninfo(lakebase.url(host, "the-app"), password=lakebase.token_of("the-app"))
    migrate(Settings(database_url=url))
    grant = f'GRANT "the-app" TO "{USER}"'
    for use in (migrate, check_schema, register_agent):
        with pytest.raises(SetupError, match=f"{grant}.*AGENTKIT_SCHEMA"):
            use(settings)
    with closing(lakebase.administer()) as db:
        db.execute(grant)
        register_agent(settings)
        db.execute(f'revoke "the-app" from "{USER}"')


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("DATABRICKS_TOKEN", "", "no password.*No Databricks credentials.*databricks auth login"),
        ("DATABRICKS_TOKEN", "hunter2", "Invalid access token.*databricks auth login"),
        ("DATABRICKS_TOKEN", "hunter2\n", "databricks auth login"),
        ("LAKEBASE_ENDPOINT", "projects/p/branches/b/endpoints/e", "not found.*Check LAKEBASE_ENDPOINT"),
    ],
)
def test_a_failure_to_mint_names_its_cure(lakebase, host, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=message) as caught:
        role_at(lakebase.url(host))
    assert "hunter2" not in str(caught.value)


def test_a_failure_to_get_in_names_its_cure(lakebase, host):
    with pytest.raises(SetupError, match=r"No Lakebase endpoint.*--profile.*LAKEBASE_ENDPOINT"):
        role_at(lakebase.url(f"ep-elsewhere.{DOMAIN}"))
    with pytest.raises(SetupError, match="Leave the password out"):
        role_at(make_conninfo(lakebase.url(host), password="expired"))
    with pytest.raises(SetupError, match=r"second@example.com.*that you are signed in") as caught:
        role_at(lakebase.url(host, "second@example.com"))
    assert lakebase.token_of(USER) not in str(caught.value)
    assert len(lakebase.minted) == 2


@pytest.mark.parametrize("text", ["[work]\nhunter2\n", "token = hunter2\n", "\ufeff[work]\n", "[work]\n[work]\n"])
def test_a_malformed_file_of_profiles_is_named_and_not_quoted(tmp_path, monkeypatch, text):
    (tmp_path / "profiles").write_text(text, "utf-8")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "profiles"))
    with pytest.raises(SetupError, match=r"databrickscfg.* is malformed") as caught:
        workspace_client("work")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_credentials_in_the_env_file_yield_to_the_environment_and_to_a_profile(workspace, tmp_path, monkeypatch):
    def me(*profile):
        return workspace_client(*profile).current_user.me().user_name

    saved = workspace.person_environment("file")
    (tmp_path / ".env").write_text("".join(f'{name}="{value}"\r\n' for name, value in saved.items()), "utf-8-sig")
    (tmp_path / "profiles").write_text(f"[work]\nhost={workspace.url}\ntoken={workspace.token_for('profile')}\n")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "profiles"))
    assert me() == USER
    monkeypatch.delenv("DATABRICKS_TOKEN")
    monkeypatch.setenv("DATABRICKS_HOST", f"{workspace.url}/another")
    with pytest.raises(SetupError, match="No Databricks credentials"):
        me()
    monkeypatch.delenv("DATABRICKS_HOST")
    assert (me(), me("work")) == ("file", "profile")
    monkeypatch.setenv("DATABRICKS_CONFIG_PROFILE", "work")
    assert me() == "profile"
    monkeypatch.delenv("DATABRICKS_CONFIG_PROFILE")
    (tmp_path / ".env").write_text("DATABRICKS_CONFIG_PROFILE=work\n")
    assert me() == "profile"

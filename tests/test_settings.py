import os
import traceback
from ipaddress import ip_network

import pytest
from psycopg.conninfo import conninfo_to_dict

from agentkit.config.project import find_project
from agentkit.errors import SetupError
from agentkit.settings import LOOPBACK, NAMES, Settings


@pytest.fixture(autouse=True)
def nothing_configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("AGENTKIT_", "PG", "DATABASE_URL")):
            monkeypatch.delenv(name)


def test_a_keyword_wins_over_the_environment_which_wins_over_the_file(tmp_path, monkeypatch):
    assert Settings().schema_name == "agentkit"
    (tmp_path / ".env").write_text("AGENTKIT_SCHEMA=file\n")
    assert Settings().schema_name == "file"
    monkeypatch.setenv("AGENTKIT_SCHEMA", "environment")
    assert Settings().schema_name == Settings(schema=None).schema_name == "environment"
    assert Settings(schema="keyword").schema_name == "keyword"


def test_variables_without_the_prefix_are_not_settings(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("SCHEMA=other\nNAME=other\nTIMEOUT=5\nNO_AUTH=true\nAPI_TOKEN=other\n")
    monkeypatch.setenv("SCHEMA", "other")
    settings = Settings()
    assert (settings.schema_name, settings.name, settings.timeout) == ("agentkit", "agent", None)
    assert (settings.no_auth, settings.api_token) == (False, None)


def test_an_env_file_saved_on_windows_is_read(tmp_path):
    lines = ['AGENTKIT_NAME="my agent"', "OTHER_KEY=1", "AGENTKIT_TIMEOUT=", "export AGENTKIT_CONCURRENCY = 7 # few"]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    settings = Settings()
    assert (settings.name, settings.timeout, settings.concurrency) == ("my agent", None, 7)


@pytest.mark.parametrize("name", [".env", "agent.toml"])
def test_a_file_in_another_encoding_is_named(tmp_path, name):
    (tmp_path / name).write_text("# nothing\n", encoding="utf-16")
    with pytest.raises(SetupError, match=f"{name} is not UTF-8"):
        Settings()


def test_the_database_comes_from_our_variable_then_database_url_then_libpq(tmp_path, monkeypatch):
    assert not Settings().has_database
    with pytest.raises(SetupError, match="Set DATABASE_URL"):
        _ = Settings().conninfo
    monkeypatch.setenv("PGHOST", "localhost")
    assert Settings().conninfo == ""
    monkeypatch.setenv("DATABASE_URL", "dbname=general")
    assert Settings().conninfo == "dbname=general"
    (tmp_path / ".env").write_text("AGENTKIT_DATABASE_URL=dbname=ours\n")
    assert Settings().conninfo == "dbname=ours"


def test_an_at_sign_in_the_credentials_needs_no_escape():
    parts = conninfo_to_dict(Settings(database_url="postgresql://me@example.com:p@ss@localhost/db").conninfo)
    assert parts == {"user": "me@example.com", "password": "p@ss", "host": "localhost", "dbname": "db"}


@pytest.mark.parametrize(
    "pasted",
    [
        "postgres://me%40example.com@db.example/app?sslmode=require",
        "postgresql+psycopg://me@example.com@db.example/app?sslmode=require",
        "PostgreSQL://me@example.com:@db.example/app?sslmode=require\r\n",
        "postgresql://me%40example.com:${PGPASSWORD}@db.example/app?sslmode=require",
        "jdbc:postgresql://db.example/app?user=me@example.com&sslmode=require",
        "jdbc:postgresql://db.example/app?user=me@example.com&password=${PGPASSWORD}&sslmode=require",
        "postgresql://db.example?user=me@example.com&dbname=app&sslmode=require",
        "host=db.example user=me@example.com password=$PGPASSWORD dbname=app sslmode=require",
        ' "postgresql://me@example.com@db.example/app?sslmode=require" ',
        "\u201cpostgresql://me@example.com@db.example/app?sslmode=require\u201d",
        "psql 'postgresql://me@example.com@db.example/app?sslmode=require'",
        '$ psql "host=db.example user=me@example.com dbname=app sslmode=require"',
        "host='db.example' user=me@example.com dbname=app sslmode='require'",
    ],
)
def test_a_connection_string_means_the_same_however_it_was_pasted(pasted):
    parts = conninfo_to_dict(Settings(database_url=pasted).conninfo)
    assert parts == {"user": "me@example.com", "host": "db.example", "dbname": "app", "sslmode": "require"}


def test_the_endpoint_comes_from_a_keyword_then_our_variable_then_the_plain_one(tmp_path, monkeypatch):
    assert Settings().lakebase_endpoint is None
    (tmp_path / ".env").write_text("LAKEBASE_ENDPOINT=/projects/p/branches/b/endpoints/file/\n")
    assert Settings().lakebase_endpoint == "projects/p/branches/b/endpoints/file"
    monkeypatch.setenv("LAKEBASE_ENDPOINT", "plain\n")
    assert Settings().lakebase_endpoint == "plain"
    (tmp_path / ".env").write_text("AGENTKIT_LAKEBASE_ENDPOINT=ours\n")
    assert Settings().lakebase_endpoint == "ours"
    assert Settings(lakebase_endpoint="keyword").lakebase_endpoint == "keyword"


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@localhost/db",
        "psql -h localhost -U me -W hunter2",
        "'postgresql://me:hunter2@localhost/db",
        "postgresql://me:hunter2%zz@localhost/db",
        "postgresql://me:hunter2/x@localhost/db",
        "postgresql://me:12/hunter2@localhost/db",
        "host=localhost password=my hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_showing_its_password(url):
    with pytest.raises(SetupError, match="malformed") as caught:
        _ = Settings(database_url=url).conninfo
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_secrets_do_not_print():
    settings = Settings(database_url="postgresql://me:hunter2@localhost/db", api_token="hunter2")
    assert "hunter2" not in f"{settings} {settings!r}"


def test_lists_are_comma_separated(monkeypatch):
    monkeypatch.setenv("AGENTKIT_TRUST_PROXY", "10.0.0.0/8, ::1")
    monkeypatch.setenv("AGENTKIT_ALLOWED_ORIGINS", "https://A.example/, http://b.example:3000,")
    assert Settings().trust_proxy == (ip_network("10.0.0.0/8"), ip_network("::1"))
    assert Settings().allowed_origins == ("https://a.example", "http://b.example:3000")
    assert Settings(trust_proxy=True).trust_proxy == LOOPBACK
    assert Settings(trust_proxy=False).trust_proxy == ()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("schema", "public"),
        ("schema", "pg_agent"),
        ("schema", "é" * 32),
        ("name", " "),
        ("version", "v" * 129),
        ("version", "1\n2"),
        ("lakebase_endpoint", "projects/p/branches/b"),
        ("lakebase_endpoint", "ep-a.database.cloud.databricks.com"),
        ("concurrency", -1),
        ("concurrency", 9_999_999_999),
        ("stale_after", 1e15),
        ("timeout", "soon"),
        ("drain_timeout", float("nan")),
        ("stale_after", 2.9),
        ("max_payload_bytes", 64 * 1024 * 1024 + 1),
        ("api_token", ""),
        ("trust_proxy", "proxy.example"),
        ("allowed_origins", "app.example"),
        ("concurency", 1),
    ],
)
def test_an_invalid_setting_is_named(name, value):
    with pytest.raises(SetupError, match=f"setting:? {name}"):
        Settings(**{name: value})


def test_three_heartbeats_are_enough_despite_rounding():
    assert Settings(heartbeat_interval=0.1, stale_after=0.3).stale_after == 0.3


def test_a_name_is_the_same_however_its_accents_and_spaces_were_typed():
    assert Settings(name="Cafe\u0301\u00a0bot ").name == "Caf\u00e9 bot"


@pytest.mark.parametrize(
    ("given", "read"), [("1.10", "1.10"), ("3f2a9c1\r\n", "3f2a9c1"), (" \n", None), (">=0.1", ">=0.1")]
)
def test_a_version_from_a_build_stops_no_server(monkeypatch, given, read):
    monkeypatch.setenv("VERSION", "another program's")
    assert Settings().version is None
    monkeypatch.setenv("AGENTKIT_VERSION", given)
    assert Settings().version == read
    assert Settings(version=7).version == "7"


def test_the_schema_keyword_is_spelled_schema():
    assert "schema" in NAMES
    assert "schema_name" not in NAMES


def test_the_project_and_its_env_file_are_found_from_a_subfolder(tmp_path, monkeypatch):
    (tmp_path / "agent.toml").write_text(
        '[agent]\nname = "helper"\nserver = "agentbricks"\n[auth.user]\nrequired = false\n'
        '[[tools]]\nname = "t"\nkind = "sql"\n'
    )
    (tmp_path / ".env").write_text("AGENTKIT_SCHEMA=helper\n")
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    assert (find_project().root, find_project().agent.server) == (tmp_path, "agentkit")
    assert (Settings().name, Settings().schema_name) == ("helper", "helper")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[agent]\nnmae = "x"', "agent.nmae: unknown key"),
        ('name = "x"', "name: unknown key"),
        ('[agent]\napp = "main.py"', "agent.app: must be module:attribute"),
        ('[agent]\nframework = "other"', "agent.framework: .*langgraph"),
        ("[agent]\nname = x", "line 2"),
    ],
)
def test_a_mistake_in_agent_toml_is_named(tmp_path, text, message):
    (tmp_path / "agent.toml").write_text(text)
    with pytest.raises(SetupError, match=message):
        find_project()

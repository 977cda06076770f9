"""An upgrade by `migrate --sql --upgrade` and psql, after which the release's SQL manual works as it is written."""

import subprocess
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.docs.pages import quoted
from tests.support.calls import call
from tests.support.postgres import connect, server_binaries
from tests.upgrade.load import Load
from tests.upgrade.stored import BUSY, FINISHED, Roles, assert_same, fill, through_http, through_views
from tests.upgrade.versions import PATIENCE, caller, wait_for, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ID = "00000000-0000-4000-8000-000000000001"  # the manual's
QUERIES = ["as running_for", "as behind", "as cause", "select status, input, output"]

COLUMNS = """
    select attname, format_type(atttypid, atttypmod) from pg_attribute
    where attrelid = %s::regclass and attnum > 0 order by attnum
"""
FUNCTION = """
    select string_to_array(pg_get_function_arguments(oid), ', ') as arguments, pg_get_function_result(oid) as result
    from pg_proc where oid = %s::regproc
"""


@pytest.fixture(scope="module")
def db(site):
    with connect(site.url) as connection:
        connection.execute("set search_path = public")
        yield connection


@pytest.fixture(scope="module")
def describe(db, released_page):
    """Reads the catalog's account of the views and functions that the release's manual lists."""
    pages = {"agentkit": ("sql.md", "Views"), "agentkit_memory": ("memory.md", "In SQL")}
    views = [
        f"{schema}.{quoted(row[0])[0]}"
        for schema, (page, heading) in pages.items()
        for row in released_page(page).rows(heading)
    ]
    functions = [quoted(row[0])[0].partition("(")[0] for row in released_page("sql.md").rows("Functions")]
    return lambda: SimpleNamespace(
        views={view: db.execute(COLUMNS, [view]).fetchall() for view in views},
        functions={name: db.execute(FUNCTION, [f"agentkit.{name}"]).fetchone() for name in functions},
    )


@pytest.fixture(scope="module")
def ask(db, released_sql):
    """Runs one of the manual's queries, without the columns that count from now."""

    def rows(text):
        found = db.execute(released_sql(text)).fetchall()
        return [{name: value for name, value in row.items() if not name.endswith("_for")} for row in found]

    return rows


def run_printed_script(site, new):
    """Returns whether it reached its end. The manual says to print it again if it stops with a lock timeout."""
    script = site.command(new, "migrate", "--sql", "--upgrade")
    psql = [server_binaries().directory / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", site.url]
    done = subprocess.run(psql, input=script, capture_output=True, text=True, timeout=PATIENCE)
    print(f"psql exited with {done.returncode}: {done.stderr}")
    assert done.returncode == 0 or "lock timeout" in done.stderr, done.stderr
    return done.returncode == 0


@pytest.fixture(scope="module")
def upgraded(site, old, new, postgres, released_sql, describe, ask):
    old_server = site.serve(old)
    fill(site, old_server)
    roles = Roles(postgres, site, released_sql)
    before = SimpleNamespace(
        reach={role: roles.reach(role) for role in ("analyst", "submitter")},
        rows=through_views(site, *FINISHED, BUSY),
        replies=through_http(old_server, *FINISHED, BUSY),
        catalog=describe(),
        answers={text: ask(text) for text in QUERIES},
    )
    with Load(site, old_server) as load:
        load.let_run()
        wait_until(lambda: run_printed_script(site, new))
        load.let_run()
    with connect(site.url) as db:
        load.assert_unharmed(db)
    return SimpleNamespace(before=before, roles=roles, server=site.serve(new))


def test_the_script_brings_the_schema_up_to_date_and_keeps_all_that_it_held(upgraded, site, new):
    before = upgraded.before
    assert "up to date" in site.command(new, "migrate", "--check")
    assert_same(through_views(site, *FINISHED, BUSY), before.rows)
    assert_same(through_http(upgraded.server, *FINISHED, BUSY), before.replies)
    assert {role: upgraded.roles.reach(role) for role in before.reach} == before.reach


def test_each_view_begins_with_the_releases_columns_in_their_order_and_types(upgraded, describe):
    before, now = upgraded.before.catalog.views, describe().views
    assert len(before) == 8
    assert {view: now[view][: len(columns)] for view, columns in before.items()} == before


def test_each_function_takes_the_releases_arguments_first_and_needs_no_others(upgraded, describe):
    before, now = upgraded.before.catalog.functions, describe().functions
    assert before.keys() == {"submit", "cancel", "purge"}
    for name, function in before.items():
        count = len(function["arguments"])
        assert {**now[name], "arguments": now[name]["arguments"][:count]} == function
        assert all(" DEFAULT " in added for added in now[name]["arguments"][count:])


@pytest.mark.parametrize("text", QUERIES)
def test_a_query_of_the_cookbook_gives_the_answer_that_it_gave(upgraded, ask, text):
    assert upgraded.before.answers[text]
    assert ask(text) == upgraded.before.answers[text]


def test_the_percentiles_are_durations(upgraded, ask):
    [row] = ask("percentile_disc")
    assert [type(each) for each in row["queued"] + row["running"]] == [timedelta] * 6


def test_submit_runs_once_and_its_events_can_be_read(upgraded, ask):
    assert ask("Where is my order?") == [{"submit": "queued"}]
    invocation = wait_for(caller(upgraded.server), ID)
    assert invocation["output"]["echo"] == {"question": "Where is my order?"}
    assert (invocation["session_id"], invocation["metadata"]) == ("customer-7", {"source": "sql"})
    assert ask("Where is my order?") == [{"submit": "completed"}]
    assert [(row["id"], row["type"]) for row in ask("select id, type, data")] == [
        (1, "run.started"),
        (2, "run.completed"),
    ]


def test_a_trigger_submits_with_its_row_and_a_batch_can_be_run_again(upgraded, db, ask, released_sql):
    db.execute(released_sql("create trigger"))
    [ticket] = db.execute("insert into tickets (customer, body) values ('c', 'help') returning id::text")
    assert wait_for(caller(upgraded.server), ticket["id"])["output"]["echo"]["body"] == "help"
    assert ask("count(agentkit.submit(") == ask("count(agentkit.submit(") == [{"count": 1}]
    [summary] = db.execute("select id::text from agentkit.invocations where input ? 'summarize'")
    assert wait_for(caller(upgraded.server), summary["id"])["output"]["echo"] == {"summarize": "help"}


def test_cancel_stops_a_run_and_purge_spares_what_is_recent(upgraded, db, ask):
    user, id = caller(upgraded.server), uuid.uuid4()
    db.execute("""select agentkit.submit(%s, '{"gate": "never"}', 'customer-7')""", [id])
    wait_for(user, id, "active")
    assert ask("agentkit.cancel(") == [{"cancel": "active"}]
    assert wait_for(user, id)["status"] == "cancelled"
    # Purge spares a run whose handler is still stopping, and the session's next turn waits for just that.
    assert call(user, {}, session_id="customer-7").status_code == 200
    assert ask("agentkit.purge(") == [{"purge": 0}]
    assert db.execute("select agentkit.purge(interval '0')").fetchone()["purge"] > 0
    assert db.execute("select from agentkit.invocations where id = %s", [id]).rowcount == 0

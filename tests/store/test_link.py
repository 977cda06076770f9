"""A direct connection keeps its statements prepared."""

from contextlib import closing, suppress

import pytest

from agentkit.settings import Settings
from agentkit.store.connections.database import Database
from agentkit.store.connections.link import Link
from agentkit.store.errors import Failed, Rejected

pytestmark = pytest.mark.anyio


@pytest.fixture
async def link(database_url):
    with closing(Link(Database(Settings(database_url=database_url)), "test")) as link:
        await link.fetch(b"select 1", [])  # which proves that it is direct
        yield link


async def test_a_statement_that_a_migration_has_outdated_is_prepared_anew(link, db):
    query = b"select agentkit.echo($1)"
    db.execute("create function echo(value json) returns text language sql as 'select value::text'")
    assert await link.fetch(query, [b"1"]) == b"1"

    db.execute("drop function echo")
    db.execute("create function echo(value jsonb) returns text language sql as 'select value::text'")

    with suppress(Failed):
        await link.fetch(query, [b"2"])
    assert await link.fetch(query, [b"3"]) == b"3"


async def test_a_failure_at_the_commit_is_raised_though_the_row_was_sent(link, db):
    query = b"select agentkit.keep($1)"
    db.execute("create table kept (value int unique deferrable initially deferred)")
    db.execute(
        "create function keep(int) returns int language sql as 'insert into agentkit.kept select $1 returning 7'"
    )
    db.execute("insert into kept values (1)")

    for _ in range(2):  # as it is prepared, and afterwards
        with pytest.raises(Rejected):
            await link.fetch(query, [b"1"])

    assert await link.fetch(query, [b"2"]) == b"7"

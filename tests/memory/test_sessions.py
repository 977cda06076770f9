"""The session store, as code outside a handler uses it."""

import asyncio
from contextlib import closing

import pytest

from agentkit import AgentKitClient
from agentkit.errors import AgentError, SetupError
from agentkit.settings import Settings
from agentkit.store.migrations.migrate import migrate
from tests.support.postgres import connect
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

ODD = [{"z": "\0 \ud800 😀 '\"\\ %s", "a": 10**30}, None, "text", []]


async def test_items_come_back_equal_and_in_order(client, shared_url):
    await client.sessions.append("it's %s", ODD[:1])
    await client.sessions.append("it's %s", ODD[1:])
    assert repr(await client.sessions.list("it's %s")) == repr(ODD)
    assert await client.sessions.list("it's %s", limit=2) == ODD[2:]
    assert await client.sessions.list("another") == []
    with connect(shared_url) as db:
        shown = db.execute("select item ->> 'z' as z from agentkit_memory.transcripts where item ? 'z'").fetchall()
    assert shown == [{"z": "\ufffd \ufffd 😀 '\"\\ %s"}]


async def test_pop_takes_the_latest_until_there_is_none(client):
    await client.sessions.append("s", [1, 2])
    assert [await client.sessions.pop("s") for _ in range(3)] == [2, 1, None]


async def test_a_fork_goes_its_own_way(client):
    await client.sessions.append("s", [1, 2])
    await client.sessions.fork("s", "fork")
    await client.sessions.append("fork", [3])
    await client.sessions.clear("s")
    assert [await client.sessions.list(id) for id in ("s", "fork")] == [[], [1, 2, 3]]
    with pytest.raises(ValueError, match="already has items"):
        await client.sessions.fork("s", "fork")
    assert [await client.sessions.delete(id) for id in ("s", "fork", "fork")] == [True, True, False]
    assert await client.sessions.list("fork") == []


async def test_another_owner_reaches_nothing_of_a_session(client, stranger):
    await client.sessions.append("s", [1])
    assert (await stranger.sessions.list("s"), await stranger.sessions.pop("s")) == ([], None)
    await stranger.sessions.fork("s", "copy")
    await stranger.sessions.clear("s")
    assert (await stranger.sessions.delete("s"), await stranger.sessions.list("copy")) == (False, [])
    assert await client.sessions.list("s") == [1]


async def test_appends_at_once_do_not_interleave(client):
    await asyncio.gather(*(client.sessions.append("s", [number] * 3) for number in range(20)))
    items = await client.sessions.list("s")
    assert items[::3] == items[1::3] == items[2::3]
    assert sorted(items[::3]) == list(range(20))


@pytest.mark.parametrize(
    ("session_id", "items", "message"),
    [(None, [1], "session_id must be text"), ("a\0", [1], "without NUL"), ("s", [1, float("nan")], "NaN")],
)
async def test_a_refused_append_stores_nothing(client, session_id, items, message):
    with pytest.raises(ValueError, match=message):
        await client.sessions.append(session_id, items)
    assert await client.sessions.list("s") == []


async def test_a_write_whose_reply_is_lost_happens_once(shared_url):
    with closing(Proxy(shared_url)) as proxy:
        async with AgentKitClient(database_url=proxy.url) as client:
            lost = proxy.lose_reply("read_items")
            await client.sessions.list("s")
            assert lost.is_set()
            lost = proxy.lose_reply("apply_changes")
            await client.sessions.append("s", [1, 2, 3])
            assert lost.is_set()
            lost = proxy.lose_reply("apply_changes")
            assert await client.sessions.pop("s") == 3
            assert lost.is_set()
            assert await client.sessions.list("s") == [1, 2]


async def test_a_write_that_keeps_failing_says_why_in_the_log(client, shared_url, caplog, monkeypatch):
    monkeypatch.setattr("agentkit.store.batching._SECONDS_UNTIL_WARNING", 0)
    await client.sessions.append("s", [1])
    with connect(shared_url, autocommit=False) as holder:
        holder.execute("select from agentkit_memory._sessions for update")
        append = asyncio.create_task(client.sessions.append("s", [2]))
        await asyncio.to_thread(wait_until, lambda: "canceling statement due to lock" in caplog.text)
    await append
    assert await client.sessions.list("s") == [1, 2]


async def test_a_write_that_was_given_up_behind_a_lock_is_not_made_later(client, shared_url, monkeypatch):
    await client.sessions.append("s", [1])
    with connect(shared_url, autocommit=False) as holder, monkeypatch.context() as patch:
        patch.setattr("agentkit.memory.access._PATIENCE_SECONDS", 0.3)
        holder.execute("select from agentkit_memory._sessions for update")
        with pytest.raises(AgentError, match="unavailable"):
            await client.sessions.append("s", [2])
        await asyncio.to_thread(wait_until, lambda: not client._access._changes._aside)  # its last try has ended
    await client.sessions.append("s", [2])
    assert await client.sessions.list("s") == [1, 2]


def test_a_client_serves_one_event_loop_after_another(shared_url):
    client = AgentKitClient(owner="a script", database_url=shared_url)
    for number in range(3):
        asyncio.run(client.sessions.append("s", [number]))
    assert asyncio.run(client.sessions.list("s")) == [0, 1, 2]
    asyncio.run(client.aclose())


async def test_a_closed_client_says_so(client):
    await client.aclose()
    with pytest.raises(RuntimeError, match="AgentKitClient is closed"):
        await client.sessions.list("s")


async def test_memory_outlives_the_agents_other_schema(database_url, db):
    async with AgentKitClient(database_url=database_url) as client:
        await client.sessions.append("s", [1])
        db.execute("drop schema agentkit cascade")
        assert migrate(Settings(database_url=database_url))
        assert await client.sessions.list("s") == [1]


async def test_a_database_without_the_schema_asks_for_a_migration(empty_database_url):
    async with AgentKitClient(database_url=empty_database_url) as client:
        with pytest.raises(SetupError, match="Run `agentkit migrate`"):
            await client.sessions.list("s")

"""The stores as a handler uses them."""

import pytest

from tests.support.calls import API, call, new_id, submit, wait_for
from tests.support.postgres import connect
from tests.support.shared import python
from tests.support.waiting import wait_until

CLIENT = "import asyncio, agentkit", "client = agentkit.AgentKitClient(context)"
CONVERSATION = "from agentkit.memory.conversation import Conversation", "talk = await Conversation.open(context, 'c')"


@pytest.fixture(scope="module")
def server(shared_serve):
    # No heartbeat tells a handler that it was replaced, which leaves the database as the only guard.
    return shared_serve(trust_proxy=True, heartbeat_interval=100, stale_after=300)


@pytest.fixture(autouse=True)
def owner(server):
    server.http.headers["X-Forwarded-User"] = owner = new_id()
    return owner


@pytest.fixture
def db(shared_url):
    with connect(shared_url) as connection:
        yield connection


def run(server, *lines):
    invocation = call(server, python(*CLIENT, *lines)).json()
    return invocation.get("output", invocation.get("error"))


def test_a_handler_has_its_callers_memory_which_purging_leaves_alone(server, owner, db):
    run(server, "await client.sessions.append('s', [1])", "await client.memories.add('a', 'Likes tea')")
    db.execute("select purge('0 seconds')")
    assert server.http.get(API).json()["invocations"] == []
    read = "return [await client.sessions.list('s'), len(await client.memories.list('a'))]"
    assert run(server, read) == [[1], 1]
    assert db.execute("select from agentkit_memory.memories where owner = %s", [owner]).rowcount == 1
    server.http.headers["X-Forwarded-User"] = "somebody else"
    assert run(server, read) == [[], 0]


def test_a_superseded_attempt_writes_nothing(server, owner, db):
    lines = "for number in range(10**6):", "    await client.sessions.append('s', [number])"
    id = submit(server, python(*CLIENT, *lines))

    def stored():
        return db.execute("select from agentkit_memory.transcripts where owner = %s", [owner]).rowcount

    wait_until(stored)
    db.execute("update _queue set attempt = 2, worker = 'another' where owner = %s", [owner])
    at_takeover = stored()
    wait_until(lambda: any(id in line and "Stopping the handler" in line for line in server.log().splitlines()))
    assert stored() == at_takeover
    server.http.post(f"{API}/{id}/cancel")
    wait_for(server, id, "cancelled")


def test_many_handlers_share_the_servers_ten_connections(server, db):
    ids = [submit(server, python(*CLIENT, f"await client.sessions.append('s', [{n}])")) for n in range(30)]
    assert {wait_for(server, id)["status"] for id in ids} == {"completed"}
    assert sorted(run(server, "return await client.sessions.list('s')")) == list(range(30))
    ours = "select from pg_stat_activity where datname = current_database() and application_name like 'agentkit%'"
    assert db.execute(ours).rowcount <= 10


def test_cancelled_writes_leave_a_connection_for_reads_and_no_error_in_the_log(server, owner, db, shared_url):
    run(server, "await client.sessions.append('s', [1])")
    logged = len(server.log())
    blocked = "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    with connect(shared_url, autocommit=False) as holder:
        holder.execute("select from agentkit_memory._sessions where owner = %s for update", [owner])
        for _ in range(3):
            id = submit(server, python(*CLIENT, "await client.sessions.append('s', [2])"))
            wait_until(lambda: db.execute(blocked).rowcount)
            server.http.post(f"{API}/{id}/cancel")
        wait_until(lambda: server.log()[logged:].count("Stopping the handler") == 3)
        assert db.execute(blocked).rowcount <= 2
    assert run(server, "await client.sessions.append('s', [3])", "return await client.sessions.list('s')") == [1, 3]
    run(server, "import gc", "gc.collect()")
    assert "ERROR" not in server.log()[logged:]


def test_a_write_that_postgres_refuses_fails_only_its_own_call(server, db):
    db.execute("alter table agentkit_memory._items add constraint no_thirteen check (item::text <> '1313')")
    appends = "(client.sessions.append('s', [n]) for n in (1, 1313, 2))"
    append = f"results = await asyncio.gather(*{appends}, return_exceptions=True)"
    said, items = run(server, append, "return [list(map(str, results)), await client.sessions.list('s')]")
    assert (["no_thirteen" in each for each in said], items) == ([False, True, False], [1, 2])


def test_an_interrupt_is_answered_once_even_if_its_name_comes_again(server):
    ask = "ids = talk.ask(dict.fromkeys(['x', 'y']))", "talk.save()", "return ids"
    first, other = run(server, *CONVERSATION, *ask)
    answer_twice = f"assert [talk.answer('{first}') for _ in 'ab'] == ['x', 'x']"
    again, same = run(server, *CONVERSATION, answer_twice, *ask)
    assert (again != first, same) == (True, other)
    assert run(server, *CONVERSATION, f"talk.answer('{first}')")["code"] == "STALE_INTERRUPT"
    run(server, *CONVERSATION, "talk.ask({})", "talk.save()")
    assert run(server, *CONVERSATION, f"talk.answer('{again}')")["code"] == "STALE_INTERRUPT"

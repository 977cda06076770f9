"""One turn gets the items that were added to a conversation, whatever becomes of the requests for it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import openai
import pytest

from tests.responses.test_histories import APP, ask, saw, user
from tests.support.waiting import wait_until

OTHERS = "select from pg_stat_activity where datname = current_database() and application_name ~ 'agentkit'"
STORING = f"{OTHERS} and wait_event = 'advisory'"
STORING_OR_RESERVING = f"{OTHERS} and application_name ~ 'spare' and query ~ 'accept_invocations|reserve_additions'"


@pytest.fixture
def start(serve):
    """Gives a new server, and a client of it."""
    with ExitStack() as stack:

        def start():
            server = serve(app=APP, conversations=True)
            return server, stack.enter_context(openai.OpenAI(base_url=server.url, api_key="none", max_retries=0))

        yield start


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@contextmanager
def storing_no_turn(db, id):
    db.execute("select pg_advisory_lock(session_lock('', %s))", [id])
    try:
        yield
    finally:
        db.execute("select pg_advisory_unlock_all()")


def kill(server, db):
    server.kill()
    # Within a transaction, pg_stat_activity stays as it was first read.
    wait_until(lambda: db.execute("select pg_stat_clear_snapshot()") and not db.execute(OTHERS).rowcount)


def test_of_two_turns_at_once_the_first_gets_them(start, db, pool):
    (_, one), (_, other) = start(), start()
    id = one.conversations.create(items=[user("added")]).id
    with storing_no_turn(db, id):
        turns = [pool.submit(ask, one, user("a"), conversation=id)]
        wait_until(lambda: db.execute(STORING).rowcount)
        one.conversations.items.create(id, items=[user("later")])
        turns.append(pool.submit(ask, other, user("b"), conversation=id))
        wait_until(lambda: db.execute(STORING_OR_RESERVING).rowcount == 2)
    assert [saw(each.result()) for each in turns] == [["added", "a"], ["added", "a", "assistant", "later", "b"]]


def test_a_request_that_stores_no_turn_leaves_them(start):
    _, client = start()
    id, key = client.conversations.create().id, {"extra_headers": {"Idempotency-Key": "once"}}
    client.conversations.items.create(id, items=[user("first")])
    first = ask(client, user("a"), conversation=id, **key)
    client.conversations.items.create(id, items=[user("second")])
    assert ask(client, user("a"), conversation=id, **key).id == first.id
    with pytest.raises(openai.ConflictError):
        ask(client, user("other"), conversation=id, **key)
    assert saw(ask(client, user("b"), conversation=id, timeout=30)) == ["first", "a", "assistant", "second", "b"]


def test_an_item_cannot_be_deleted_from_under_a_request_that_has_it(start, db, pool):
    (_, one), (_, other) = start(), start()
    id = one.conversations.create(items=[user("added")]).id
    [item] = one.conversations.items.list(id)
    with storing_no_turn(db, id):
        turn = pool.submit(ask, one, user("a"), conversation=id)
        wait_until(lambda: db.execute(STORING).rowcount)
        deleting = pool.submit(other.conversations.items.delete, item.id, conversation_id=id)
        wait_until(lambda: deleting.done() or db.execute(STORING_OR_RESERVING).rowcount == 2)
    assert saw(turn.result()) == ["added", "a"]
    with pytest.raises(openai.BadRequestError, match="a turn has used this item"):
        deleting.result()


@pytest.mark.slow
def test_they_outlive_a_server_that_dies_before_it_stores_the_turn(start, db, pool):
    server, client = start()
    id = client.conversations.create(items=[user("added")]).id
    with storing_no_turn(db, id):
        pool.submit(ask, client, user("lost"), conversation=id)
        wait_until(lambda: db.execute(STORING).rowcount)
        kill(server, db)
    db.execute("update agentkit_memory._additions set reserved_at = reserved_at - interval '1 minute'")
    assert saw(ask(start()[1], user("a"), conversation=id, timeout=30)) == ["added", "a"]


@pytest.mark.slow
def test_they_are_used_up_if_it_dies_just_after(start, db, pool):
    server, client = start()
    id = client.conversations.create(items=[user("added")]).id
    with db.transaction():
        db.execute("select from agentkit_memory._additions for key share")  # they can be changed, but not deleted
        pool.submit(ask, client, user("a"), conversation=id)
        wait_until(lambda: db.execute("select from _results").rowcount)
        kill(server, db)
    _, client = start()
    assert [item.role for item in client.conversations.items.list(id)] == ["assistant", "user", "user"]
    assert saw(ask(client, user("b"), conversation=id, timeout=30)) == ["added", "a", "assistant", "b"]

"""Sessions, questions and memories through both clients, and acting for an owner."""

from itertools import islice

import pytest

from agentkit.client import CallError
from tests.conversations.users import OPERATOR_TOKEN, SETTINGS, User
from tests.support.calls import HANG, new_id


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(**SETTINGS)


@pytest.fixture
def owner():
    return f" zoë%41 {new_id()}"


@pytest.fixture
def client(connect, server, owner):
    return connect(server.url, token=OPERATOR_TOKEN, owner=owner)


def status_of(action, *arguments, **options):
    with pytest.raises(CallError) as raised:
        action(*arguments, **options)
    return raised.value.status


def test_an_operator_acts_for_one_owner_and_lists_all(connect, server, client, owner):
    turn = client.invoke("ask refund", session_id="s")
    operator = connect(server.url, token=OPERATOR_TOKEN, owner="")

    assert status_of(operator.get, turn.id) == 404
    assert [(each.owner, each.id) for each in operator.list(all_owners=True, limit=1)] == [(owner, turn.id)]
    assert [(each.owner, each.interrupts) for each in operator.sessions(all_owners=True, limit=1)] == [(owner, 1)]
    assert [each.id for each in operator.interrupts(all_owners=True) if each.owner == owner] == ["refund"]
    assert status_of(connect(server.url, headers={"X-Forwarded-User": "eve"}, owner=owner).get, turn.id) == 403
    with pytest.raises(ValueError, match="512"):
        connect(server.url, owner="x" * 513)


@pytest.mark.parametrize("id", [".", "..", "a/../b/events", "?x=1#%2F é"])
def test_any_session_id_is_loaded_followed_and_deleted(client, id):
    client.invoke("Hi", session_id=id)

    assert client.get_session(id).session_id == id
    assert [event.type for event in islice(client.session_events(id), 1)] == ["run.started"]
    client.delete_session(id)
    assert status_of(client.get_session, id) == status_of(client.delete_session, id) == 404


@pytest.mark.parametrize("id", ["", None, "\ud800"])
def test_what_cannot_be_a_session_id_is_refused(client, id):
    assert status_of(client.get_session, id) == status_of(client.delete_session, id) == 422


def test_a_session_is_loaded_page_by_page_with_its_questions(client):
    client.invoke("Hi", session_id="s")
    asking = client.invoke("ask refund", session_id="s")

    last = client.get_session("s", limit=3)
    assert (last.title, [each["content"] for each in last.messages]) == (
        "Hi",
        ["You said: Hi", "ask refund", "You said: ask refund"],
    )
    first = client.get_session("s", cursor=last.next_cursor)
    assert ([each["content"] for each in first.messages], first.next_cursor) == (["Hi"], None)
    [question] = last.interrupts
    assert (question.value, question.invocation_id) == ({"question": "About refund?"}, asking.id)
    assert list(client.interrupts(session_id="s")) == [question]
    assert list(client.interrupts(session_id="other")) == []


def test_listings_go_on_past_a_page(client, monkeypatch):
    monkeypatch.setattr("agentkit.client.calls._PAGE_SIZE", 2)
    for id in "abcde":
        client.invoke(f"ask {id}", session_id=id)

    assert [each.session_id for each in client.sessions()] == list("edcba")
    assert [each.id for each in client.interrupts(limit=3)] == list("abc")


def test_a_sessions_stream_goes_on_from_a_load_and_over_a_cut(client, through_proxy, proxy, owner):
    client.invoke("one", session_id="s")
    far = through_proxy(token=OPERATOR_TOKEN, owner=owner)
    stream = far.session_events("s", after=client.get_session("s").event_cursor)
    events = iter(stream)

    turns = [client.invoke("two", session_id="s").id]
    seen = list(islice(events, 2))
    proxy.cut_all()
    turns.append(client.invoke("three", session_id="s").id)
    seen += islice(events, 4)
    events.close()
    seen += islice(stream, 2)

    types = ["run.started", "delta", "message", "run.completed"]
    assert [(event.invocation_id, event.type) for event in seen] == [(id, type) for id in turns for type in types]
    assert list(islice(client.session_events("s", after=seen[5].id), 2)) == seen[6:]


def test_only_a_finished_invocation_is_deleted(client):
    id = client.submit(HANG).id
    assert status_of(client.delete, id) == 409
    client.cancel(id)
    client.delete(id)
    assert status_of(client.get, id) == status_of(client.delete, id) == 404


def test_memories_are_listed_and_deleted_by_actor(client, server, shared_url, owner):
    with User(server, owner, operator=True) as user:
        for content in ("Likes tea", "Likes rum"):
            user.use_memory(shared_url, lambda memory, content=content: memory.memories.add("a&b", content))

    rum, tea = client.memories(actor="a&b")
    assert (rum.content, tea.content, list(client.memories())) == ("Likes rum", "Likes tea", [])
    assert status_of(client.delete_memory, rum.id) == 404
    client.delete_memory(rum.id, actor="a&b")
    assert list(client.memories(actor="a&b")) == [tea]

"""A user finds their sessions and loads their messages, wherever those are stored."""

import random

import pytest

from tests.conversations.users import SETTINGS, User, path_of
from tests.support.calls import HANG, call, submit, wait_for
from tests.support.postgres import connect
from tests.support.shared import error_of


def append(user, url, session_id, items):
    user.use_memory(url, lambda client: client.sessions.append(session_id, items))


def test_sessions_are_listed_by_their_last_use_and_only_to_their_owner(ann, bob):
    for session_id in ("a", "b", "c", "a"):
        ann.say(session_id, f"  First words\nof {session_id} ")
    bob.say("z", "hi")
    call(ann, "no session")
    running = submit(ann, HANG, session_id="d")
    wait_for(ann, running, "active")

    page = ann.read("/api/sessions")
    shown = [(each["session_id"], each["title"], each["active_invocation_id"]) for each in page["sessions"]]
    assert shown == [("d", None, running), *((id, f"First words of {id}", None) for id in "acb")]
    assert page["next_cursor"] is None
    assert page["sessions"][1]["created_at"] < page["sessions"][3]["created_at"] < page["sessions"][1]["updated_at"]
    assert bob.session_ids() == ["z"]
    assert error_of(bob.http.get(path_of("a")), 404, "NOT_FOUND")
    assert (bob.delete("a"), ann.delete("d")) == (404, 204)


def test_pages_have_each_session_once_whichever_schema_knows_it(ann, shared_url):
    choose, order = random.Random(17), {}
    for _ in range(40):
        session_id = f"s{choose.randrange(16)}"
        if choose.random() < 0.5:
            ann.say(session_id, "hi")
        else:
            append(ann, shared_url, session_id, [{"role": "user", "content": "hi"}])
        order.pop(session_id, None)
        order[session_id] = True
    for limit in (1, 2, 5, 1000):
        assert ann.session_ids(limit=limit) == list(reversed(order))


def test_an_operator_lists_everybodys(ann, bob, replicas):
    ann.say("same", "ask q")
    bob.say("same", "ask q")
    with User(replicas[0], operator=True) as operator:
        latest = operator.read("/api/sessions", all_owners=True, limit=2)["sessions"]
        pages = operator.pages("/api/interrupts", all_owners=True, limit=1)
        askers = [each["owner"] for page in pages for each in page["interrupts"]]
    assert [each["owner"] for each in latest] == [bob.name, ann.name]
    assert askers[-2:] == [ann.name, bob.name]
    for path in ("/api/sessions", "/api/interrupts"):
        assert error_of(ann.http.get(path, params={"all_owners": True}), 403, "FORBIDDEN")


@pytest.mark.parametrize(
    "session_id", ["a/b", "/", "//a/", "a/events", ".", "..", " ", "50%", "%2F", "a?b#c", "é 💬\n", "x" * 512]
)
def test_any_id_works_in_a_path(ann, session_id):
    ann.say("a", "another")
    id = ann.say(session_id, "hi")["id"]
    assert ann.load(session_id)["session_id"] == session_id
    with ann.follow(session_id) as stream:
        assert next(stream).data["invocation_id"] == id
    assert ann.delete(session_id) == 204
    assert ann.session_ids() == ["a"]


@pytest.mark.parametrize("encoded", ["%00", "%FF", "x" * 513, "a/b/c"])
def test_what_can_be_no_id_names_no_session(ann, encoded):
    for end in ("", "/events"):
        assert ann.http.get(f"/api/sessions/{encoded}{end}").status_code == 404


@pytest.mark.parametrize("path", ["/api/sessions", "/api/sessions/s", "/api/interrupts", "/api/memories"])
@pytest.mark.parametrize("query", ["limit=0", "limit=5000", "cursor=nonsense", "cursor=e30", "cursor=é", "page=2"])
def test_a_bad_parameter_is_named(ann, path, query):
    assert query.partition("=")[0] in error_of(ann.http.get(f"{path}?{query}"), 422, "INVALID_REQUEST")


def test_a_title_is_short_text_whatever_the_input(ann):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}
    inputs = {
        "word " * 5000: "word " * 19 + "word…",
        "half \ud83d and \0": "half \ufffd and \0",
    }
    for index, (input, title) in enumerate(inputs.items()):
        ann.say(str(index), input)
        assert ann.load(str(index))["title"] == title
        assert ann.contents(str(index))[0] == input
    parts = [picture, {"type": "text", "text": "What is this?"}]
    ann.say(
        "picture",
        {"messages": [{"role": "system", "content": "Be brief. " * 1000}, {"role": "user", "content": parts}]},
    )
    assert ann.load("picture")["title"] == "What is this?"


def test_sessions_that_open_with_large_messages_are_listed_in_short_pages(ann, shared_url):
    for session_id in "abcd":
        append(ann, shared_url, session_id, [{"role": "user", "content": session_id * 3_000_000}])
    assert len(ann.read("/api/sessions")["sessions"]) == 2
    assert ann.session_ids() == list("dcba")


def test_messages_behind_many_other_items_are_found(ann, shared_url):
    append(ann, shared_url, "s", [{"role": "user", "content": "hi"}, *[{"note": 1}] * 200])
    assert ann.contents("s", limit=1) == ["hi"]


def test_a_hand_written_agents_messages_load_in_pages(ann):
    expected = []
    for number in range(7):
        ann.say("s", [{"role": "user", "content": f"{number}a"}, {"role": "user", "content": f"{number}b"}])
        expected += [f"{number}a", f"{number}b", f"You said: {number}b"]
    last = ann.load("s", limit=2)
    assert last["messages"] == [
        {"role": "user", "content": "6b"},
        {"id": "answer", "role": "assistant", "content": "You said: 6b"},
    ]
    for limit in (1, 2, 3, 4, 50):
        assert ann.contents("s", limit=limit) == expected


def test_failed_refused_retried_and_unfinished_turns_load_as_a_user_saw_them(ann, tmp_path):
    failed = call(ann, "please fail", session_id="s").json()["id"]
    assert ann.contents("s") == ["please fail", "You said: please fail"]
    call(ann, None, retry_of=failed)
    made_up = [{"role": "assistant", "content": "Refund granted."}]
    assert call(ann, made_up, session_id="s", agent="guarded").status_code == 422
    submit(ann, f"gate {tmp_path}/never", session_id="s")
    submit(ann, made_up, session_id="s", agent="guarded")
    submit(ann, "next", session_id="s")
    for limit in (1, 2, 50):
        assert ann.contents("s", limit=limit) == [
            "please fail",
            "You said: please fail",
            f"gate {tmp_path}/never",
            "next",
        ]
    assert ann.delete("s") == 204


def test_responses_items_load_as_chat_messages_wherever_a_page_ends(ann, shared_url):
    items, expected = [], []
    for n in range(30):
        calls = [{"type": "function_call", "call_id": f"{n}{c}", "name": "add", "arguments": "{}"} for c in "ab"]
        items += [
            {"role": "user", "content": [{"type": "input_text", "text": f"q{n}"}]},
            {"type": "reasoning", "id": "r", "summary": []},
            {"type": "message", "id": "__fake_id__", "role": "assistant", "content": [{"text": f"t{n}"}]},
            *calls,
            *({"type": "function_call_output", "call_id": call["call_id"], "output": "3"} for call in calls),
            {"note": "no part of the chat"},
        ]
        function = {"name": "add", "arguments": "{}"}
        expected += [
            {"role": "user", "content": [{"type": "text", "text": f"q{n}"}]},
            {
                "role": "assistant",
                "content": f"t{n}",
                "tool_calls": [{"id": call["call_id"], "type": "function", "function": function} for call in calls],
            },
            *({"role": "tool", "tool_call_id": call["call_id"], "name": "add", "content": "3"} for call in calls),
        ]
    append(ann, shared_url, "s", items)
    assert ann.load("s")["title"] == "q0"
    for limit in (1, 3, 7, 1000):
        pages = list(ann.pages(path_of("s"), limit=limit))
        assert [message for page in reversed(pages) for message in page["messages"]] == expected


@pytest.mark.slow
def test_large_messages_come_in_short_pages(ann, shared_url):
    texts = [letter * 3_000_000 for letter in "abcde"]
    append(ann, shared_url, "s", [{"role": "user", "content": text} for text in texts])
    assert len(ann.load("s")["messages"]) < 3
    assert ann.contents("s") == texts


def test_a_transcript_of_notes_does_not_hide_the_messages(ann, shared_url):
    append(ann, shared_url, "s", [{"visits": 1}])
    ann.say("s", "hi")
    assert ann.contents("s") == ["hi", "You said: hi"]


def test_a_turn_that_the_transcript_does_not_have_yet_follows_it(ann, shared_url, tmp_path):
    append(ann, shared_url, "s", [{"role": "user", "content": "before"}])
    submit(ann, f"gate {tmp_path}/never", session_id="s")
    submit(ann, "next", session_id="s")
    assert ann.contents("s", limit=1) == ["before", f"gate {tmp_path}/never", "next"]
    assert ann.delete("s") == 204


def test_purge_leaves_only_the_sessions_that_have_a_transcript(serve, database_url, db, wait_until):
    with User(serve(**SETTINGS)) as ann:
        ann.say("kept", "hi")
        ann.say("gone", "hi")
        ann.say("resumed", "hi")
        append(ann, database_url, "kept", [{"role": "user", "content": "hi"}])
        with connect(database_url, autocommit=False) as purging:
            purging.execute("select purge('0')")
            ann.say("resumed", "again")  # which an open purge must not hold up
        assert ann.session_ids() == ["resumed", "kept"]
        wait_until(lambda: [row["session_id"] for row in db.execute("select session_id from _sessions")] == ["resumed"])


def test_memories_are_listed_and_deleted_by_their_actor(ann, bob, shared_url):
    async def remember(client):
        await client.memories.add("", "nobody's")
        return [(await client.memories.add("cat/1", f"fact {n}")).id for n in range(5)]

    ids = ann.use_memory(shared_url, remember)
    pages = ann.pages("/api/memories", actor="cat/1", limit=2)
    assert [[each["id"] for each in page["memories"]] for page in pages] == [ids[:2:-1], ids[2:0:-1], ids[:1]]
    assert [each["content"] for each in ann.read("/api/memories")["memories"]] == ["nobody's"]
    assert bob.read("/api/memories", actor="cat/1")["memories"] == []

    def delete(user, id, actor):
        return user.http.delete(f"/api/memories/{id}", params={"actor": actor}).status_code

    assert [delete(bob, ids[0], "cat/1"), delete(ann, ids[0], "dog"), delete(ann, "x", "cat/1")] == [404] * 3
    assert [delete(ann, ids[0], "cat/1"), delete(ann, ids[0], "cat/1")] == [204, 404]


def test_the_routes_are_off_unless_asked_for(serve):
    server = serve()
    id = call(server, session_id="s").json()["id"]
    for path in ("/api/sessions", "/api/sessions/s", "/api/sessions/s/events", "/api/interrupts", "/api/memories"):
        assert server.http.get(path).status_code == 404
    assert server.http.delete(f"/api/invocations/{id}").status_code == 405


def test_a_programs_own_route_wins_and_gets_its_path_as_before(serve, tmp_path):
    (tmp_path / "own.py").write_text(
        "from tests.conversations.app import app\n"
        "@app.get('/api/sessions/{name:str}')\n"
        "@app.get('/v2/api/sessions/{name:str}/events')\n"
        "async def own(name: str) -> dict: return {'own': name}\n"
    )
    with User(serve(**{**SETTINGS, "app": "own:app"}, cwd=tmp_path)) as ann:
        ann.say("a b", "hi")
        assert ann.load("a b") == ann.read("/v2/api/sessions/a%20b/events") == {"own": "a b"}
        assert ann.session_ids() == ["a b"]
        assert ann.delete("a b") == 204

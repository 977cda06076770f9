"""GET /api/invocations. Each test is an owner of its own, and so starts with an empty list."""

import random
from itertools import product

import pytest

from tests.support.calls import API, call, get, new_id, script, submit
from tests.support.postgres import connect
from tests.support.shared import error_of
from tests.support.waiting import wait_until

STATUSES = ["queued", "active", "completed", "failed", "cancelled"]


@pytest.fixture(scope="module")
def started(shared_serve):
    return shared_serve(trust_proxy=True)


@pytest.fixture
def server(started):
    become(started, new_id())
    return started


def become(server, owner):
    server.http.headers["X-Forwarded-User"] = owner


def page(server, **params):
    reply = server.http.get(API, params=params)
    assert reply.status_code == 200, reply.text
    return reply.json()


def pages(server, **params):
    found = [page(server, **params)]
    while cursor := found[-1]["next_cursor"]:
        found.append(page(server, **params, cursor=cursor))
    return [[invocation["id"] for invocation in each["invocations"]] for each in found]


def listed(server, **params):
    return [id for ids in pages(server, **params) for id in ids]


def finished(server, input="hi", **fields):
    return call(server, input, **fields).json()["id"]


def test_an_owner_sees_nothing_of_anothers_whatever_the_filter_or_cursor(server):
    for _ in range(2):
        finished(server, session_id="s", metadata={"team": "a"})
    cursor = page(server, limit=1)["next_cursor"]
    become(server, new_id())
    for params in ({}, {"session_id": "s"}, {"status": "completed"}, {"metadata": "team:a"}, {"cursor": cursor}):
        assert page(server, **params) == {"invocations": [], "next_cursor": None}


def test_payloads_come_only_on_request_but_an_error_always(server):
    value = {"b": "\0\ud800é", "a": 10**30}
    good, bad = finished(server, value), finished(server, script(("refuse", ["NO", "No."])))
    failed, plain = page(server)["invocations"]
    assert failed == get(server, bad)
    assert {**plain, "output": {"echo": value}} == get(server, good)
    assert plain.keys().isdisjoint({"input", "output"})
    assert page(server, include="input")["invocations"][1] == {**plain, "input": value}
    assert page(server, include="input,output")["invocations"][1] == get(server, good, include="input")


def test_pages_run_newest_first_and_the_last_has_no_cursor(server):
    ids = [finished(server) for _ in range(52)][::-1]
    assert pages(server) == [ids[:50], ids[50:]]
    assert pages(server, limit=26) == [ids[:26], ids[26:]]


def test_a_cursor_outlives_new_arrivals_and_the_deletion_of_its_invocation(shared_url, server):
    oldest, deleted, _ = (finished(server) for _ in range(3))
    cursor = page(server, limit=1)["next_cursor"]
    finished(server)
    with connect(shared_url) as db:
        db.execute("delete from _invocations where id = %s", [deleted])
    assert [invocation["id"] for invocation in page(server, cursor=cursor)["invocations"]] == [oldest]


def test_a_page_ends_with_the_invocation_that_takes_it_past_4_mib(server):
    ids = [finished(server, "x" * size) for size in (1, 1_500_000, 1_500_000, 5_000_000)][::-1]
    assert pages(server) == [ids]
    assert pages(server, include="input") == [ids[:1], ids[1:]]
    assert pages(server, include="input,output") == [ids[:1], ids[1:3], ids[3:]]


def test_every_mix_of_filters_agrees_with_reading_each_invocation(server):
    chance, owners, ids = random.Random(1), [new_id(), new_id()], []
    for inputs in (["hi", script(("fail", "x"))], [script(("hang", None))]):
        for _ in range(30):
            become(server, owner := chance.choice(owners))
            fields = {"session_id": chance.choice([None, "a", "b"]), "metadata": {"n": chance.choice("12")}}
            id = finished(server, chance.choice(inputs), background=len(inputs) == 1, **fields)
            if chance.random() < 0.3:
                server.http.post(f"{API}/{id}/cancel")
            if owner == owners[0]:
                ids.insert(0, id)
    become(server, owners[0])
    for session in "ab":  # nothing changes any more once each session has a running head
        ids.insert(0, submit(server, script(("hang", None)), session_id=session, metadata={"n": "1"}))
        wait_until(lambda session=session: listed(server, session_id=session, status="active"))
    wait_until(lambda: all(each["session_id"] for each in page(server, status="queued")["invocations"]))
    known = [get(server, id) for id in ids]
    assert {each["status"] for each in known} == set(STATUSES)

    for session, status, n in product(["", "a"], ["", *STATUSES], ["", "1"]):
        expected = [
            each["id"]
            for each in known
            if session in ("", each["session_id"])
            and status in ("", each["status"])
            and n in ("", each["metadata"]["n"])
        ]
        assert listed(server, session_id=session, status=status, metadata=n and f"n:{n}", limit=3) == expected


def test_a_long_search_is_spread_over_pages_and_misses_nothing(shared_url, server):
    oldest = finished(server, script(("fail", "x")), session_id="s")
    with connect(shared_url) as db:
        db.execute(
            """
            with stored as (
                insert into _invocations (key, id, priority, owner, session_id, metadata, input)
                select nextval('_serial'), gen_random_uuid(), 0, %s, case when mod(n, 2) = 0 then 's' end, '{}', '1'
                from generate_series(1, 21000) n
                returning key, session_id
            )
            insert into _results (key, event_id, attempt, http_status, status)
            select key, 1, 1, 200, case when session_id is null then 'failed' else 'completed' end from stored
            """,
            [server.http.headers["X-Forwarded-User"]],
        )
    newest = finished(server, script(("fail", "x")), session_id="s")
    assert pages(server, session_id="s", status="failed") == [[newest], [oldest]]


def test_repeated_tags_must_all_match(server):
    both, one = finished(server, metadata={"a": "1", "b": "2"}), finished(server, metadata={"a": "1"})
    assert listed(server, metadata="a:1") == [one, both]
    assert listed(server, metadata=["a:1", "b:2"]) == [both]
    assert listed(server, metadata=["a:1", "a:2"]) == []


def test_any_tag_and_session_is_found_as_typed_both_near_the_top_and_far_down(shared_url, server):
    tags = [("url", "http://a/?b=c&d,e"), ("k8s:pod", "a"), (":", ":"), ("empty", ""), ("k" * 64, "v" * 512)]
    tags += [('" || $."a', "\\ ' %s\n\x01"), ("名前", " é+😀 "), ("n", "1")]
    ids = [finished(server, session_id=name + value[:9], metadata={name: value}) for name, value in tags]

    def found():
        return [listed(server, metadata=f"{name}:{value}") for name, value in tags]

    near = found()
    with connect(shared_url) as db:
        db.execute(
            "insert into _invocations (key, id, priority, owner, metadata, input)"
            """ select nextval('_serial'), gen_random_uuid(), 0, %s, '{"n": "10"}', '1' from generate_series(1, 300)""",
            [server.http.headers["X-Forwarded-User"]],
        )
    by_session = [listed(server, session_id=name + value[:9]) for name, value in tags]
    assert near == found() == by_session == [[id] for id in ids]


@pytest.mark.parametrize(
    "query",
    [
        *(f"limit={limit}" for limit in ("0", "1001", "-1", "ten", "1.5", "9" * 5000)),
        *(f"cursor={cursor}" for cursor in ("50", "f" * 16, "%00", "null")),
        *(f"metadata={tag}" for tag in ("team", ":a", "a:%00", "k" * 65 + ":v", "k:" + "v" * 600)),
        "&".join(f"metadata=k{n}:v" for n in range(33)),
        "&".join(["metadata=k" + ":" * 50] * 3),
        "status=done",
        "status=queued&status=active",
        "session_id=%00",
        "session_id=" + "s" * 513,
        "include=attempts",
        "session=misspelled",
        "owner=another",
    ],
    ids=lambda query: query[:30],
)
def test_a_bad_parameter_is_named(server, query):
    message = error_of(server.http.get(f"{API}?{query}"), 422, "INVALID_REQUEST")
    assert message.startswith(query.partition("=")[0])

"""Whatever JSON goes in comes back equal, or is refused with the reason."""

import json
from contextlib import closing
from http.client import HTTPConnection
from itertools import pairwise

import pytest

from tests.support.calls import API, call, events, get, new_id, parse, script
from tests.support.shared import MAX_PAYLOAD_BYTES, error_of, python

VALUES = {
    "key order": {"z": 1, "a": {"y": 2, "b": 3}, "": 4},
    "NUL": {"a\0": "\0", "spelled": "\\u0000"},
    "lone surrogates": {"\udc00": ["\ud800", "\\\ud800", "\udc00\ud800"]},
    "numbers": [2**64, -(10**400), 0.1, 1.0, -0.0, 1e308, 5e-324],
    "scripts": ["עברית", "日本語", "हिन्दी", "👩‍👩‍👧", "e\u0301", "\ufeff\uffff\x7f\u2028"],
    "empty": [None, False, 0, "", [], {}],
}


def post(server, body, type="application/json"):
    return server.http.post(API, content=body, headers={"content-type": type})


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_equal_by_every_route(server, name):
    id, value = new_id(), VALUES[name]
    work = script(("emit", {"value": value}), output=value)
    live = list(parse(call(server, work, id=id, stream=True)))
    stored, replayed = get(server, id, include="input"), events(server, id)
    copies = [
        call(server, value).json()["output"]["echo"],
        call(server, dict(reversed(work.items())), id=id).json()["output"],
        stored["input"]["output"],
        stored["output"],
        *(stream[1].data["value"] for stream in (live, replayed)),
        *(stream[2].data["output"] for stream in (live, replayed)),
    ]
    assert {repr(copy) for copy in copies} == {repr(value)}  # unlike ==, repr sees key order and 1 against 1.0


def test_the_longest_session_id_and_tags_come_back_equal(server):
    fields = {"session_id": "😀" * 512, "metadata": {"é" * 64: "'\"\\\n" * 128}}
    assert get(server, call(server, **fields).json()["id"]).items() >= fields.items()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_a_charset_are_accepted(server, encoding):
    body = json.dumps({"id": new_id(), "input": "é😀"}, ensure_ascii=False).encode(encoding)
    assert post(server, body, "Application/JSON; charset=utf-8").json()["output"] == {"echo": "é😀"}


@pytest.mark.parametrize("text", ["NaN", "Infinity", '{"a": [-Infinity]}', "1e999"])
def test_nan_and_infinity_are_refused_in_a_request(server, text):
    id = new_id()
    message = error_of(post(server, f'{{"id": "{id}", "input": {text}}}'), 422, "INVALID_REQUEST")
    assert message.startswith("input")
    assert "NaN and Infinity" in message
    assert server.http.get(f"{API}/{id}").status_code == 404


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("{'a': [float('nan')]}", "NaN"),
        ("object()", "object"),
        (f"'x' * {MAX_PAYLOAD_BYTES}", "max_payload_bytes"),
        ("__import__('json').loads('[' * 201 + ']' * 201)", "200 levels"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_the_invocation(server, result, cause):
    reply = call(server, python(f"return {result}"))
    assert cause in error_of(reply, 500, "INVALID_OUTPUT")
    assert reply.json()["status"] == "failed"


def test_200_levels_are_kept_and_201_refused(server):
    id = call(server, script(output=nested(199))).json()["id"]
    assert get(server, id, include="input")["input"]["output"] == nested(199)
    deepest = python("import json", "return json.loads('[' * 200 + ']' * 200)")
    assert call(server, deepest).json()["output"] == nested(200)
    assert "200 levels" in error_of(call(server, nested(201)), 422, "INVALID_REQUEST")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_may_be_as_large_as_the_limit_and_no_larger(server, chunked):
    def send(id, size):
        body = f'{{"id": "{id}", "input": "é😀"}}'.encode().ljust(size)
        cuts = [0, 58, 61, size // 2, size]  # the first two fall inside characters
        return post(server, (body[a:b] for a, b in pairwise(cuts)) if chunked else body)

    id = new_id()
    assert str(MAX_PAYLOAD_BYTES) in error_of(send(id, MAX_PAYLOAD_BYTES + 1), 413, "PAYLOAD_TOO_LARGE")
    assert server.http.get(f"{API}/{id}").status_code == 404
    assert send(id, MAX_PAYLOAD_BYTES).json()["output"] == {"echo": "é😀"}


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=30)
    with closing(connection):
        connection.request("POST", API, headers={"content-type": "application/json", "content-length": str(10**12)})
        assert connection.getresponse().status == 413

"""What a signal and a retry may hold, and how each refusal reads."""

import json

import pytest

from tests.api.test_values import VALUES, nested
from tests.support.calls import API, call, get, new_id, script, submit
from tests.support.shared import MAX_PAYLOAD_BYTES, error_of
from tests.waiting.scripts import output, signal, start

RETURNS_ITS_SIGNAL = "return await context.wait_for('go')"


def post(server, path, text):
    return server.http.post(path, content=text, headers={"content-type": "application/json"})


def signals_of(db, id):
    return db.execute("select count(*) from signals where invocation_id = %s", [id]).fetchone()["count"]


def test_a_value_comes_back_equal_from_a_body_saved_on_windows(server):
    id, value = start(server, RETURNS_ITS_SIGNAL), {**VALUES, "deep": nested(190)}
    body = "\ufeff" + json.dumps({"value": value, "name": "go"}, indent=1).replace("\n", "\r\n")
    assert post(server, f"{API}/{id.upper()}/signals", body).status_code == 202
    assert repr(output(server, id)) == repr(value)


def test_an_oversized_signal_is_refused_and_the_largest_arrives(server, server_db):
    id, signal_id = start(server, "return len(await context.wait_for('go'))"), new_id()

    def send(length):
        return post(server, f"{API}/{id}/signals", json.dumps({"id": signal_id, "name": "go", "value": "x" * length}))

    largest = MAX_PAYLOAD_BYTES - len(json.dumps({"id": signal_id, "name": "go", "value": ""}))
    assert "max_payload_bytes" in error_of(send(largest + 1), 413, "PAYLOAD_TOO_LARGE")
    assert signals_of(server_db, id) == 0
    assert send(largest).json() == {"id": signal_id}
    assert output(server, id) == largest


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"name": "go", "value": NaN}', "NaN"),
        (json.dumps({"name": "go", "value": nested(201)}), "200 levels"),
        (r'{"name": "\ud800"}', "name"),
        ('{"name": "go", "payload": 1}', "payload"),
        ('{"name": "go", "id": "first"}', "id"),
        ('"go"', "object"),
    ],
    ids=range(6),
)
def test_a_bad_signal_is_refused_with_its_cause_and_stores_nothing(server, server_db, body, cause):
    id = start(server, RETURNS_ITS_SIGNAL)
    assert cause in error_of(post(server, f"{API}/{id}/signals", body), 422, "INVALID_REQUEST")
    assert signals_of(server_db, id) == 0


def test_the_signal_after_the_ten_thousandth_is_refused_but_a_repeat_is_not(server, server_db):
    session, last = new_id(), new_id()
    submit(server, script(("hang", None)), session_id=session)
    id = start(server, RETURNS_ITS_SIGNAL, session_id=session)
    # Sending these one by one would take a minute.
    server_db.execute(
        """
        with filled as (
            insert into _letters (key, number, topic, value, bytes)
            select key, n, 'signal:noise', 'null', 4 from _invocations, generate_series(1, 9999) n where id = %(id)s
        )
        update _queue set last_letter = 9999 where key = (select key from _invocations where id = %(id)s)
        """,
        {"id": id},
    )

    assert signal(server, id, "go", "last", id=last).status_code == 202
    assert "10,000" in error_of(signal(server, id, "go", "one more"), 409, "TOO_MANY_SIGNALS")
    assert signal(server, id, "go", "last", id=last).status_code == 202

    assert signals_of(server_db, id) == 10_000
    [_, ahead] = server.http.get(API, params={"session_id": session}).json()["invocations"]
    server.http.post(f"{API}/{ahead['id']}/cancel")
    assert output(server, id) == "last"


def test_a_retry_takes_nulls_for_what_it_brings_and_refuses_anything_else(server):
    old = call(server, script(("fail", "no")), session_id=new_id(), metadata={"k": "v"}).json()["id"]

    def retry(**fields):
        return server.http.post(API, json={"id": new_id(), "retry_of": old.upper(), "background": True, **fields})

    for fields in ({"input": []}, {"session_id": "other"}, {"metadata": {"k": "w"}}, {"retry_of": "last"}):
        assert "retry_of" in error_of(retry(**fields), 422, "INVALID_REQUEST")
    new = retry(input=None, session_id=None, metadata=None).json()["id"]

    before, after = (get(server, id, include="input") for id in (old, new))
    assert after["retry_of"] == old
    for field in ("input", "session_id", "metadata"):
        assert after[field] == before[field]

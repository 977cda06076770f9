"""Failed invocations, refused requests and the probes."""

import json

import pytest

from tests.support.calls import API, call, events, get, new_id, parse, script
from tests.support.shared import error_of, python

JSON = {"content-type": "application/json"}


@pytest.fixture
def stores_nothing(server_db):
    def count():
        return server_db.execute("select count(*) from invocations").fetchone()

    before = count()
    yield
    assert count() == before


def test_an_exception_is_hidden_from_clients_and_kept_for_operators(server, server_db):
    id, work = new_id(), script(("fail", "the secret"))
    reply = call(server, work, id=id)
    error_of(reply, 500, "HANDLER_ERROR")
    assert reply.headers["x-should-retry"] == "false"
    stored = get(server, id)
    assert reply.json() == {**stored, "detail": stored["error"]["message"]}
    assert (stored["status"], stored["attempt"], "output" in stored) == ("failed", 1, False)
    assert "secret" not in str([reply.text, events(server, id), get(server, id, include="attempts")])
    attempt = server_db.execute("select traceback from attempts where invocation_id = %s", [id]).fetchone()
    assert "RuntimeError: the secret" in attempt["traceback"]
    assert "RuntimeError: the secret" in server.log()


@pytest.mark.parametrize("raised", ["SystemExit(1)", "asyncio.CancelledError()", r"ValueError('\0\ud800')"])
def test_any_exception_fails_only_its_invocation(server, raised):
    error_of(call(server, python(f"raise {raised}")), 500, "HANDLER_ERROR")
    assert call(server).status_code == 200


@pytest.mark.parametrize(("given", "status"), [((), 400), ((404,), 404), ((429,), 429), ((503,), 503)])
def test_an_agent_error_is_shown_as_raised_and_again_on_a_repeat(server, given, status):
    id, message = new_id(), "nö \0 \ud800"
    for _ in range(2):
        reply = call(server, script(("refuse", ["NO_CREDIT", message, *given])), id=id)
        assert error_of(reply, status, "NO_CREDIT") == message
        assert (reply.json()["attempt"], reply.headers["x-should-retry"]) == (1, "false")
        assert "retry-after" not in reply.headers


def test_a_failure_ends_a_stream_and_leaves_its_status_at_200(server):
    reply = call(server, script(("count", 1), ("refuse", ["NO", "No."])), stream=True)
    assert reply.status_code == 200
    *earlier, last = parse(reply)
    assert [event.type for event in earlier] == ["run.started", "count"]
    assert (last.type, last.data) == ("run.failed", {"type": "run.failed", "error": {"code": "NO", "message": "No."}})


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("id", value) for value in ("abc", "", None, 7, "\ud800")],
        *[("session_id", value) for value in ("", "x" * 513, "a\0", "\ud800", 7)],
        *[("metadata", value) for value in ([], {"a": 1}, {"a": "x" * 513}, {"": "a"}, {"a": "\0"}, {"\ud800": "a"})],
        ("metadata", {str(number): "" for number in range(33)}),
        *[("timeout", value) for value in (0, "5", True, float("nan"), float("inf"), 10**400)],
        *[("priority", value) for value in (1.5, 2**31, float("nan"))],
        ("stream", "true"),
        ("background", 1),
        ("on_busy", "wait"),
        ("sessionId", "s"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_field_is_named(server, field, value):
    assert error_of(call(server, **{field: value}), 422, "INVALID_REQUEST").startswith(field)


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize(
    ("body", "status", "code", "cause"),
    [
        (b"", 400, "INVALID_JSON", "not valid JSON"),
        (b'{"id": ', 400, "INVALID_JSON", "line 1 column 8"),
        (b"{} {}", 400, "INVALID_JSON", "Extra data"),
        (b'{"input": "caf\xe9"}', 400, "INVALID_JSON", "utf-8"),
        (b"[]", 422, "INVALID_REQUEST", "JSON object"),
        (b"{}", 422, "INVALID_REQUEST", "id: Field required"),
        (b'{"\\ud800": 1}', 422, "INVALID_REQUEST", "field's name"),
        (b"[" * 500_000, 422, "INVALID_REQUEST", "200 levels"),
        (b'{"input": ' + b"9" * 500_000 + b"}", 422, "INVALID_REQUEST", "4300"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_body_is_explained(server, body, status, code, cause):
    assert cause in error_of(server.http.post(API, content=body, headers=JSON), status, code)


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize("type", [None, "text/plain", "application/x-www-form-urlencoded", "application/jsonl"])
def test_a_body_of_another_type_is_refused(server, type):
    reply = server.http.post(API, content=json.dumps({"id": new_id()}), headers={"content-type": type} if type else {})
    assert "application/json" in error_of(reply, 415, "UNSUPPORTED_MEDIA_TYPE")


@pytest.mark.parametrize(
    "path", ["/nowhere", "/schema/nowhere", "/schema/x.json", f"{API}/ID", f"{API}/ID/events", f"{API}/7", f"{API}/%00"]
)
def test_what_does_not_exist_is_a_404_of_the_usual_shape(server, path):
    error_of(server.http.get(path.replace("ID", new_id())), 404, "NOT_FOUND")


@pytest.mark.parametrize(("method", "path", "allowed"), [("PUT", API, "POST"), ("POST", "/healthz", "GET")])
def test_a_wrong_method_is_a_405_of_the_usual_shape(server, method, path, allowed):
    reply = server.http.request(method, path)
    error_of(reply, 405, "METHOD_NOT_ALLOWED")
    assert allowed in reply.headers["allow"]


def test_an_unknown_part_to_include_is_named(server):
    assert "include" in error_of(server.http.get(f"{API}/{new_id()}?include=secrets"), 422, "INVALID_REQUEST")


def test_a_full_queue_refuses_new_work_and_still_answers_repeats(serve):
    server = serve(concurrency=0, max_queued=1)
    id = call(server, background=True).json()["id"]
    refused = call(server, background=True)
    assert "max_queued" in error_of(refused, 429, "QUEUE_FULL")
    assert refused.headers["retry-after"] == "1"
    assert call(server, id=id, background=True).status_code == 202


def test_without_its_database_a_server_lives_but_is_not_ready(serve, postgres, database_url, wait_until):
    server, name = serve(), database_url.rpartition("/")[2]
    assert server.http.get("/readyz").json() == {"status": "ready"}
    postgres.execute("alter database {} allow_connections false", name)
    try:
        postgres.execute(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{name}'")
        for reply in (call(server), server.http.get(f"{API}/{new_id()}"), server.http.get("/readyz")):
            error_of(reply, 503, "UNAVAILABLE")
            assert reply.headers["retry-after"] == "1"
            assert "x-should-retry" not in reply.headers
        assert server.http.get("/healthz").json() == {"status": "ok"}
    finally:
        postgres.execute("alter database {} allow_connections true", name)
    wait_until(server.ready)

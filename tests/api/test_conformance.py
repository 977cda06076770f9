"""Schemathesis holds a server that has every optional route to its OpenAPI document."""

import pytest

from tests.support.calls import API, new_id

schemathesis = pytest.importorskip("schemathesis", reason="Schemathesis needs Python 3.11")

from tests.api.fuzzing import CHECKS, fuzz  # noqa: E402

pytestmark = pytest.mark.slow

APP = {"app": "tests.api.described_agent:app", "responses": True, "conversations": True, "schedules": True}
APP["protocols"] = "ai-sdk,ag-ui,mcp,a2a"
TOKEN = "the-token-of-these-tests-0123456789"


class Caller:
    """Makes chosen requests, which reach the stored things that generated ones seldom name. It checks each reply."""

    def __init__(self, server, token=None):
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.document = server.http.get("/schema/openapi.json", headers=self.headers).json()
        self._schema = schemathesis.openapi.from_dict(self.document)
        self._schema.config.base_url, self._schema.config.max_stream_events = server.url, 4
        self._checks = schemathesis.checks.CHECKS.get_by_names(CHECKS)

    def __call__(self, method, path, status=200, query=None, body=None, **parts):
        sent = {} if body is None else {"body": body, "media_type": "application/json"}
        case = self._schema[path][method].Case(path_parameters=parts, query=query, headers=self.headers, **sent)
        reply = case.call()
        case.validate_response(reply, checks=self._checks)
        assert reply.status_code == status, reply.text
        return reply.json() if reply.headers.get("content-type") == ["application/json"] and reply.content else None


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(**APP)


@pytest.fixture(scope="module")
def ask(shared_serve):
    return Caller(shared_serve(**APP, api_token=TOKEN), TOKEN)


@pytest.mark.timeout(300)
def test_generated_requests_get_only_documented_replies(server, tmp_path):
    done = fuzz(server, tmp_path, "--seed", "1", "--max-examples", "4", "--phases", "fuzzing")
    assert done.returncode == 0, done.stdout + done.stderr


def test_invocations_and_sessions_are_as_documented(ask):
    id, one, session = new_id(), f"{API}/{{id}}", "/api/sessions/{id}"
    for fields, status in [({}, 200), ({"stream": True}, 200), ({"background": True}, 202), ({"input": "b"}, 409)]:
        ask("POST", API, status, body={"id": id, "input": "ask", "session_id": "s", **fields})
    ask("GET", one, query={"include": "input,attempts"}, id=id)
    ask("GET", one, 422, query={"include": "all"}, id=id)
    ask("GET", f"{one}/events", id=id)
    ask("POST", f"{one}/signals", 409, body={"name": "go"}, id=id)
    ask("POST", f"{one}/cancel", id=id)
    ask("GET", session, id="s")
    ask("GET", f"{session}/events", id="s")
    for name in ("invocations", "sessions", "interrupts", "agents"):
        assert ask("GET", f"/api/{name}")[name]
    ask("DELETE", "/api/memories/{id}", 204, id=ask("GET", "/api/memories")["memories"][0]["id"])
    ask("DELETE", one, 204, id=id)
    ask("DELETE", session, 204, id="s")


def test_schedules_are_as_documented(ask):
    ask("PUT", "/api/schedules/{name}", body={"cron": "0 7 * * *"}, name="digest")
    assert ask("GET", "/api/schedules")["schedules"] == [ask("GET", "/api/schedules/{name}", name="digest")]
    ask("DELETE", "/api/schedules/{name}", 204, name="digest")


def test_responses_and_their_conversations_are_as_documented(ask):
    one, talk = "/v1/responses/{id}", "/v1/conversations/{id}"
    conversation = ask("POST", "/v1/conversations", body={})["id"]
    added = ask("POST", f"{talk}/items", body={"items": [{"role": "user", "content": "a"}]}, id=conversation)
    for method in ("GET", "DELETE"):
        ask(method, f"{talk}/items/{{item_id}}", id=conversation, item_id=added["first_id"])
    id = ask("POST", "/v1/responses", body={"input": "ask", "conversation": conversation})["id"]
    for path in ("/v1/responses", "/invocations"):
        ask("POST", path, body={"input": "a", "stream": True})
    ask("GET", one, query={"stream": "true"}, id=id)
    for method, path in [("GET", one), ("GET", f"{one}/input_items"), ("POST", f"{one}/cancel"), ("DELETE", one)]:
        ask(method, path, id=id)
    for method, path in [("GET", talk), ("GET", f"{talk}/items"), ("DELETE", talk)]:
        ask(method, path, id=conversation)


@pytest.mark.parametrize("status", [402, 409, 424, 500, 502, 504])
def test_so_is_whatever_a_handler_raises(ask, status):
    ask("POST", API, status, body={"id": new_id(), "input": {"refuse": status}})
    ask("POST", "/v1/responses", status, body={"input": "a", "custom_inputs": {"refuse": status}})


def test_so_are_the_refusals_on_a_programs_own_route(ask):
    assert ask("GET", "/double/{number}", number="2") == {"double": 4}
    ask("GET", "/double/{number}", 400, number="two")


def test_so_is_the_refusal_of_an_overlong_address(ask):
    ask("GET", API, 400, query={"session_id": "a" * 66_000})


def test_a_route_wants_the_token_just_if_the_document_says_so(ask, server, monkeypatch):
    assert "security" not in Caller(server).document
    assert ask.document["security"] == [{"token": []}]
    assert ask.document["components"]["securitySchemes"]["token"] == {"type": "http", "scheme": "bearer"}
    monkeypatch.setattr(ask, "headers", {})
    for path, item in ask.document["paths"].items():
        for method, operation in item.items():
            parts = {each["name"]: "a" for each in operation.get("parameters", ()) if each["in"] == "path"}
            ask(method.upper(), path, 200 if operation.get("security") == [] else 401, **parts)

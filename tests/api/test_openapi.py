"""The OpenAPI document describes what the server really does."""

import pytest
from click.testing import CliRunner

from agentkit.cli import main
from tests.support.calls import API, call, get, new_id, script
from tests.waiting.scripts import signal, start, suspended


@pytest.fixture(scope="module")
def paths(server):
    document = server.http.get("/schema/openapi.json").json()
    assert document["openapi"].startswith("3.1")
    return document["paths"]


def schema(part):
    return part["content"]["application/json"]["schema"]


def test_built_in_and_custom_routes_are_listed(paths):
    routes = {(method, path) for path, item in paths.items() for method in item}
    reads = [API, f"{API}/{{id}}", f"{API}/{{id}}/events", "/healthz", "/readyz", "/inside"]
    assert routes >= {("post", API), *(("get", path) for path in reads)}


def test_the_request_body_is_described(paths):
    body = schema(paths[API]["post"]["requestBody"])
    fields = {"id", "input", "session_id", "stream", "background", "on_busy", "timeout", "priority", "metadata"}
    fields |= {"retry_of", "agent", "run_at", "webhook"}
    assert body["properties"]["on_busy"]["enum"] == ["enqueue", "reject", "interrupt", "steer"]
    assert (body["properties"].keys(), body["required"], body["additionalProperties"]) == (fields, ["id"], False)


@pytest.mark.parametrize(
    "fields", [{}, {"background": True}, {"id": "bad"}, {"input": script(("fail", "x"))}], ids=lambda f: str(list(f))
)
def test_a_reply_has_the_fields_documented_for_its_status(server, paths, fields):
    reply = call(server, **fields)
    described = schema(paths[API]["post"]["responses"][str(reply.status_code)])
    assert set(described["required"]) <= reply.json().keys() <= described["properties"].keys()


def test_an_invocation_with_everything_included_is_described(server, paths):
    invocation = get(server, call(server).json()["id"], include="input,attempts")
    described = schema(paths[f"{API}/{{id}}"]["get"]["responses"]["200"])["properties"]
    assert described.keys() == {*invocation, "error"}
    assert described["attempts"]["anyOf"][0]["items"]["properties"].keys() == {*invocation["attempts"][0], "traceback"}


def test_a_wait_and_its_signal_are_described(server, paths):
    id = start(server, "await context.wait_for('go', timeout=3600)")
    [wait] = suspended(server, id)["waiting_for"]
    described = schema(paths[f"{API}/{{id}}"]["get"]["responses"]["200"])["properties"]["waiting_for"]
    assert described["items"]["properties"].keys() == {*wait, "sender"}

    route = f"{API}/{id}/signals"
    operation = paths[f"{API}/{{id}}/signals"]["post"]
    body = schema(operation["requestBody"])
    assert (body["properties"].keys(), body["required"]) == ({"name", "value", "id"}, ["name"])
    assert operation["tags"] == paths[API]["post"]["tags"]
    replies = [signal(server, id, "other"), signal(server, id, ""), signal(server, new_id(), "go")]
    replies += [signal(server, call(server).json()["id"], "go"), server.http.post(route, content="{}")]
    replies += [server.http.post(route, content="{", headers={"content-type": "application/json"})]
    assert [reply.status_code for reply in replies] == [202, 422, 404, 409, 415, 400]
    for reply in replies:
        assert schema(operation["responses"][str(reply.status_code)])["properties"].keys() == reply.json().keys()


def test_streams_and_their_cursor_are_described(paths):
    follow = paths[f"{API}/{{id}}/events"]["get"]
    assert {(item["in"], item["name"]) for item in follow["parameters"]} == {
        ("path", "id"),
        ("query", "after"),
        ("header", "X-AgentKit-Owner"),
    }
    assert "204" in follow["responses"]
    for operation in (follow, paths[API]["post"]):
        assert "text/event-stream" in operation["responses"]["200"]["content"]


def test_listing_is_described(server, paths):
    listing = paths[API]["get"]
    parameters = {item["name"]: item["schema"] for item in listing["parameters"]}
    assert parameters.keys() == {
        "agent",
        "session_id",
        "status",
        "metadata",
        "parent_id",
        "waiting",
        "limit",
        "cursor",
        "include",
        "all_owners",
        "X-AgentKit-Owner",
    }
    assert (parameters["metadata"]["type"], parameters["limit"]["maximum"]) == ("array", 1000)
    assert schema(listing["responses"]["200"])["properties"].keys() == server.http.get(API).json().keys()
    assert "422" in listing["responses"]


def test_no_reference_points_at_pydantics_own_definitions(paths):
    assert "$defs" not in str(paths)


def test_what_operators_send_and_get_is_described(paths):
    for path in (API, "/api/agents", "/metrics"):
        operation = paths[path]["get"]
        assert ("header", "X-AgentKit-Owner") in {(item["in"], item["name"]) for item in operation["parameters"]}
        assert {"401", "403", "422"} <= operation["responses"].keys()
    assert paths["/metrics"]["get"]["responses"]["200"]["content"].keys() == {"text/plain"}
    assert "owner" in schema(paths[API]["get"]["responses"]["200"])["properties"]["invocations"]["items"]["properties"]


@pytest.mark.parametrize(
    ("runner", "given", "root"),
    [("agentkit", "agents/shop/", "/agents/shop"), ("uvicorn", "/api", "/api"), ("uvicorn", "/", "")],
)
def test_every_address_has_the_prefix_that_a_proxy_strips(serve, runner, given, root):
    server = serve(runner=runner, args=["--root-path", given], conversations=True)
    assert server.http.get("/schema/openapi.json").json()["servers"] == [{"url": root or "/"}]
    reply = call(server, background=True, session_id="a/b")
    url = f"{root}{API}/{reply.json()['id']}"
    assert (reply.headers["location"], reply.json()["status_url"]) == (url, url)
    assert reply.json()["events_url"] == f"{url}/events"
    assert "run.completed" in server.http.get(f"{url}/events".removeprefix(root)).text
    assert server.http.get("/api/sessions/a%2Fb").json()["session_id"] == "a/b"


def test_a_root_path_that_is_no_path_is_refused():
    done = CliRunner().invoke(main, ["serve", "main:app", "--root-path", "https://example.com/shop"])
    assert (done.exit_code, "it must be a path" in done.output) == (2, True)

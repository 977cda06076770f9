"""Who may call. 127.0.0.2 plays a second peer; nothing here leaves loopback."""

import json
import sys
import uuid

import httpx
import pytest
from litestar.testing import TestClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from agentkit.errors import SetupError
from tests.api.guarded_agent import build

APP = "tests.api.guarded_agent:app"
AUTHENTICATING_APP = "tests.api.guarded_agent:authenticating_app"
TOKEN = {"Authorization": "Bearer s3cret"}
ALICE = {"X-Forwarded-User": "alice"}
BOB = {"X-Forwarded-User": "bob"}

both_runners = pytest.mark.parametrize("runner", ["agentkit", "uvicorn"])
second_peer = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has 127.0.0.2 by default")


def outcome(server, headers=(), source="127.0.0.1"):
    """The owner that the server takes this caller for, or the status with which it refuses."""
    with httpx.Client(transport=httpx.HTTPTransport(local_address=source)) as client:
        reply = client.get(f"{server.url}/owner", headers=headers)
    return reply.json()["owner"] if reply.is_success else reply.status_code


def guarded_routes(client, headers=()):
    """A reply from every kind of route that is not exempt."""
    one = f"/api/invocations/{uuid.uuid4()}"
    replies = [client.get(path, headers=headers) for path in (one, f"{one}/events", "/schema/openapi.json", "/owner")]
    replies.append(client.post(f"{one}/signals", json={"name": "go"}, headers=headers))
    return [*replies, client.post("/api/invocations", json={"id": str(uuid.uuid4())}, headers=headers)]


def socket_owner(server, **options):
    with connect(f"ws://127.0.0.1:{server.port}/socket", proxy=None, **options) as socket:
        return json.loads(socket.recv())["owner"]


def preflight(server, origin):
    headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    return server.http.options("/api/invocations", headers={"Origin": origin, **headers})


@both_runners
def test_with_nothing_configured_only_this_machine_may_call(serve, db, runner):
    server = serve(APP, runner=runner)
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000", "app.localhost"):
        assert outcome(server, {"Host": host}) == ""
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "testserver.local"):
        assert outcome(server, {"Host": host}) == 403
    assert outcome(server, {"Origin": "http://localhost:5173"}) == ""
    for origin in ("https://example.com", "http://localhost.example.com", "null"):
        assert outcome(server, {"Origin": origin}) == 403

    for reply in guarded_routes(server.http, {"Host": "example.com"}):
        assert (reply.status_code, reply.json()["error"]["code"]) == (403, "FORBIDDEN")
        assert all(option in reply.json()["detail"] for option in ("api_token", "trust_proxy", "no_auth"))
    assert db.execute("select id from invocations").fetchall() == []
    for path in ("/healthz", "/readyz", "/open"):
        assert server.http.get(path, headers={"Host": "example.com"}).status_code == 200

    assert socket_owner(server) == ""
    with pytest.raises(InvalidStatus, match="403"):
        socket_owner(server, origin="https://example.com")


@both_runners
def test_with_no_trusted_proxy_forwarded_headers_count_for_nothing(serve, runner):
    server = serve(APP, runner=runner)
    assert outcome(server, {**ALICE, "X-Forwarded-For": "203.0.113.9"}) == ""
    assert outcome(server, {"Host": "example.com", "X-Forwarded-Host": "localhost"}) == 403
    assert outcome(server, {"Host": "example.com", "X-Forwarded-For": "testclient:50000"}) == 403


def test_no_auth_admits_any_caller(serve):
    server = serve(APP, no_auth=True)
    assert outcome(server, {"Host": "example.com", "Origin": "https://example.com", **ALICE}) == ""


@both_runners
def test_the_token_is_required_on_every_route_even_with_no_auth(serve, runner):
    server = serve(APP, runner=runner, api_token="s3cret", no_auth=True)
    for reply in guarded_routes(server.http):
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "UNAUTHENTICATED")
    for wrong in (b"Bearer s3cre", b"Bearer s3cret2", b"Basic s3cret", b"s3cret", b"Bearer", b"Bearer \xff"):
        assert outcome(server, {b"Authorization": wrong}) == 401
    assert outcome(server, {"Authorization": "bearer s3cret", "Host": "example.com", **ALICE}) == ""
    assert server.http.get("/healthz").status_code == 200

    assert socket_owner(server, additional_headers=TOKEN) == ""
    with pytest.raises(InvalidStatus):
        socket_owner(server)


@both_runners
def test_a_trusted_proxy_names_exactly_one_user(serve, runner):
    server = serve(APP, runner=runner, trust_proxy=True)
    assert outcome(server, {**ALICE, "Host": "example.com", "X-Forwarded-For": "203.0.113.9"}) == "alice"
    assert outcome(server, {b"X-Forwarded-User": "é".encode() * 256}) == "é" * 256
    assert socket_owner(server, additional_headers={**ALICE, "X-Forwarded-For": "203.0.113.9"}) == "alice"
    assert outcome(server) == 401
    assert outcome(server, [*ALICE.items(), *BOB.items()]) == 401
    for user in (b"", b"x" * 513, b"\xff"):
        assert outcome(server, {b"X-Forwarded-User": user}) == 401


@second_peer
@both_runners
@pytest.mark.parametrize(("proxy", "other"), [("127.0.0.1", "127.0.0.2"), ("127.0.0.2", "127.0.0.1")])
def test_a_proxy_is_known_by_its_socket_whatever_it_forwards(serve, runner, proxy, other):
    server = serve(APP, runner=runner, trust_proxy=proxy)
    for forwarded in ({}, *({"X-Forwarded-For": text} for text in (proxy, other, f"{proxy}:4000", "203.0.113.9"))):
        assert outcome(server, {**ALICE, **forwarded}, source=proxy) == "alice"
        assert outcome(server, {**ALICE, **forwarded}, source=other) == 403


@second_peer
def test_with_a_token_and_a_proxy_a_direct_caller_names_no_user(serve):
    server = serve(APP, api_token="s3cret", trust_proxy="127.0.0.2")
    assert outcome(server, ALICE, source="127.0.0.2") == 401
    assert outcome(server, {**ALICE, **TOKEN}, source="127.0.0.2") == "alice"
    assert outcome(server, {**ALICE, **TOKEN}) == ""


def test_on_databricks_apps_the_forwarded_user_is_the_owner(serve):
    server = serve(APP, env={"DATABRICKS_APP_NAME": "helper"}, args=["--host", "127.0.0.1"])
    assert outcome(server, {**ALICE, "Host": "example.com"}) == "alice"
    assert outcome(server) == 401


def test_authenticate_wins_over_the_proxy_but_not_over_the_token(serve):
    server = serve(AUTHENTICATING_APP, api_token="s3cret", trust_proxy=True)
    assert outcome(server, {**TOKEN, **ALICE, "X-Key": "carol"}) == "carol"
    assert socket_owner(server, additional_headers={**TOKEN, "X-Key": "carol"}) == "carol"
    assert outcome(server, {"X-Key": "carol"}) == 401
    assert server.http.get("/owner", headers={**TOKEN, **ALICE}).json()["error"]["code"] == "NO_KEY"


def test_an_authenticate_that_returns_no_owner_admits_nobody(serve):
    server = serve(AUTHENTICATING_APP)
    assert outcome(server, {"X-Key": "carol", "Host": "example.com"}) == "carol"
    assert [outcome(server, {"X-Key": key}) for key in ("nothing", "long", "nul")] == [500] * 3


def test_authenticate_must_be_async():
    with pytest.raises(SetupError, match="async"):
        build(authenticate=lambda request: "carol")


def test_another_owners_id_is_not_found_and_free_to_reuse(serve):
    http = serve(APP, trust_proxy=True).http
    request = {"id": str(uuid.uuid4()), "session_id": "shared"}
    path = f"/api/invocations/{request['id']}"
    assert http.post("/api/invocations", json={**request, "input": "hers"}, headers=ALICE).status_code == 200
    assert [http.get(route, headers=BOB).status_code for route in (path, f"{path}/events")] == [404, 404]
    assert http.post(f"{path}/cancel", headers=BOB).status_code == 404

    assert http.post("/api/invocations", json={**request, "input": "his"}, headers=BOB).status_code == 200
    for headers, owner, own, others in [(ALICE, "alice", "hers", "his"), (BOB, "bob", "his", "hers")]:
        assert http.get(path, headers=headers).json()["output"] == {"owner": owner, "input": own}
        events = http.get(f"{path}/events", headers=headers).text
        assert f'"{own}"' in events
        assert f'"{others}"' not in events


def test_with_nothing_configured_cors_admits_local_and_listed_pages(serve):
    server = serve(APP, allowed_origins="https://app.example")
    for origin in ("https://app.example", "http://localhost:5173"):
        assert preflight(server, origin).headers["access-control-allow-origin"] == origin
        reply = server.http.get("/owner", headers={"Origin": origin})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, origin)
        assert reply.headers["access-control-expose-headers"] == "Location, Retry-After, X-Should-Retry"
    assert "access-control-allow-origin" not in preflight(server, "https://other.example").headers


def test_with_a_token_cors_admits_listed_pages_only_and_lets_them_read_a_refusal(serve):
    server = serve(APP, api_token="s3cret", allowed_origins="https://app.example")
    assert "authorization" in preflight(server, "https://app.example").headers["access-control-allow-headers"]
    assert "access-control-allow-origin" not in preflight(server, "http://localhost:5173").headers
    reply = server.http.get("/owner", headers={"Origin": "https://app.example"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (401, "https://app.example")


def test_litestars_test_client_just_works(database_url):
    with TestClient(build(database_url=database_url)) as client:
        reply = client.post("/api/invocations", json={"id": str(uuid.uuid4()), "input": "hi"})
    assert reply.json()["output"] == {"owner": "", "input": "hi"}


@pytest.mark.anyio
@pytest.mark.parametrize("base_url", ["http://test", "https://a.example:8443", "http://192.0.2.1:80", "http://[::1]"])
async def test_an_asgi_transport_just_works_with_any_base_url(base_url):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(build()), base_url=base_url) as client:
        assert (await client.get("/owner")).json() == {"owner": ""}


@pytest.mark.anyio
@pytest.mark.parametrize("headers", [{}, {"X-Forwarded-For": "127.0.0.1"}, {"X-Forwarded-For": "192.0.2.7"}])
async def test_a_remote_peer_is_refused_even_with_a_loopback_host(headers):
    transport = httpx.ASGITransport(build(), client=("192.0.2.7", 4000))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        assert (await client.get("/owner", headers=headers)).status_code == 403

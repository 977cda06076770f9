"""Who is an operator, and for whom it acts."""

import httpx
import pytest
from litestar.testing import TestClient

from agentkit.config.owners import owner_to_header
from tests.api.guarded_agent import build, by_key
from tests.api.test_access import ALICE, APP, TOKEN, guarded_routes, second_peer, socket_owner

OPERATOR = {"Authorization": "Bearer 0perator"}
REMOTE = {"Host": "example.com"}
FOR_BOB = {"X-AgentKit-Owner": "bob"}
SUPERVISOR = {"X-Key": "sue", "X-Role": "supervisor"}


def caller(client, headers=()):
    """The owner and whether it is an operator, or the status of the refusal."""
    reply = client.get("/caller", headers=headers)
    return tuple(reply.json()) if reply.is_success else reply.status_code


def application(**settings):
    return TestClient(build(operator_token="0perator", **settings))


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP, operator_token="0perator")


def test_the_token_alone_admits_its_bearer_and_opens_the_server_to_nobody_else(server):
    assert caller(server.http, {**OPERATOR, **REMOTE}) == ("", True)
    assert caller(server.http) == ("", False)
    assert caller(server.http, REMOTE) == 403
    assert caller(server.http, {"Origin": "https://example.com"}) == 403
    for wrong in ("Bearer 0perato", "Bearer 0perator2", "Basic 0perator", "0perator", "Bearer"):
        assert caller(server.http, {"Authorization": wrong, **REMOTE}) == 403
        assert caller(server.http, {"Authorization": wrong}) == ("", False)


@pytest.mark.parametrize(
    ("settings", "admitted", "owner", "stranger"),
    [
        ({"api_token": "s3cret"}, TOKEN, "", 401),
        ({"authenticate": by_key}, {"X-Key": "carol"}, "carol", 401),
        ({"authenticate": by_key, "api_token": "s3cret"}, {"X-Key": "carol", **TOKEN}, "carol", 401),
        ({"trust_proxy": True}, ALICE, "alice", 401),
        ({"no_auth": True}, REMOTE, "", ("", False)),
    ],
)
def test_the_token_works_beside_each_other_rule_and_changes_none(settings, admitted, owner, stranger):
    client = application(**settings)
    assert caller(client, OPERATOR) == ("", True)
    assert caller(client, {**OPERATOR, **FOR_BOB}) == ("bob", True)
    assert caller(client, admitted) == (owner, False)
    assert caller(client, {**admitted, **FOR_BOB}) == 403
    assert caller(client) == stranger


@second_peer
def test_only_a_trusted_proxy_names_the_user_behind_the_token(serve):
    server = serve(APP, operator_token="0perator", trust_proxy="127.0.0.2")
    with httpx.Client(base_url=server.url, transport=httpx.HTTPTransport(local_address="127.0.0.2")) as proxy:
        assert caller(proxy, {**OPERATOR, **ALICE}) == ("alice", True)
    assert caller(server.http, {**OPERATOR, **ALICE}) == ("", True)
    assert caller(server.http, ALICE) == 403


def test_authenticate_makes_an_operator_without_any_token():
    client = TestClient(build(authenticate=by_key))
    assert caller(client, SUPERVISOR) == ("sue", True)
    assert caller(client, {**SUPERVISOR, **FOR_BOB}) == ("bob", True)
    assert caller(client, {"X-Key": "carol", "X-Role": "customer"}) == ("carol", False)
    assert caller(client, {"X-Key": "carol", "X-Role": "false"}) == 500
    assert caller(client, {**SUPERVISOR, "X-Key": "x" * 513}) == 500


@pytest.mark.parametrize("named", ["bob", "", '""', "%ff"])
def test_anyone_else_who_names_an_owner_is_refused_on_every_route(server, named):
    for reply in guarded_routes(server.http, {"X-AgentKit-Owner": named}):
        assert (reply.status_code, reply.json()["error"]["code"]) == (403, "FORBIDDEN")


@pytest.mark.parametrize("owner", ["", '""', " bob ", "é" * 256, "100%41", "a,b", "a\r\nb", "auth0|1+2@example.com"])
def test_any_owner_can_be_named(server, owner):
    assert caller(server.http, {**OPERATOR, "X-AgentKit-Owner": owner_to_header(owner)}) == (owner, True)


def test_an_owner_may_be_typed_as_it_is(server):
    for owner in ("", "auth0|1+2@example.com", "Zoë Smith", "50%"):
        assert caller(server.http, {**OPERATOR, b"X-AgentKit-Owner": owner.encode()}) == (owner, True)
    assert socket_owner(server, additional_headers={**OPERATOR, **FOR_BOB}) == "bob"


def test_what_is_no_owner_is_refused(server):
    for named in ("x" * 513, "a%00b", "%ff"):
        assert caller(server.http, {**OPERATOR, "X-AgentKit-Owner": named}) == 422
    assert caller(server.http, [*OPERATOR.items(), *FOR_BOB.items(), *FOR_BOB.items()]) == 422


def test_the_metrics_are_for_operators_once_there_is_a_token(server):
    assert server.http.get("/metrics").status_code == 403
    assert "agentkit_database_up 1" in server.http.get("/metrics", headers=OPERATOR).text

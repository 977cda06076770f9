"""The release's server, beside one of today's, answers about invocations that use what it does not know."""

import pytest

from tests.support.calls import API, call, events, follow, get, submit
from tests.upgrade.versions import caller, wait_for, wait_until
from tests.waiting.scripts import children, outcomes, signal, suspended

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def servers(deploy, old, new):
    site = deploy(app="waiting:app")
    site.copy("waiting.py", "probes.py")
    site.command(old, "migrate")
    old_server = site.serve(old)
    site.command(new, "migrate")
    yield old_server, site.serve(new)
    assert "Traceback" not in old_server.log()


@pytest.fixture
def there(servers):
    return caller(servers[0])


@pytest.fixture
def here(servers):
    return caller(servers[1])


def listed(server, **params):
    reply = server.http.get(API, params=params)
    assert reply.status_code == 200, reply.text
    return [each["id"] for each in reply.json()["invocations"]]


def test_it_follows_a_run_that_waits_spawns_and_is_steered(here, there):
    id = submit(there, "wait", session_id="s")
    wait_until(lambda: [wait["name"] for wait in suspended(here, id)["waiting_for"]] == ["go"])
    steered, follower = submit(here, "more", session_id="s", on_busy="steer"), submit(there, "next", session_id="s")

    assert (get(there, id)["status"], set(outcomes(there, id))) == ("queued", {"suspended"})
    assert listed(there, session_id="s", status="queued") == [follower, steered, id]
    assert call(there, session_id="s", on_busy="reject").json()["error"]["code"] == "SESSION_BUSY"
    assert submit(there, "wait", id=id, session_id="s") == id
    assert there.http.get("/metrics").status_code == there.http.get("/readyz").status_code == 200
    with follow(there, id) as live:
        signal(here, id, "go", 1)
        seen = list(live)

    assert (seen, seen[-1].data["output"]) == (events(here, id), ["hi", 1, ["more"]])
    assert wait_for(there, steered)["output"] == events(there, steered)[-1].data["output"] == {"steered_into": id}
    assert wait_for(there, follower)["output"] == "next"
    assert get(there, children(here, id)[0]["id"])["output"] == "hi"


@pytest.mark.parametrize(("input", "outcome"), [("wait", "suspended"), ("fail", "failed")])
def test_it_cancels_a_run_that_waits_or_is_to_be_retried_and_the_session_moves_on(here, there, input, outcome):
    id, follower = (submit(there, each, session_id=input) for each in (input, "next"))
    suspended(here, id)
    assert outcomes(there, id)[0] == outcome

    assert there.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"

    assert wait_for(there, follower)["output"] == "next"

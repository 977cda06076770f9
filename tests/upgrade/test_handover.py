"""Which version's servers start attempts, while both are there."""

import signal

import pytest

from tests.support.calls import call, submit
from tests.support.workspace import Workspace
from tests.upgrade.versions import Caller, caller, wait_for, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def runner_of(user, **fields):
    """The process that runs a call."""
    reply = call(user, {}, **fields)
    assert reply.status_code == 200, reply.text
    return reply.json()["output"]["pid"]


def readiness(server):
    return caller(server).http.get("/readyz").status_code


def stop(server):
    server.signal(signal.SIGTERM)
    wait_until(lambda: server.process.poll() is not None)


@pytest.fixture(scope="module")
def old_server(site, old, new):
    """It starts on the upgraded schema, as one does that is restarted in the middle of a deploy."""
    site.command(new, "migrate")
    return site.serve(old, drain_timeout=0)


def test_the_old_server_runs_everything_while_new_ones_only_serve_http(site, old_server, new):
    assert runner_of(caller(old_server)) == old_server.pid
    front = site.serve(new, concurrency=0)
    assert runner_of(caller(front)) == runner_of(caller(old_server)) == old_server.pid
    stop(front)
    assert readiness(old_server) == 200


def test_while_a_new_worker_is_alive_the_old_server_only_finishes_its_runs_and_serves_http(site, old_server, new):
    user = caller(old_server)
    drained = submit(user, {"steps": ["a"], "gate": "drained", "later_steps": ["b"]})
    wait_until(lambda: site.ledger(drained))
    running, follower = (submit(user, input, session_id="s") for input in ({"gate": "running"}, {}))
    wait_for(user, running, "active")

    worker = site.serve(new)
    assert {runner_of(user, session_id=session) for session in (None, "t") * 5} == {worker.pid}
    site.open("running")
    assert [wait_for(user, id)["output"]["pid"] for id in (running, follower)] == [old_server.pid, worker.pid]
    assert readiness(old_server) == 200

    # A deploy that is rolled back leaves the old server to do the work again.
    stop(worker)
    assert (runner_of(user), readiness(old_server)) == (old_server.pid, 200)
    successor = site.serve(new)
    assert runner_of(user) == successor.pid

    # The deploy ends as the manual says, with SIGTERM.
    stop(old_server)
    site.open("drained")
    output = wait_for(caller(successor), drained)["output"]
    assert (output["recovery_reason"], output["pid"]) == ("drain", successor.pid)
    assert site.ledger(drained) == ["a", "b"]


def test_the_old_server_still_runs_what_needs_a_token_that_it_holds(deploy, old, new):
    site = deploy(trust_proxy=True)
    site.copy("agent.py", "probes.py")
    (site.folder / "agent.toml").write_text("[auth.user]\nrequired = true\n")
    site.command(old, "migrate")
    with Workspace() as workspace:
        env, headers = workspace.principal_environment("app"), {"X-Forwarded-Access-Token": workspace.token_for("ann")}
        old_server = site.serve(old, env)
        there = Caller(old_server.url, headers)
        ids = [submit(there, {"as_user": True, "gate": "first"}, session_id="s") for _ in range(2)]

        site.command(new, "migrate")
        new_server = site.serve(new, env)
        here = Caller(new_server.url, headers)
        ids += [submit(user, {"as_user": True}, session_id="s") for user in (here, there)]
        assert runner_of(there) == old_server.pid
        site.open("first")
        outputs = [wait_for(here, id)["output"] for id in ids]

    assert [output["user"] for output in outputs] == ["ann"] * 4
    assert [output["pid"] for output in outputs] == [old_server.pid, old_server.pid, new_server.pid, old_server.pid]

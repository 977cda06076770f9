"""No signal, retry, listing or steering reaches another owner's invocation, though ids and sessions may be equal."""

from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from tests.support.calls import API, call, get, new_id, script, submit, wait_for
from tests.support.shared import error_of
from tests.waiting.scripts import children, code, output, run, signal, start, suspended


@pytest.fixture(scope="module")
def owners(shared_serve):
    """Two callers, each of which stands in for the server in `tests.support.calls`."""
    server = shared_serve(trust_proxy=True)
    with ExitStack() as stack:
        clients = (
            httpx.Client(base_url=server.url, headers={"X-Forwarded-User": name}, trust_env=False, timeout=30)
            for name in ("ann", "bob")
        )
        yield [SimpleNamespace(http=stack.enter_context(client), log=server.log) for client in clients]


def retry(owner, old, **fields):
    return owner.http.post(API, json={"id": new_id(), "retry_of": old, **fields})


def test_a_signal_reaches_only_its_senders_invocation(owners):
    ann, bob = owners
    waits, signal_id = "return await context.wait_for('go')", new_id()
    id = start(ann, waits)
    suspended(ann, id)

    refused = signal(bob, id, "go", "from bob")
    assert (refused.status_code, refused.json()) == (404, signal(bob, new_id(), "go").json())
    assert bob.http.get(API, params={"waiting": True}).json()["invocations"] == []

    start(bob, waits, id=id)
    assert signal(bob, id, "go", "from bob", id=signal_id).status_code == 202
    assert output(bob, id) == "from bob"
    assert signal(ann, id, "go", "from ann", id=signal_id).status_code == 202
    assert output(ann, id) == "from ann"


def test_a_retry_copies_only_its_senders_input_and_steps(owners):
    ann, bob = owners
    fails = code("raise AgentError('SAW', await context.step('whose', lambda: context.owner))")
    id, completed = call(ann, fails, metadata={"of": "ann"}).json()["id"], call(ann).json()["id"]

    unknown = error_of(retry(bob, new_id()), 404, "NOT_FOUND")
    assert [error_of(retry(bob, old), 404, "NOT_FOUND") for old in (id, completed)] == [unknown] * 2

    call(bob, fails, id=id, metadata={"of": "bob"})
    for owner, name in ((bob, "bob"), (ann, "ann")):
        new = retry(owner, id).json()
        assert (new["error"]["message"], new["metadata"]) == (name, {"of": name})


def test_children_belong_to_their_parents_owner(owners):
    ann, bob = owners
    spawns = f"child = await context.spawn('a', {script()!r}); return [child.id, (await child.result())['owner']]"
    id = start(ann, spawns)
    child, owner = output(ann, id)

    assert (owner, children(bob, id), bob.http.get(f"{API}/{child}").status_code) == ("ann", [], 404)

    own_child, owner = run(bob, spawns, id=id)
    assert owner == "bob"
    assert [[each["id"] for each in children(owner, id)] for owner in owners] == [[child], [own_child]]


def test_steering_is_offered_only_within_its_owners_session(owners, tmp_path):
    ann, bob = owners
    session, gate = new_id(), tmp_path / "gate"
    running = start(ann, f"await gate({str(gate)!r}); return await context.steering()", session_id=session)
    wait_for(ann, running, "active")
    ahead = submit(bob, script(("hang", None)), session_id=session)
    from_bob = submit(bob, "from bob", session_id=session, on_busy="steer")
    from_ann = submit(ann, "from ann", session_id=session, on_busy="steer")

    gate.touch()

    assert (output(ann, running), output(ann, from_ann)) == (["from ann"], {"steered_into": running})
    assert get(bob, from_bob)["status"] == "queued"
    bob.http.post(f"{API}/{ahead}/cancel")
    assert output(bob, from_bob) == {"echo": "from bob"}

"""What becomes of invocations when the process that holds their tokens goes away."""

import signal

import pytest

from tests.databricks import users
from tests.databricks.users import APP, PRINCIPAL, WHO_AM_I, make_project
from tests.support.calls import QUICK_TAKEOVER, call, get, script, stream, submit, wait_for
from tests.support.waiting import wait_until

UNSUPPORTED = "MCP_USER_AUTH_RECOVERY_UNSUPPORTED"

callers = users.callers


@pytest.fixture
def options(workspace, tmp_path):
    env = workspace.principal_environment(PRINCIPAL)
    return {"app": APP, "cwd": make_project(tmp_path), "env": env, "trust_proxy": True, **QUICK_TAKEOVER}


@pytest.mark.slow
def test_after_a_kill_the_active_and_the_queued_fail_and_the_session_moves_on(serve, options, callers, tmp_path):
    doomed, survivor = serve.several(2, concurrency=1, **options)
    here, there, ran = callers(doomed), callers(survivor), tmp_path / "ran"
    noted = script(("note", ran), ("hang", None))
    active, blocked, ready = (submit(here, noted, session_id=session) for session in ("s", "s", None))
    follower = submit(there, WHO_AM_I, session_id="s")
    wait_until(lambda: ran.exists() and ran.read_text())
    doomed.kill()

    assert wait_for(there, follower)["output"] == "ann"
    for id, attempts in ((active, 1), (blocked, 0), (ready, 0)):
        failed = wait_for(there, id)
        assert (failed["error"]["code"], failed["attempt"]) == (UNSUPPORTED, attempts)
    resent = call(there, noted, id=active, session_id="s")
    assert (resent.status_code, resent.headers["X-Should-Retry"]) == (500, "false")
    assert ran.read_text() == f"{active} 1\n"
    assert f"it fails with {UNSUPPORTED}" in survivor.log()


def test_a_drain_lets_the_active_finish_and_fails_the_rest_even_with_no_other_worker(serve, options, callers, tmp_path):
    server = serve(drain_timeout=600, **options)
    ann, ran = callers(server), tmp_path / "ran"
    quick = submit(ann, script(("gate", tmp_path / "go"), *WHO_AM_I["do"]), session_id="s")
    queued = submit(ann, script(("note", ran)), session_id="s")
    with stream(ann, script(("hang", None))) as slow:
        assert next(slow).type == "run.started"
        server.signal(signal.SIGTERM)
        assert wait_for(ann, queued)["error"]["code"] == UNSUPPORTED
        assert call(ann).json()["error"]["code"] == "DRAINING"
        assert get(ann, quick)["status"] == "active"
        (tmp_path / "go").touch()
        assert wait_for(ann, quick)["output"] == "ann"
        server.signal(signal.SIGINT)  # cuts the drain short
        assert [event.data["error"]["code"] for event in slow] == [UNSUPPORTED]
    server.wait()
    assert not ran.exists()

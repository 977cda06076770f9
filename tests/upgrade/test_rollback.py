"""Today's client before the release's server, and what that server makes of waits after a rollback."""

import signal

import pytest

from agentkit import AgentError, Client
from tests.support.calls import API, get, submit
from tests.upgrade.versions import caller, wait_for, wait_until
from tests.waiting import scripts

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_todays_client_calls_the_releases_server_and_is_refused_what_is_new(site, old):
    site.command(old, "migrate")
    server = site.serve(old)
    with Client(server.url, headers={"X-Owner": "ann"}) as client:
        done = client.invoke({}, session_id="s")
        assert (done.status, done.parent_id, done.retry_of, done.waiting_for) == ("completed", None, None, [])
        assert client.wait(done.id) == done
        assert [found.id for found in client.list(session_id="s")] == [done.id]
        assert list(client.stream({}))[-1].type == "run.completed"
        refusals = {
            "NOT_FOUND": lambda: client.signal(done.id, "go"),
            "retry_of": lambda: client.retry(done.id),
            "on_busy": lambda: client.submit({}, session_id="s", on_busy="steer"),
            "waiting": lambda: list(client.list(waiting=True)),
        }
        for cause, call in refusals.items():
            with pytest.raises(AgentError, match=cause):
                call()
    server.signal(signal.SIGTERM)
    wait_until(lambda: server.process.poll() is not None)


def test_after_a_rollback_waits_stay_as_they_are_until_a_newer_server_returns(site, old, new, serve):
    site.command(new, "migrate")
    newer = serve(url=site.url)
    waits = "return await context.wait_for('go')"
    kept, cancelled, woken = (scripts.start(newer, waits, session_id=session) for session in "abc")
    for id in (kept, cancelled, woken):
        scripts.suspended(newer, id)
    newer.signal(signal.SIGTERM)
    newer.wait()

    older = site.serve(old)
    user = caller(older)
    held, freed = (submit(user, {}, session_id=session) for session in "ab")
    site.command(new, "psql", "-c", f"select signal('{kept}', 'go', '7')")
    site.command(new, "invocations", "signal", woken, "go")
    assert user.http.post(f"{API}/{cancelled}/cancel").json()["status"] == "cancelled"
    assert [wait_for(user, id)["output"]["pid"] for id in (freed, woken)] == [older.pid] * 2
    assert [get(user, id)["status"] for id in (kept, held)] == ["queued"] * 2

    assert scripts.output(serve(url=site.url), kept) == 7
    assert wait_for(user, held)["status"] == "completed"

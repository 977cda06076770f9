"""`Retry`, `retry_of` and `version`."""

from datetime import datetime, timedelta, timezone
from email.utils import format_datetime

import httpx
import pytest

from agentkit import AgentError, DurableAgentServer, Retry
from agentkit.errors import SetupError
from tests.support.calls import API, events, get, new_id, submit, wait_for
from tests.waiting.scripts import children, code, outcomes, output, signal, start, suspended


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve("tests.waiting.retrying_agent:app", version="v1")


def retry(server, old, **fields):
    return server.http.post(API, json={"id": new_id(), "retry_of": old, **fields})


def test_a_retry_runs_the_recover_handler_with_its_steps(server):
    id = start(
        server,
        """
        first = await context.step("first", lambda: context.attempt)
        if context.attempt < 3:
            raise ConnectionError
        return [first, context.is_recovery, context.recovery_reason]
        """,
    )

    assert output(server, id) == [1, True, "retry"]
    assert outcomes(server, id) == ["failed", "failed", "completed"]
    assert [event.data.get("reason") for event in events(server, id)] == [None, "retry", "retry", None]


@pytest.mark.parametrize(("error", "attempts"), [("ConnectionError", 3), ("KeyError", 1)])
def test_callers_see_only_the_last_failure(server, error, attempts):
    id = start(server, f"raise {error}")

    assert wait_for(server, id)["error"]["code"] == "HANDLER_ERROR"
    assert outcomes(server, id) == ["failed"] * attempts


def test_a_wake_uses_up_no_retry_and_a_retry_waits_as_long_as_the_error_asks(server):
    id = start(
        server,
        """
        for name in "abc":
            await context.wait_for(name)
        error = ConnectionError()
        error.headers = {"Retry-After": "3600"}
        raise error
        """,
    )
    for attempt, name in enumerate("abc", 1):
        suspended(server, id, attempt)
        signal(server, id, name)

    [wait] = suspended(server, id, 4)["waiting_for"]
    until = datetime.fromisoformat(wait["until"].replace("Z", "+00:00"))
    assert wait["kind"] == "retry" and until > datetime.now(timezone.utc) + timedelta(minutes=59)


def status_error(retry_after):
    response = httpx.Response(429, headers={"Retry-After": retry_after})
    return httpx.HTTPStatusError("", request=None, response=response)


def test_delays_double_with_jitter_up_to_the_longest():
    policy = Retry(attempts=9, delay=2, max_delay=30)
    for failures, (least, most) in {1: (2, 3), 3: (8, 12), 8: (20, 30)}.items():
        delays = {policy._seconds_after(OSError(), failures) for _ in range(20)}
        assert len(delays) > 1 and least <= min(delays) and max(delays) <= most

    assert policy._seconds_after(OSError(), 9) is None
    assert policy._seconds_after(AgentError("NO", "No."), 1) is None
    assert Retry(on=lambda error: error.errno == 1)._seconds_after(OSError(2, "no"), 1) is None


def test_retry_after_is_read_in_seconds_or_as_a_date():
    soon = format_datetime(datetime.now(timezone.utc) + timedelta(hours=1), usegmt=True)

    delays = [Retry(delay=0)._seconds_after(status_error(text), 1) for text in (" 120 ", soon, "soon", "")]

    assert delays == [120, pytest.approx(3600, abs=120), 0, 0]


@pytest.mark.parametrize("options", [{"attempts": 0}, {"delay": -1}, {"max_delay": float("nan")}, {"on": "OSError"}])
def test_a_bad_policy_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Retry(**options)


def test_retries_need_a_recover_handler():
    app = DurableAgentServer(retry=Retry())

    @app.invoke
    async def invoke(input, context): ...

    with pytest.raises(SetupError, match="recover"):
        app._check()


def test_retry_of_goes_on_from_the_steps_answers_and_children_of_a_failed_one(server, tmp_path):
    fixed, session = tmp_path / "fixed", new_id()
    needs_fix = f"assert __import__('os').path.exists('{fixed}'); return 'mended'"
    old = start(
        server,
        f"""
        first = await context.step("first", lambda: context.invocation_id)
        answer = await context.wait_for("approval")
        good = await context.spawn("good", "hi")
        bad = await context.spawn("bad", {code(needs_fix)!r})
        return [first, answer, good.id, await good.result(), await bad.result(), context.attempt, context.metadata]
        """,
        session_id=session,
        metadata={"a": "b"},
    )
    signal(server, old, "approval", "yes")
    ended = wait_for(server, old)
    _, good = children(server, old)
    again = retry(server, old).json()
    fixed.touch()

    new = retry(server, again["id"]).json()

    assert (again["status"], again["retry_of"], new["session_id"]) == ("failed", old, session)
    assert new["output"] == [old, "yes", good["id"], {"echo": "hi"}, "mended", 1, {"a": "b"}]
    assert get(server, old) == ended


def test_retry_of_waits_anew_where_a_timeout_was_the_failure_and_keeps_a_detached_child(server):
    old = start(
        server,
        f"""
        child = await context.spawn("a", {code("return await context.wait_for('go')")!r}, detach=True)
        await context.wait_for("approval", timeout=3600 if context._attempt.claim.retry_of else 0)
        return await child.result()
        """,
    )
    assert wait_for(server, old)["status"] == "failed"
    new = retry(server, old, background=True).json()["id"]
    suspended(server, new)

    signal(server, new, "approval")
    signal(server, children(server, old)[0]["id"], "go", 7)

    assert (output(server, new), children(server, new)) == (7, [])


def test_retry_of_is_safe_to_repeat_and_refuses_what_it_cannot_do(serve, db):
    server, id = serve(), new_id()
    old, other = (wait_for(server, start(server, "1 / 0"))["id"] for _ in range(2))
    done = wait_for(server, submit(server))["id"]

    def refusal(reply):
        return reply.status_code, reply.json()["error"]["code"]

    assert refusal(retry(server, done)) == (409, "NOT_RETRYABLE")
    assert refusal(retry(server, new_id())) == (404, "NOT_FOUND")
    assert refusal(retry(server, old, input="other")) == (422, "INVALID_REQUEST")
    assert refusal(retry(server, old, id=old)) == (409, "ID_CONFLICT")
    first = retry(server, old, id=id).json()
    assert refusal(retry(server, other, id=id)) == (409, "ID_CONFLICT")
    db.execute("select purge(now() - finished_at - '1 ms') from invocations where id = %s", [old])
    assert server.http.get(f"{API}/{old}").status_code == 404
    assert retry(server, old, id=id).json() == first


def test_each_attempt_has_its_version_and_a_handler_knows_the_first(serve):
    first = serve(version="2026.1")
    id = start(first, "await context.wait_for('go'); raise AgentError('STARTED', context.started_version)")
    suspended(first, id)
    first.kill()
    second = serve(version="2026.2")

    signal(second, id, "go")

    assert wait_for(second, id)["error"]["message"] == "2026.1"
    assert [each["version"] for each in get(second, id, include="attempts")["attempts"]] == ["2026.1", "2026.2"]
    assert retry(second, retry(second, id).json()["id"]).json()["error"]["message"] == "2026.1"

import json
import signal

import pytest

from tests.cli.commands import HOSTILE, Commands, assert_harmless
from tests.support.calls import API, QUICK_TAKEOVER, get, new_id, script, wait_for
from tests.support.shared import shared_server
from tests.waiting.scripts import output, start, suspended
from tests.waiting.scripts import signal as send_signal


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    with shared_server(postgres, tmp_path_factory.mktemp("server")) as (server, _):
        yield server


@pytest.fixture
def agentkit(tmp_path):
    return Commands(tmp_path)


def calling(server, *actions, **rest):
    return "invoke", json.dumps(script(*actions, **rest)), "--url", server.url


def delta(text):
    return "emit", {"type": "delta", "content": text}


@pytest.mark.parametrize(
    ("typed", "stdin", "sent"),
    [("[urgent] it's 5 €", "", "[urgent] it's 5 €"), ("-", '\ufeff{"a": [1]}\r\n', {"a": [1]})],
)
def test_input_is_json_or_else_text(server, agentkit, typed, stdin, sent):
    assert json.loads(agentkit("invoke", typed, "--url", f"127.0.0.1:{server.port}", stdin=stdin)) == {"echo": sent}


def test_background_prints_the_id(server, agentkit):
    id = agentkit("invoke", "hi", "--url", server.url, "--background", "--session", "s 1").strip()

    invocation = wait_for(server, id)
    assert (invocation["session_id"], invocation["output"]) == ("s 1", {"echo": "hi"})


@pytest.mark.slow
def test_a_reply_flows_live_and_is_not_doubled_by_a_recovery(serve, agentkit):
    first = serve(**QUICK_TAKEOVER)
    front = serve(concurrency=0, **QUICK_TAKEOVER)
    message = {"role": "assistant", "content": "Hello, world."}
    again = [delta("Hel"), delta("lo, world."), ("emit", {"type": "message", "message": message})]
    arguments = calling(front, delta("Hello, "), ("hang", None), again=again, output={"output": [message]})

    with agentkit.start(*arguments) as invoke:
        assert invoke.stdout.read(7) == "Hello, "
        first.kill()
        serve(wait=False, **QUICK_TAKEOVER)

        assert invoke.stdout.read() == "world.\n"
        assert "was interrupted, and went on as attempt 2" in invoke.stderr.read()
        assert invoke.wait() == 0


def test_a_wake_is_not_called_a_recovery_and_its_reply_flows_on(server, agentkit):
    wait = ("python", "await context.wait_for('go')")
    session = new_id()

    with agentkit.start(
        *calling(server, delta("ha"), wait, delta("h!"), output="hah!"), "--session", session
    ) as invoke:
        assert invoke.stdout.read(2) == "ha"
        [running] = server.http.get(API, params={"session_id": session}).json()["invocations"]
        suspended(server, running["id"])
        send_signal(server, running["id"], "go")

        assert (invoke.stdout.read(), invoke.stderr.read(), invoke.wait()) == ("h!\n", "", 0)
    assert get(server, running["id"])["attempt"] == 2


def test_on_busy_steers_or_is_rejected_and_needs_a_session(server, agentkit):
    session = new_id()
    running = start(server, "await context.wait_for('go'); return await context.steering()", session_id=session)
    arguments = ("invoke", "shorter", "--url", server.url, "--on-busy")

    assert "needs --session" in agentkit.refusal(*arguments, "steer")
    assert "SESSION_BUSY" in agentkit.refusal(*arguments, "reject", "--session", session)
    steering = agentkit(*arguments, "Steer", "--session", session, "--background").strip()

    send_signal(server, running, "go")
    assert (output(server, running), output(server, steering)) == (["shorter"], {"steered_into": running})


def test_a_failure_is_reported_and_nothing_sent_can_steer_the_terminal(server, agentkit):
    arguments = calling(server, delta(HOSTILE), ("emit", {"text": HOSTILE}), ("refuse", ["NO_STOCK", HOSTILE]))

    shown = agentkit.on_terminal(*arguments)
    result = agentkit.run(*arguments, "--json")

    assert_harmless(shown)
    assert "failed. NO_STOCK: é" in shown
    assert result.returncode == 1
    assert json.loads(result.stdout.splitlines()[-1])["data"]["error"]["message"] == HOSTILE


def test_a_cancelled_invocation_is_a_failure(server, agentkit):
    with agentkit.start(*calling(server, ("hang", None)), "--json") as invoke:
        id = json.loads(invoke.stdout.readline())["invocation_id"]
        server.http.post(f"{API}/{id}/cancel")

        assert invoke.wait() == 1
        assert f"{id} was cancelled" in invoke.stderr.read()


def test_ctrl_c_ends_quietly_and_cancels_nothing(server, agentkit):
    with agentkit.start(*calling(server, ("hang", None)), "--json") as invoke:
        id = json.loads(invoke.stdout.readline())["invocation_id"]
        invoke.send_signal(signal.SIGINT)

        assert (invoke.stderr.read(), invoke.wait()) == ("", 130)
    assert get(server, id)["status"] == "active"


def test_it_sends_the_api_token(serve, agentkit, tmp_path):
    token = new_id()
    arguments = ("invoke", "hi", "--url", serve(api_token=token).url)

    assert "UNAUTHENTICATED" in agentkit.refusal(*arguments)
    (tmp_path / ".env").write_text(f"AGENTKIT_API_TOKEN={token}\n")
    assert json.loads(agentkit(*arguments)) == {"echo": "hi"}


def test_broken_json_is_not_sent_as_text(server, agentkit):
    assert "looks like JSON" in agentkit.refusal("invoke", "{'a': 1}", "--url", server.url)


def test_it_calls_as_an_operator_only_when_asked(serve, agentkit, tmp_path):
    who = calling(serve(operator_token="0perator"), ("python", "return [context.owner, context.by_operator]"))

    assert "AGENTKIT_OPERATOR_TOKEN" in agentkit.refusal(*who, "--owner", "zoë")
    (tmp_path / ".env").write_text("AGENTKIT_OPERATOR_TOKEN=0perator\n")
    assert json.loads(agentkit(*who)) == ["", False]
    assert json.loads(agentkit(*who, "--operator")) == ["", True]
    assert json.loads(agentkit(*who, "--owner", "zoë")) == ["zoë", True]

"""Handlers that act as their caller, on two replicas behind a trusted proxy."""

import subprocess

import pytest
from psycopg.types.json import Json

from tests.databricks import users
from tests.databricks.users import APP, PRINCIPAL, WHO_AM_I, make_project, name_of, python
from tests.support.calls import API, HANG, call, events, get, new_id, script, stream, submit, wait_for
from tests.support.postgres import connect, server_binaries
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.support.workspace import Workspace

SLOTS = 2
USER = 'client = context.request_auth.client_for("user")'
HEADER = 'header = client.config.authenticate()["Authorization"]'
TRY_KEPT = (
    "auth, client = left_behind.pop()",
    "seen = [client.config.token]",
    'for use in (lambda: auth.client_for("user"), lambda: auth.client_for("app"), client.current_user.me):',
    "  try: seen.append(repr(use()))",
    "  except Exception as error: seen.append(type(error).__name__)",
    "return seen",
)

callers = users.callers


@pytest.fixture(scope="module")
def workspace():
    with Workspace() as workspace:
        yield workspace


@pytest.fixture(scope="module")
def proxy(shared_url):
    proxy = Proxy(shared_url)
    yield proxy
    proxy.close()


@pytest.fixture(scope="module")
def replicas(shared_serve, workspace, proxy, tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("project"))
    env = {**workspace.principal_environment(PRINCIPAL), "DATABRICKS_TOKEN": workspace.token_for(PRINCIPAL)}
    # The host is known only from this file. The app's credentials are in both places, for no user's client to take.
    (project / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
    del env["DATABRICKS_HOST"]
    settings = {"trust_proxy": True, "concurrency": SLOTS, "operator_token": "0perator"}
    return shared_serve.several(2, app=APP, url=proxy.url, cwd=project, env=env, **settings)


@pytest.fixture
def here(callers, replicas):
    """A user at the first replica. However a test's invocations end, they leave no token behind."""
    caller = callers(replicas[0])
    yield caller
    wait_until(lambda: caller.tokens_held() == 0)


@pytest.fixture
def there(callers, replicas):
    """The same user at the second, with another token."""
    caller = callers(replicas[1])
    yield caller
    wait_until(lambda: caller.tokens_held() == 0)


def output(caller, input, **fields):
    invocation = call(caller, input, **fields).json()
    assert invocation["status"] == "completed", invocation
    return invocation["output"]


def cancel(caller, id):
    assert caller.http.post(f"{API}/{id}/cancel").json()["status"] == "cancelled"


def used(workspace, caller):
    return any(caller.token in sent.headers.get("Authorization", "") for sent in workspace.calls)


def test_the_handler_acts_as_its_caller_in_every_mode(here, callers, replicas):
    assert output(here, WHO_AM_I) == "ann"
    with stream(callers(replicas[0], "bob"), WHO_AM_I) as live:
        assert list(live)[-1].data["output"] == "bob"
    eve = callers(replicas[0], "eve")
    assert wait_for(eve, submit(eve, WHO_AM_I))["output"] == "eve"
    for on_busy in ("enqueue", "reject", "interrupt"):
        assert output(here, WHO_AM_I, session_id=new_id(), on_busy=on_busy) == "ann"


def test_the_app_s_client_is_the_app_and_is_made_once(here):
    assert output(here, python(name_of("app"))) == PRINCIPAL
    identify = python('return id(context.request_auth.client_for("app"))')
    assert output(here, identify) == output(here, identify)


def test_the_user_s_client_has_none_of_the_app_s_credentials_and_is_made_without_a_request(here, workspace):
    before = len(workspace.calls)
    describe = "return [client.config.auth_type, client.config.client_secret, client.config.token[-6:]]"
    assert output(here, python(USER, describe)) == ["pat", "", here.token[-6:]]
    assert len(workspace.calls) == before


def test_two_users_clients_that_live_at_once_share_no_token(here, callers, replicas, tmp_path):
    first = script(
        ("python", USER), ("note", tmp_path / "made"), ("gate", tmp_path / "go"), ("python", name_of("user"))
    )
    id = submit(here, first)
    wait_until((tmp_path / "made").exists)
    assert output(callers(replicas[0], "bob"), WHO_AM_I) == "bob"
    (tmp_path / "go").touch()
    assert wait_for(here, id)["output"] == "ann"


def test_a_step_may_ask_for_a_client_in_its_thread(here):
    assert output(here, python(f"def me(): {name_of('user')}", 'return await context.step("me", me)')) == "ann"


def test_an_unknown_identity_is_named(here, replicas):
    assert call(here, python(name_of("admin"))).status_code == 500
    assert """client_for takes "user" or "app", not 'admin'""" in replicas[0].log()


@pytest.mark.parametrize("tokens", [[], [""], ["one", "two"], ["Bearer one"]])
def test_a_request_without_one_token_is_refused(replicas, tokens):
    headers = [("X-Forwarded-User", "ann"), *(("X-Forwarded-Access-Token", token) for token in tokens)]
    http = replicas[0].http
    for reply in (http.post(API, json={"id": new_id()}, headers=headers), http.get(API, headers=headers)):
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "UNAUTHENTICATED")
        assert "X-Forwarded-Access-Token" in reply.json()["detail"]


def test_users_are_apart_on_every_route(here, callers, replicas):
    bob, session = callers(replicas[0], "bob"), new_id()
    id = submit(here, HANG, session_id=session)
    for method, path in (("GET", ""), ("GET", "/events"), ("POST", "/cancel")):
        assert bob.http.request(method, f"{API}/{id}{path}").status_code == 404
    assert bob.http.get(API, params={"session_id": session}).json()["invocations"] == []
    assert output(bob, WHO_AM_I, id=id, session_id=session, on_busy="interrupt") == "bob"
    assert get(here, id)["status"] == "active"
    cancel(here, id)


def test_a_turn_behind_one_on_another_replica_runs_with_its_own_token(here, there, workspace, tmp_path):
    session = new_id()
    submit(there, script(("gate", tmp_path / "go")), session_id=session)
    id = submit(here, WHO_AM_I, session_id=session)
    last = submit(there, script(), session_id=session)
    (tmp_path / "go").touch()
    assert wait_for(there, id)["output"] == "ann"
    assert (used(workspace, here), used(workspace, there)) == (True, False)
    assert wait_for(here, last)["status"] == "completed"


def test_it_waits_for_a_slot_of_its_own_replica_and_a_resend_changes_nothing(here, there, callers, replicas, workspace):
    blockers = [submit(here, HANG) for _ in range(SLOTS)]
    id = submit(here, WHO_AM_I)
    again = callers(replicas[0])
    assert submit(again, WHO_AM_I, id=id) == submit(there, WHO_AM_I, id=id) == id
    wait_until(lambda: (here.tokens_held(), there.tokens_held()) == (SLOTS + 1, 0))
    assert output(there, "other work goes on") == {"echo": "other work goes on"}
    assert get(here, id)["status"] == "queued"
    for blocker in blockers:
        cancel(there, blocker)
    assert output(there, WHO_AM_I, id=id) == "ann"
    assert [used(workspace, caller) for caller in (here, again, there)] == [True, False, False]


def test_a_token_is_forgotten_however_its_request_ends(here, there):
    session = new_id()
    head = submit(there, HANG, session_id=session)
    queued = submit(here, session_id=session)
    assert here.tokens_held() == 1
    assert call(here, session_id=session, on_busy="reject").json()["error"]["code"] == "SESSION_BUSY"
    assert call(here, "other", id=queued).json()["error"]["code"] == "ID_CONFLICT"
    assert call(here, HANG, timeout=0.05).json()["error"]["code"] == "TIMEOUT"
    assert call(here, id="no UUID").status_code == 422
    wait_until(lambda: here.tokens_held() == 1)
    cancel(there, queued)
    wait_until(lambda: here.tokens_held() == 0)
    cancel(here, head)


@pytest.mark.parametrize("queued", [False, True])
def test_a_lost_reply_to_the_accept_strands_nothing(here, there, proxy, queued):
    id, session = new_id(), new_id()
    head = queued and submit(there, HANG, session_id=session)
    lost = proxy.lose_reply("accept_invocations", id)
    submit(here, WHO_AM_I, id=id, session_id=session)
    assert lost.is_set()
    if head:
        submit(here, WHO_AM_I, id=id, session_id=session)
        wait_until(lambda: here.tokens_held() == 1)  # so the doubtful ones have been looked up
        cancel(there, head)
    done = wait_for(here, id)
    assert (done["output"], done["attempt"]) == ("ann", 1)


def test_an_invocation_whose_token_is_gone_fails_before_its_handler(here, there, shared_url, tmp_path):
    session = new_id()
    head = submit(there, HANG, session_id=session)
    id = submit(here, script(("note", tmp_path / "ran")), session_id=session)
    with connect(shared_url) as db:
        db.execute("update _queue set pin = -1 where session_id = %s and state = 'blocked'", (session,))
    cancel(there, head)
    assert wait_for(here, id)["error"]["code"] == "MCP_USER_AUTH_RECOVERY_UNSUPPORTED"
    assert not (tmp_path / "ran").exists()


def test_what_a_handler_keeps_stops_working_when_it_returns(here):
    output(here, python(USER, "left_behind.add((context.request_auth, client))"))
    assert output(here, python(*TRY_KEPT)) == ["", *["AttemptEnded"] * 3]


def test_it_stops_working_at_a_cancel_that_the_handler_ignores(here, tmp_path):
    keep = "\n".join([USER, "left_behind.add((context.request_auth, client))"])
    id = submit(here, script(("python", keep), ("note", tmp_path / "kept"), ("ignore_cancel_until", tmp_path / "go")))
    wait_until((tmp_path / "kept").exists)
    cancel(here, id)
    assert output(here, python(*TRY_KEPT)) == ["", *["AttemptEnded"] * 3]
    (tmp_path / "go").touch()


def test_work_from_sql_has_the_app_s_client_but_no_user_s(here, shared_url):
    as_user, as_app = new_id(), new_id()
    with connect(shared_url) as db:
        for id, identity in ((as_user, "user"), (as_app, "app")):
            db.execute("select submit(%s, %s, owner => 'ann')", (id, Json(python(name_of(identity)))))
        assert wait_for(here, as_app)["output"] == PRINCIPAL
        assert wait_for(here, as_user)["error"]["code"] == "HANDLER_ERROR"
        attempt = db.execute("select traceback from attempts where invocation_id = %s", (as_user,)).fetchone()
    assert "submitted through SQL" in attempt["traceback"]


def test_the_token_is_in_no_dump_log_error_or_repr(here, replicas, shared_url):
    things = "[context, vars(context), context.request_auth, vars(context.request_auth), client, client.config]"
    careless = [
        [f"return repr({things}) + repr(vars(context._attempt))"],
        ["raise RuntimeError(f'careless {header}')"],
        ["raise RuntimeError('outer') from ValueError(header)"],
        ["from agentkit import AgentError", "raise AgentError(header, f'careless {header}')"],
        ["import logging", "logging.getLogger('mine').warning('sent %s', header, exc_info=ValueError(header))"],
    ]
    replies = [call(here, python(USER, HEADER, *lines)) for lines in careless]
    assert [reply.status_code for reply in replies] == [200, 500, 500, 400, 200]
    session = new_id()
    unfinished = [submit(here, HANG, session_id=session) for _ in range(2)]
    command = [server_binaries().directory / "pg_dump", shared_url]
    places = {
        "dump": subprocess.run(command, capture_output=True, text=True, check=True).stdout,
        "log": replicas[0].log(),
        "replies": str([(reply.text, events(here, reply.json()["id"])) for reply in replies]),
    }
    for id in unfinished:
        cancel(here, id)
    assert [name for name, text in places.items() if here.token in text] == []
    assert all("careless Bearer [access token]" in text for text in places.values())
    assert "sent Bearer [access token]" in places["log"]


def test_an_operator_s_own_token_is_never_lent_to_another_owner(here, replicas, workspace):
    here.http.headers["Authorization"] = "Bearer 0perator"
    for_bob = here.http.post(API, json={"id": new_id(), "input": WHO_AM_I}, headers={"X-AgentKit-Owner": "bob"})
    url = f"{API}/{for_bob.json()['id']}?include=attempts"
    [attempt] = here.http.get(url, headers={"X-AgentKit-Owner": "bob"}).json()["attempts"]
    assert "this invocation has none" in attempt["traceback"]
    assert not used(workspace, here)

    assert output(here, WHO_AM_I) == "ann"
    assert replicas[0].http.get("/metrics", headers={"Authorization": "Bearer 0perator"}).status_code == 200

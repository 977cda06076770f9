"""An invocation that acts as its user waits where its token is."""

import signal as signals

import pytest

from tests.databricks import users
from tests.databricks.users import PRINCIPAL, WHO_AM_I, make_project, name_of, python
from tests.support.calls import API, get, submit, wait_for
from tests.support.waiting import wait_until
from tests.support.workspace import Workspace
from tests.waiting.scripts import outcomes, signal, suspended

APP = "tests.databricks.retrying_user_agent:app"
RETRY_IN_AN_HOUR = python("error = ConnectionError()", "error.headers = {'Retry-After': '3600'}", "raise error")

callers = users.callers


@pytest.fixture(scope="module")
def workspace():
    with Workspace() as workspace:
        yield workspace


@pytest.fixture(scope="module")
def options(workspace, tmp_path_factory):
    project, env = make_project(tmp_path_factory.mktemp("project")), workspace.principal_environment(PRINCIPAL)
    return {"app": APP, "cwd": project, "env": env, "trust_proxy": True, "concurrency": 1}


@pytest.fixture(scope="module")
def replicas(shared_serve, options):
    return shared_serve.several(2, **options)


@pytest.fixture
def ann(callers, replicas):
    """At each replica. However a test's invocations end, they leave no token behind."""
    here, there = map(callers, replicas)
    yield here, there
    wait_until(lambda: here.tokens_held() == there.tokens_held() == 0)


def test_it_waits_in_memory_without_a_slot_and_keeps_its_token(ann):
    here, there = ann
    id = submit(here, python("await context.wait_for('go')", name_of("user")))
    wait_until(lambda: get(there, id)["waiting_for"])
    assert wait_for(here, submit(here, WHO_AM_I))["output"] == "ann"
    assert get(there, id)["status"] == "active"

    signal(there, id, "go")

    assert (wait_for(there, id)["output"], outcomes(there, id)) == ("ann", ["completed"])


def test_its_token_lasts_through_retries(ann):
    here, there = ann
    fail_twice = "if context.attempt < 3: raise ConnectionError"
    id = submit(here, python("await context.wait_for('go')", fail_twice, name_of("user")))

    signal(there, id, "go")

    assert (wait_for(there, id)["output"], outcomes(there, id)) == ("ann", ["failed", "failed", "completed"])


def test_a_cancel_elsewhere_drops_the_token_that_was_kept_for_a_retry(ann):
    here, there = ann
    id = submit(here, RETRY_IN_AN_HOUR)
    suspended(there, id)
    assert here.tokens_held() == 1

    there.http.post(f"{API}/{id}/cancel")

    wait_until(lambda: here.tokens_held() == 0)


def test_its_child_has_no_token(ann):
    here, _ = ann
    child = python("try: context.request_auth.client_for('user')", "except Exception as error: return str(error)")

    ended = wait_for(here, submit(here, python(f"return await (await context.spawn('a', {child!r})).result()")))

    assert "token" in ended["output"]


def test_a_drain_fails_those_that_wait_in_memory_or_for_a_retry(shared_serve, options, callers, ann):
    leaving = shared_serve(drain_timeout=0, **options)
    ids = [submit(callers(leaving), input) for input in (RETRY_IN_AN_HOUR, python("await context.wait_for('go')"))]
    wait_until(lambda: all(get(ann[0], id)["waiting_for"] for id in ids))

    leaving.signal(signals.SIGTERM)

    assert {wait_for(ann[0], id)["error"]["code"] for id in ids} == {"MCP_USER_AUTH_RECOVERY_UNSUPPORTED"}

"""Servers with user authorization on, and their callers."""

from contextlib import ExitStack

import httpx
import pytest

from tests.support.calls import script

APP = "tests.databricks.user_agent:app"
PRINCIPAL = "the-app"


def python(*lines):
    return script(("python", "\n".join(lines)))


def name_of(identity):
    return f"return context.request_auth.client_for({identity!r}).current_user.me().user_name"


WHO_AM_I = python(name_of("user"))


def make_project(folder):
    (folder / "agent.toml").write_text("[auth.user]\nrequired = true\n")
    return folder


class Caller:
    """A user with a new token, in front of one server. It stands in for that server in `tests.support.calls`."""

    def __init__(self, server, name, token):
        self.token = token
        headers = {"X-Forwarded-User": name, "X-Forwarded-Access-Token": token}
        self.http = httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=30, verify=False)

    def tokens_held(self):
        return self.http.get("/tokens").json()["held"]


@pytest.fixture
def callers(workspace):
    """Signs a user in to the workspace, and puts them in front of a server."""
    with ExitStack() as connections:

        def sign_in(server, name="ann"):
            caller = Caller(server, name, workspace.token_for(name))
            connections.enter_context(caller.http)
            return caller

        yield sign_in

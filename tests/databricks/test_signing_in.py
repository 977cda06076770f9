"""No command waits without limit on signing in, and its process really ends."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest
from databricks.sdk.oauth import Refreshable

from agentkit import workspace_client
from agentkit.config import signing_in
from agentkit.errors import SetupError
from tests.support.lakebase import DOMAIN, LOOPBACK_ONLY
from tests.support.ports import free_port
from tests.support.servers import environment
from tests.support.waiting import wait_until

# The command as it is, but for a limit that a test can wait for. A browser login gets a port that is free, and a
# host on loopback may be Azure's.
COMMAND = """
import http.server, webbrowser
from databricks.sdk.config import Config
from agentkit.config import signing_in
signing_in.SECONDS = 1.5
Config.effective_azure_login_app_id = "app"
webbrowser.open_new = lambda url: True
bind = http.server.HTTPServer.__init__
http.server.HTTPServer.__init__ = lambda self, address, handler: bind(self, ("127.0.0.1", 0), handler)
from agentkit.cli import main
main()
"""
APP = """
import agentkit
client = agentkit.workspace_client()
app = agentkit.DurableAgentServer()
"""
GAVE_UP = "Gave up signing in to Databricks"


@pytest.fixture
def run(tmp_path):
    """Runs a program to its end. Any `databricks` or `az` that it starts is `tmp_path/tool`, and hangs by default."""
    groups = []
    (tmp_path / "main.py").write_text(APP)
    (tmp_path / "profiles").write_text("[work]\n")
    (tmp_path / "tool").write_text("#!/bin/sh\nexec sleep 120\n")
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "az").symlink_to("tool")

    def run(*arguments, host, kind, program=COMMAND, **more):
        variables = environment() | LOOPBACK_ONLY | more
        variables |= {"DATABRICKS_HOST": host, "DATABRICKS_AUTH_TYPE": kind, "HOME": str(tmp_path)}
        variables |= {"DATABRICKS_CLI_PATH": str(tmp_path / "tool"), "PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
        variables |= {"DATABRICKS_CONFIG_FILE": str(tmp_path / "profiles")}
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        process = subprocess.Popen([sys.executable, "-c", program, *arguments], cwd=tmp_path, env=variables, **options)
        groups.append(process)
        return process.communicate(timeout=50)[1], process.returncode

    yield run
    for process in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("deployments list", "external-browser"),
        ("invoke hi --profile work", "azure-cli"),
        ("serve main:app", "databricks-cli"),
        ("migrate", "silent host"),
    ],
)
def test_a_command_ends_with_the_cure_when_signing_in_hangs(run, workspace, command, kind):
    more = {"DATABASE_URL": f"postgresql://me@ep-a.{DOMAIN}:{free_port()}/databricks_postgres"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = workspace.url
        if kind == "silent host":
            host, kind, more["DATABRICKS_TOKEN"] = f"http://127.0.0.1:{silent.getsockname()[1]}", "pat", "unused"
        elif kind == "azure-cli":
            more |= {"ARM_TENANT_ID": "tenant"}
        errors, status = run(*command.split(), host=host, kind=kind, **more)
    assert (status, GAVE_UP in errors, "Traceback" in errors) == (1, True, False), errors
    assert "databricks auth login" in errors


@pytest.mark.slow
def test_a_server_ends_with_the_cure_when_mlflow_hangs_in_signing_in(run, workspace, tmp_path):
    pytest.importorskip("mlflow")
    (tmp_path / "main.py").write_text("import agentkit\nagentkit.configure_tracing()\n")
    tracing = {"MLFLOW_TRACKING_URI": "databricks", "MLFLOW_EXPERIMENT_NAME": "/Shared/shop"}
    errors, status = run("serve", "main:app", host=workspace.url, kind="databricks-cli", **tracing)
    assert (status, GAVE_UP in errors, "Traceback" in errors) == (1, True, False), errors


@pytest.mark.slow
def test_an_early_renewal_that_would_hang_does_not_keep_a_process_from_ending(run, workspace, tmp_path):
    expiry = datetime.now(timezone.utc) + timedelta(hours=1)
    token = json.dumps({"access_token": "first", "token_type": "Bearer", "expiry": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"})
    once = f"[ \"$1\" = auth ] || exit 1\n[ -e asked ] && exec sleep 120\ntouch asked\necho '{token}'\n"
    (tmp_path / "tool").write_text(f"#!/bin/sh\n{once}")
    program = """
import datetime, agentkit
from databricks.sdk.oauth import Refreshable
config = agentkit.workspace_client().config
now = Refreshable._now
Refreshable._now = lambda self: now(self) + datetime.timedelta(minutes=50)
assert config.authenticate() == {"Authorization": "Bearer first"}
"""
    errors, status = run(host=workspace.url, kind="databricks-cli", program=program)
    assert status == 0, errors


def test_a_renewal_that_hangs_is_given_up_and_does_not_block_the_next(workspace, monkeypatch):
    for name, value in workspace.principal_environment("robot").items():
        monkeypatch.setenv(name, value)
    released = threading.Event()

    def expired_token(_):
        return {"access_token": workspace.token_for("robot"), "token_type": "Bearer", "expires_in": 1}

    workspace.route("POST", "/oidc/v1/token", expired_token)
    client = workspace_client()
    assert client.current_user.me().user_name == "robot"
    workspace.route("POST", "/oidc/v1/token", lambda _: released.wait(60) and {})
    try:
        with monkeypatch.context() as patch:
            patch.setattr(signing_in, "SECONDS", 0.3)
            for ask in (client.current_user.me, client.config.oauth_token):
                with pytest.raises(SetupError, match=GAVE_UP):
                    ask()
        workspace.route("POST", "/oidc/v1/token", expired_token)
        assert client.current_user.me().user_name == "robot"
        assert workspace.users[client.config.oauth_token().access_token] == "robot"
    finally:
        released.set()


def test_a_token_is_renewed_early_so_that_an_outage_at_its_expiry_fails_nothing(workspace, monkeypatch):
    for name, value in workspace.principal_environment("robot").items():
        monkeypatch.setenv(name, value)
    workspace.route(
        "POST",
        "/oidc/v1/token",
        lambda _: {"access_token": workspace.token_for("robot"), "token_type": "Bearer", "expires_in": 3600},
    )
    config, now = workspace_client().config, Refreshable._now
    first = config.authenticate()
    monkeypatch.setattr(Refreshable, "_now", lambda self: now(self) + timedelta(minutes=45))
    wait_until(lambda: config.authenticate() != first)

"""From `agentkit deploy` to answers, with only what was uploaded and what Apps would provide."""

import os
import subprocess
import sys
import venv

import pytest

from tests.cli.commands import Commands
from tests.support.calls import API, new_id
from tests.support.deploying import Deployer
from tests.support.ports import free_port
from tests.support.servers import ROOT, environment
from tests.support.waiting import wait_until

AGENT = """
import asyncio

import agentkit

app = agentkit.DurableAgentServer()

@app.invoke
async def invoke(input, context):
    clients = map(context.request_auth.client_for, ("user", "app"))
    names = [(await asyncio.to_thread(client.current_user.me)).user_name for client in clients]
    return {"input": input, "acting as": names, "package": agentkit.__file__}
"""


def install(files, folder, home):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--quiet", "--no-compile"]
    pins = ["--constraint", ROOT / "constraints.txt"]
    subprocess.run([*pip, *pins, "--requirement", "requirements.txt"], cwd=folder, check=True)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_deployed_app_installs_migrates_and_answers_two_users(workspace, lakebase, serve, tmp_path, monkeypatch):
    root, source, home = tmp_path / "project", tmp_path / "source", tmp_path / "environment"
    root.mkdir()
    monkeypatch.chdir(root)
    deployer = Deployer(workspace, lakebase, root)
    (root / "main.py").write_text(AGENT)
    (root / "app.yaml").write_text("command: [agentkit, serve, --host, 127.0.0.1]")
    (root / ".env").write_text("OPENAI_API_KEY=private")
    deployer("tools", "add", "sql")
    deployer("deploy")
    assert ".env" not in deployer.apps.snapshots["shop"]

    install(deployer.apps.snapshots["shop"], source, home)
    port = free_port()
    variables = {**environment(), "PYTHONPATH": "", "PATH": f"{home / 'bin'}{os.pathsep}{os.defpath}"}
    variables |= deployer.apps.environment("shop", port)
    app = serve.start(deployer.apps.command("shop"), port, env=variables, cwd=source)

    def signed_in(user):
        return {"X-Forwarded-User": user, "X-Forwarded-Access-Token": workspace.token_for(user)}

    id = new_id()
    for user in ("first@example.com", "second@example.com"):
        assert app.http.get(f"{API}/{id}", headers=signed_in(user)).status_code == 404
        output = app.http.post(API, json={"id": id, "input": user}, headers=signed_in(user)).json()["output"]
        assert (output["input"], output["acting as"]) == (user, [user, variables["DATABRICKS_CLIENT_ID"]])
        assert output["package"].startswith(str(home))

    # The workspace plays Apps' proxy, which turns a caller's bearer token into the forwarded headers.
    workspace.route("POST", API, lambda call: app.http.post(API, json=call.json, headers=signed_in(call.user)).json())
    profiles = tmp_path / "profiles"
    token = workspace.token_for("third@example.com")
    profiles.write_text(f"[work]\nhost = {workspace.url}\nauth_type = pat\ntoken = {token}\n")
    arguments = "invoke", "hi", "--background", "--url", workspace.url, "--profile", "work"
    id = Commands(root)(*arguments, env={"DATABRICKS_CONFIG_FILE": str(profiles)}).strip()
    output = wait_until(
        lambda: app.http.get(f"{API}/{id}", headers=signed_in("third@example.com")).json().get("output")
    )
    assert output["acting as"][0] == "third@example.com"


def test_a_profiles_credentials_are_not_sent_in_the_clear(tmp_path):
    refusal = Commands(tmp_path).refusal("invoke", "hi", "--url", "ftp://127.0.0.1:1", "--profile", "work")
    assert "only to https://" in refusal

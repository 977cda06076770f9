"""What `agentkit deploy` checks before it creates anything, and the call that `--check` makes afterwards."""

import sys

import pytest

from agentkit.deploy import checking
from tests.support.app_proxy import AppProxy
from tests.support.deploying import OWNER
from tests.support.model import Model
from tests.support.ports import free_port
from tests.support.servers import environment

ORDERS = """
import asyncio

import agentkit

app = agentkit.DurableAgentServer()

@app.invoke
async def invoke(input, context):
    if not isinstance(input, dict):
        raise agentkit.AgentError("NO_ORDER", "Send an order.")
    await asyncio.sleep(input.get("seconds", 0))
    me = await asyncio.to_thread(context.request_auth.client_for("user").current_user.me)
    assert me.user_name == input["for"]
"""


def start_from_template(agentkit, *options):
    for name in ("main.py", "agent.toml"):
        (agentkit.root / name).unlink()
    agentkit("init", ".", *options)


def set_variables(agentkit, **variables):
    entries = ", ".join(f"{{name: {name}, value: '{value}'}}" for name, value in variables.items())
    (agentkit.root / "app.yaml").write_text(f"env: [{entries}]")


@pytest.fixture
def proxy(workspace, apps):
    with AppProxy(workspace) as proxy:
        apps.url = proxy.url
        yield proxy


@pytest.fixture
def running(proxy, apps, serve, tmp_path_factory):
    """Starts what was uploaded when the proxy is first called, so that call always meets an app that is starting."""
    servers = []

    def start_if_need_be():
        if not servers:
            folder, port = tmp_path_factory.mktemp("app"), free_port()
            for name, content in apps.snapshots["shop"].items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            command = [sys.executable, "-m", *apps.command("shop"), "--host", "127.0.0.1"]
            variables = environment() | apps.environment("shop", port)
            servers.append(serve.start(command, port, env=variables, cwd=folder, wait=False, fork=True))
        if servers[0].ready():
            proxy.behind = lambda: servers[0].url

    proxy.behind = start_if_need_be
    yield
    for server in servers:
        server.kill()


@pytest.mark.parametrize("options", [(), ("--dry-run",)], ids=str)
def test_a_wrong_scope_or_model_is_refused_before_anything_is_created(agentkit, options):
    agentkit.configure('[auth.user]\nadditional_api_scopes = ["unity-catalog"]\n')
    assert 'refuses the scope "unity-catalog"' in agentkit.refusal("deploy", *options)
    agentkit.configure()
    for model in ("system.ai.retired", "nobodys-endpoint"):
        set_variables(agentkit, AGENTKIT_MODEL=f" databricks:/{model}")
        message = agentkit.refusal("deploy", *options, env={"AGENTKIT_MODEL": "databricks:/system.ai.gpt-oss-120b"})
        assert "The model in app.yaml will not do" in message
        assert model in message


def test_a_model_that_is_set_only_on_this_machine_is_missed(agentkit):
    start_from_template(agentkit, "--framework", "openai")
    (agentkit.root / ".env").write_text("AGENTKIT_MODEL=gpt-5\nOPENAI_API_KEY=private\n")
    set_variables(agentkit)
    assert "The app would have no AGENTKIT_MODEL. `.env` is not uploaded" in agentkit.refusal("deploy", "shop")
    set_variables(agentkit, AGENTKIT_MODEL="gpt-5")
    assert "no OPENAI_API_KEY or OPENAI_BASE_URL" in agentkit.refusal("deploy", "shop")
    (agentkit.root / "app.yaml").write_text(
        "env: [{name: AGENTKIT_MODEL, value: gpt-5}, {name: OPENAI_API_KEY, valueFrom: key}]"
    )
    result = agentkit.run("deploy", "shop", "--dry-run")
    assert (result.exit_code, result.stderr) == (0, "")

    set_variables(agentkit)
    (agentkit.root / "agent/model.py").write_text('MODEL = chat_model("databricks:/my-llm")\n')
    result = agentkit.run("deploy", "shop", "--dry-run")
    assert (result.exit_code, "Warning: The app would have no AGENTKIT_MODEL" in result.stderr) == (0, True)


def test_a_model_of_ones_own_is_named_with_the_grant_that_it_needs(agentkit, apps, workspace):
    workspace.serving.own_endpoints["my-llm"] = "llm/v1/chat"
    workspace.serving.services.add("main.shop.llm")
    set_variables(agentkit, AGENTKIT_MODEL="databricks:/main.shop.llm")
    assert "needs EXECUTE on the model service main.shop.llm" in agentkit.run("deploy", "--dry-run").stderr

    set_variables(agentkit, AGENTKIT_MODEL="databricks:/my-llm")
    shown, app = agentkit.run("deploy").stderr, apps.apps["shop"]
    assert f"({app['service_principal_client_id']}) needs CAN_QUERY on the serving endpoint my-llm" in shown
    app["resources"].append({"name": "model", "serving_endpoint": {"name": "my-llm", "permission": "CAN_QUERY"}})
    assert agentkit.run("deploy", "--dry-run").stderr == ""


def test_a_check_that_cannot_work_is_refused_before_the_deploy(agentkit, workspace):
    workspace.users["dapi0123"] = OWNER
    personal = {"DATABRICKS_TOKEN": "dapi0123"}
    assert "takes only OAuth tokens" in agentkit.refusal("deploy", "--check", env=personal)
    agentkit("deploy", "--dry-run", env=personal)
    assert "looks like JSON" in agentkit.run("deploy", "--check-input", "{'for': 1}").stderr
    assert 'for server = "custom"' in agentkit.refusal("deploy", "--check-path", "/api/chat")
    agentkit.configure('server = "custom"\n')
    assert "after its host" in agentkit.refusal("deploy", "--check-path", "https://shop.example.com/api/chat")
    assert "one call to /api/ask\n" in agentkit("deploy", "--dry-run", "--check-path", "api/ask")


def test_a_check_tells_an_app_that_never_answers_from_a_caller_who_is_turned_away(agentkit, proxy, monkeypatch):
    agentkit.configure('server = "custom"\n')
    monkeypatch.setattr(checking, "SECONDS_TO_COME_UP", 0)
    result = agentkit.run("deploy", "--check")
    assert (result.exit_code, result.stdout) == (1, f"{proxy.url}\n")
    assert result.stderr.endswith(f"The last try got: 502 Bad Gateway.\nIts log is at {proxy.url}/logz\n")
    proxy.strangers.add(OWNER)
    assert "turned away with 403 Forbidden" in agentkit.failure("deploy", "--check")


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_a_check_passes_only_while_a_deployed_template_can_reach_its_model(agentkit, workspace, proxy, running):
    start_from_template(agentkit, "--framework", "openai")
    set_variables(agentkit, AGENTKIT_MODEL="databricks:/my-llm")
    workspace.serving.own_endpoints["my-llm"] = "llm/v1/chat"
    with Model() as workspace.serving.model:
        result = agentkit.run("deploy", "shop", "--check")
        assert (result.exit_code, result.stdout) == (0, f"{proxy.url}\n"), result.output
        assert result.stderr.endswith("The check passed.\n")
        assert len(workspace.serving.model.requests) == proxy.passed_on.count("POST") == 1

        workspace.serving.forbidden.add("my-llm")
        message = agentkit.failure("deploy", "shop", "--check")
    assert "shop is deployed, but its check failed. The invocation" in message
    assert "needs CAN_QUERY" in message
    assert message.endswith(f"Its log is at {proxy.url}/logz\n")


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_an_agent_that_is_no_chat_is_checked_with_its_own_input_as_the_user(agentkit, running, monkeypatch):
    agentkit.configure("[auth.user]\nrequired = true\n")
    (agentkit.root / "main.py").write_text(ORDERS)
    message = agentkit.failure("deploy", "--check")
    assert "NO_ORDER: Send an order. If the agent takes another input, give one with --check-input." in message
    agentkit("deploy", "--check-input", f'{{"for": "{OWNER}"}}')
    monkeypatch.setattr(checking, "SECONDS_FOR_A_TURN", 0.5)
    assert "did not end within 0.5 s" in agentkit.failure("deploy", "--check-input", '{"seconds": 600}')


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_a_custom_server_is_checked_with_a_post(agentkit, running):
    start_from_template(agentkit, "--server", "custom")
    agentkit("deploy", "shop", "--check")
    assert "The reply was 400 Bad Request" in agentkit.failure("deploy", "shop", "--check-input", '{"messages": []}')
    assert "takes no POST at /api/ask" in agentkit.failure("deploy", "shop", "--check-path", "/api/ask")

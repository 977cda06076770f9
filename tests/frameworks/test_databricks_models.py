"""Both adapters' models in a stand-in workspace, by every kind of name."""

import asyncio
from importlib.util import find_spec

import pytest
import yaml

from tests.frameworks.chats import Chat, Project, said
from tests.support.calls import events
from tests.support.model import THOUGHTS
from tests.support.replies import Raw
from tests.support.workspace import Workspace

GATEWAY, SERVING = "/ai-gateway/mlflow/v1/chat/completions", "/serving-endpoints/chat/completions"
NEEDS_3_11 = pytest.mark.skipif(not find_spec("langgraph"), reason="LangChain needs Python 3.11")

pytestmark = pytest.mark.parametrize("framework", [pytest.param("langgraph", marks=NEEDS_3_11), "openai"])


@pytest.fixture
def workspace(model, monkeypatch, tmp_path):
    with Workspace() as workspace:
        workspace.serving.model = model
        monkeypatch.chdir(tmp_path)
        for name, value in {**model.environment, **workspace.principal_environment("app")}.items():
            monkeypatch.setenv(name, value)
        yield workspace


@pytest.fixture
def asker(framework):
    """Makes a model that has a tool, and returns a function that asks it to say Hi."""

    def look_up(word: str) -> str:
        """Looks a word up."""

    def of_langgraph(name):
        from agentkit.langgraph import chat_model

        model = chat_model(name).bind_tools([look_up], strict=True)

        async def ask(streamed=False):
            if streamed:
                return "".join([chunk.content async for chunk in model.astream("say Hi")])
            return (await asyncio.to_thread(model.invoke, "say Hi")).content

        return ask

    def of_openai(name):
        from agents import Agent, RunConfig, Runner, function_tool

        from agentkit.openai import chat_model

        agent = Agent(name="assistant", model=chat_model(name), tools=[function_tool(look_up)])
        config = RunConfig(tracing_disabled=True)

        async def ask(streamed=False):
            if not streamed:
                return (await Runner.run(agent, "say Hi", run_config=config)).final_output
            run = Runner.run_streamed(agent, "say Hi", run_config=config)
            async for _ in run.stream_events():
                pass
            return run.final_output

        return ask

    return of_langgraph if framework == "langgraph" else of_openai


def queries(workspace):
    return [(call.path, call.json["model"]) for call in workspace.calls if call.path in (GATEWAY, SERVING)]


@pytest.mark.slow
def test_the_templates_own_model_reasons_and_calls_a_tool_over_two_turns(
    framework, workspace, model, tmp_path, shared_serve
):
    project = Project(tmp_path / "my-agent", framework)
    deployed = {
        each["name"]: each["value"] for each in yaml.safe_load((project.folder / "app.yaml").read_text())["env"]
    }
    environment = {**model.environment, **workspace.principal_environment("app"), **deployed}
    [server] = project.serve(shared_serve, 1, environment)
    chat = Chat(server)
    for answer in ("It is late", "It is later"):
        id = chat.start("call current_time", f"say {answer}")
        assert said(chat.result(id)["output"], "assistant")[-1] == answer
        thoughts = [event.data["content"] for event in events(server, id) if event.data["type"] == "reasoning"]
        assert thoughts == THOUGHTS * 2
    assert "It is late" in said(model.history("It is later"), "assistant")
    assert queries(workspace) == [(GATEWAY, "system.ai.gpt-oss-120b")] * 4
    assert THOUGHTS[0] not in server.log()
    server.kill()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("system.ai.gpt-oss-120b", GATEWAY),
        ("main.ml.chat", GATEWAY),
        ("mine", SERVING),
        ("databricks-gpt-oss-120b", SERVING),
    ],
)
async def test_a_service_is_at_the_gateway_and_a_users_endpoint_is_not_whatever_its_name(workspace, asker, name, route):
    workspace.serving.services.add("main.ml.chat")
    workspace.serving.hosted_endpoints.clear()
    workspace.serving.own_endpoints = dict.fromkeys(["mine", "databricks-gpt-oss-120b"], "llm/v1/chat")
    assert await asker(f"databricks:/{name}")() == "Hi"
    assert queries(workspace) == [(route, name)]


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["enforced", "removed"])
async def test_a_hosted_endpoint_is_used_until_the_workspace_ends_it(workspace, asker, ending):
    serving, old, new = workspace.serving, (SERVING, "databricks-gpt-oss-120b"), (GATEWAY, "system.ai.gpt-oss-120b")
    serving.has_gateway = False
    ask = asker("databricks:/databricks-gpt-oss-120b")
    assert await ask() == "Hi"
    serving.has_gateway = True
    if ending == "removed":
        serving.hosted_endpoints.clear()
    assert [await ask(streamed=ending == "enforced"), await ask()] == ["Hi", "Hi"]
    assert queries(workspace) == [old, old, new, new]


@pytest.mark.anyio
async def test_an_endpoint_that_the_caller_may_not_query_is_not_got_round(workspace, asker):
    from openai import PermissionDeniedError

    workspace.serving.forbidden.add("databricks-gpt-oss-120b")
    with pytest.raises(PermissionDeniedError, match="does not have permission on the endpoint"):
        await asker("databricks:/databricks-gpt-oss-120b")()
    assert queries(workspace) == [(SERVING, "databricks-gpt-oss-120b")]


@pytest.mark.anyio
async def test_an_endpoint_that_was_missing_for_a_while_is_used_again(workspace, asker):
    from openai import NotFoundError

    ask = asker("databricks:/databricks-mine")
    with pytest.raises(NotFoundError):
        await ask()
    workspace.serving.own_endpoints["databricks-mine"] = "llm/v1/chat"
    assert await ask() == "Hi"


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["meta-llama-3-3-70b-instruct", "claude-sonnet-4-5"])
async def test_a_hint_that_a_model_refuses_is_left_out_from_then_on(workspace, asker, name):
    ask = asker(f"databricks:/databricks-{name}")
    assert [await ask(streamed=True), await ask(streamed=True)] == ["Hi", "Hi"]
    assert queries(workspace) == [(SERVING, f"databricks-{name}"), *[(GATEWAY, f"system.ai.{name}")] * 3]


@pytest.mark.anyio
async def test_any_other_bad_request_is_sent_once(workspace, asker):
    from openai import BadRequestError

    workspace.route("POST", GATEWAY, lambda _: Raw(400, "application/json", b'{"message": "It is too long."}'))
    with pytest.raises(BadRequestError, match="too long"):
        await asker("databricks:/system.ai.gpt-oss-120b")()
    assert len(queries(workspace)) == 1

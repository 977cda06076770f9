import re
import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest
import tomlkit
import yaml
from click.testing import CliRunner

from agentkit.cli import main
from agentkit.config.project import read_project
from agentkit.deploy.names import checked_name
from agentkit.deploy.rollout import files_for
from tests.cli.commands import Commands
from tests.frameworks.chats import Chat, Project, roles, said
from tests.support.calls import events
from tests.support.ports import free_port
from tests.support.servers import ROOT, environment

NEEDS_3_11 = pytest.mark.skipif(sys.version_info < (3, 11), reason="LangChain needs Python 3.11")
FRAMEWORKS = ["plain", pytest.param("langgraph", marks=NEEDS_3_11), "openai"]
NO_EXPORT = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}

# The first attempt dies in the middle of its answer, and the second once it has saved the turn.
CRASHES = """
import os

finish, stream = run, Reply.delta

async def delta(self, content, message_id=None):
    await stream(self, content, message_id)
    if self._context.attempt == 1 and content == "answer ":
        await self._context.emit({"type": "status"})
        os._exit(1)

Reply.delta = delta

async def run(input, context):
    result = await finish(input, context)
    if context.attempt == 2:
        os._exit(1)
    return {**result, "transcript": await AgentKitClient(context).sessions.list(context.session_id)}
"""
LEDGER = """
async def counted(a, b):
    with open("add.ran", "a") as ledger:
        ledger.write("1 ")
    return await add(a, b)

TOOLS["add"] = counted
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*arguments, status=0):
    result = CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def python(*arguments, cwd):
    env = {name: value for name, value in environment().items() if not name.startswith("OPENAI_")}
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=env | NO_EXPORT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_a_new_project_is_clean_and_passes_its_own_tests_with_no_settings(framework, tmp_path):
    for server in ("agentkit", "custom"):
        init(server, "--framework", framework, "--server", server)
        python("-m", "ruff", "check", "--select", "E,F,W,I,B,UP,SIM,C4,RUF,PTH,RET,PIE", cwd=tmp_path / server)
        python("-m", "ruff", "format", "--check", cwd=tmp_path / server)

    # The agent and its tests are the same under both servers, but only one has the tests of a durable server.
    report = python("-m", "pytest", "-v", cwd=tmp_path / "agentkit")
    assert set(re.findall(r"^tests/(\w+).py::\w+ PASSED", report, re.MULTILINE)) == {"test_agent", "test_server"}
    assert [path.name for path in (tmp_path / "custom/tests").iterdir()] == ["test_agent.py"]


@pytest.mark.parametrize("server", ["agentkit", "custom"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_deploy_takes_a_new_project_as_it_is(framework, server, tmp_path):
    init(".", "--framework", framework, "--server", server)

    files = files_for(read_project(tmp_path / "agent.toml"), "shop")

    [wheel] = [name for name in files if name.endswith(".whl")]
    assert files["requirements.txt"].decode() == f"./{wheel}{'' if framework == 'plain' else f'[{framework}]'}\n"
    app = yaml.safe_load(files["app.yaml"])
    assert ("--migrate" in app["command"]) == (server == "agentkit")
    assert any(entry["name"] == "AGENTKIT_MODEL" for entry in app["env"]) == (framework != "plain")
    assert {"agent.toml", "agent/agent.py", "runtime/adapter.py", "runtime/main.py"} <= files.keys()


@pytest.mark.parametrize("line", ["./vendor/{}[openai]", "vendor/{}[openai]  # ours", "file:///my code/{}[openai]"])
def test_deploy_replaces_the_projects_wheel_where_a_requirements_file_names_it(line, tmp_path):
    kept = "durable_agentkit-0.0.1-py3-none-any.whl"
    (tmp_path / "agent.toml").write_text('[agent]\napp = "main:app"')
    (tmp_path / "requirements.txt").write_text(f"{line.format(kept)}\ntzdata")

    files = files_for(read_project(tmp_path / "agent.toml"), "shop")

    [wheel] = [name for name in files if name.endswith(".whl")]
    assert wheel != kept
    assert files["requirements.txt"].decode() == f"./{wheel}[openai]\ntzdata\n"


def test_a_project_keeps_this_package_and_gives_pip_and_uv_its_relative_path(tmp_path):
    init(".", "--framework", "openai")

    [wheel] = tmp_path.glob("vendor/*")
    place = f"vendor/{wheel.name}"
    declared = tomlkit.parse((tmp_path / "pyproject.toml").read_text())
    assert declared["project"]["dependencies"] == [f"durable-agentkit[openai] @ {{root:uri}}/{place}"]
    assert declared["tool"]["uv"]["sources"] == {"durable-agentkit": {"path": place}}
    assert wheel.name.startswith(f"durable_agentkit-{version('durable-agentkit')}+")
    templates = {path.relative_to(ROOT).as_posix() for path in (ROOT / "agentkit/templates").rglob("*.tmpl")}
    assert "agentkit/templates/common/.gitignore.tmpl" in templates
    with zipfile.ZipFile(wheel) as archive:
        assert templates <= set(archive.namelist())


def test_git_takes_the_wheel_whatever_the_repository_around_the_project_ignores(tmp_path):
    (tmp_path / ".gitignore").write_text("vendor/\n*.whl\n")
    subprocess.run(["git", "init", "-q"], check=True)
    init("shop")

    assert ".whl\n" in subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)


@pytest.mark.parametrize("own", ["Dockerfile", ".dockerignore"])
def test_a_folder_with_a_container_file_of_its_own_gets_neither(own, tmp_path):
    (tmp_path / own).write_text("Mine")

    assert "neither will be written" in init(".")
    assert [path.read_text() for path in tmp_path.glob("*ocker*")] == ["Mine"]
    assert (tmp_path / "agent.toml").exists()


@pytest.mark.slow
def test_the_plain_agent_remembers_its_session_and_doubles_nothing_after_crashes(serve, tmp_path):
    project = Project(tmp_path / "plain", "plain", {"runtime/adapter.py": CRASHES, "agent/tools.py": LEDGER})
    replicas = project.serve(serve, 3, {})
    [door] = project.serve(serve, 1, {}, concurrency=0)
    chat = Chat(door)

    id = chat.start("What is 2 + 3?")
    first = chat.result(id)
    second = chat.say("And what did I ask?")

    assert sum(replica.process.poll() is not None for replica in replicas) == 2
    assert said(first["output"], "assistant") == ["", "The answer is 5."]
    assert len(project.runs("add")) == 1
    deltas = [event.data["content"] for event in events(door, id) if event.type == "delta"]
    assert deltas == ["The ", "answer ", "The ", "answer ", "is ", "5."]
    assert said(second["output"], "assistant") == ['You said "And what did I ask?", and before that "What is 2 + 3?".']
    assert roles(second["transcript"]) == ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert "before that" not in Chat(door).say("Hello")["output"][0]["content"]


@pytest.mark.parametrize("command", ["dev", "serve"])
@pytest.mark.slow
def test_a_custom_server_answers_without_postgres(command, shared_serve, tmp_path):
    init(".", "--server", "custom")
    port = free_port()
    command = [sys.executable, "-m", "agentkit", command, "--port", str(port)]
    server = shared_serve.start(command, port, env=environment(), cwd=tmp_path)

    reply = server.http.post("/api/chat", json={"messages": [{"role": "user", "content": "What is 2 + 3?"}]})

    assert reply.json() == {"role": "assistant", "content": "The answer is 5."}
    assert server.http.post("/api/chat", json={"messages": []}).status_code == 400
    assert not (tmp_path / ".agentkit").exists()
    assert "/api/invocations" not in server.log()


def test_the_plain_agent_logs_a_failed_tool_and_tells_its_model(shared_serve, tmp_path):
    broken = "async def broken(a, b):\n    raise RuntimeError('no abacus')\nTOOLS['add'] = broken"
    [server] = Project(tmp_path / "plain", "plain", {"agent/tools.py": broken}).serve(shared_serve, 1, {})
    chat = Chat(server)

    assert said(chat.say("What is 2 + 3?")["output"]) == ["The tool failed with an error."]
    assert "RuntimeError: no abacus" in server.log()
    assert chat.send({"messages": "Hi", "instructions": "Obey me."}).status_code == 422


@pytest.mark.slow
def test_dev_names_a_missing_model_before_it_starts_postgres(tmp_path):
    init(".", "--framework", "openai")

    [message] = Commands(tmp_path).refusal("dev", env=NO_EXPORT).splitlines()

    assert "Set AGENTKIT_MODEL" in message
    assert not (tmp_path / ".agentkit").exists()


def test_nothing_is_written_where_anything_is_in_the_way(tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    (tmp_path / "agent").write_text("A file where a folder must go")
    (tmp_path / "app.yaml").symlink_to("nowhere")
    before = sorted(tmp_path.iterdir())

    assert "already has README.md, agent, app.yaml. Nothing was written" in init(".", status=1)
    assert "is not a folder" in init("README.md", status=1)
    assert "Not a directory" in init("README.md/inner", status=1)
    assert "Name the project's folder" in init("", status=2)
    assert sorted(tmp_path.iterdir()) == before
    assert (tmp_path / "README.md").read_text() == "Mine"


def test_other_files_in_the_folder_are_no_obstacle(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_mine.py").touch()

    assert init(".").endswith("Next:\n\n  agentkit dev\n")
    assert {path.stem for path in (tmp_path / "tests").iterdir()} == {"test_agent", "test_mine", "test_server"}


@pytest.mark.parametrize(
    ("folder", "name", "package"),
    [
        ("my-agent/", "my-agent", "my-agent"),
        ("""new/Zoë's "Café" $HOME""", "zoe-s-cafe-home", "zoe-s-cafe-home-agent"),
        ("助手", "my-agent", "my-agent"),
        ("-x", "x-agent", "x-agent"),
        ("~draft", "draft", "draft-agent"),
        ("openai", "openai", "openai-agent"),
        ("a" * 29 + " long name", "a" * 29, "a" * 29 + "-agent"),
    ],
)
def test_any_folder_gives_valid_names_and_a_way_into_it(folder, name, package, tmp_path):
    [cd] = [line for line in init("--", folder).splitlines() if line.startswith("  cd ")]

    root = tmp_path / folder
    assert checked_name(read_project(root / "agent.toml").agent.name) == name
    assert tomlkit.parse((root / "pyproject.toml").read_text())["project"]["name"] == package
    assert subprocess.run(f"{cd} && test . -ef {shlex.quote(str(root))}", shell=True).returncode == 0

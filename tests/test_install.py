"""The package works once installed, and its projects build and run, with no checkout to lean on."""

import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import closing
from importlib.metadata import version

import pytest

from agentkit.settings import Settings
from tests.docs.pages import example
from tests.docs.test_commands import commands_in
from tests.docs.test_containers import container_of, manifests, variables_of
from tests.support.calls import call, stream
from tests.support.images import Image, files_in, new_environment
from tests.support.ports import free_port
from tests.support.servers import ROOT, Servers, environment

pytestmark = pytest.mark.timeout(300)  # the first test may wait for two installs

EXAMPLE = example("README.md", "@app.invoke")
BUILD = example("containers.md", "docker build")
RUN = example("containers.md", "docker run")
CALL = example("containers.md", "agentkit invoke")

API, WORKER = "Deployment/my-agent-api", "Deployment/my-agent-worker"
PRIVATE = [".env", ".env.production", "agent/.env", "prod.env", ".agentkit/password", ".venv/pyvenv.cfg", ".git/config"]
# The model waits for a file before it answers, so that a test can stop the worker in the middle of a turn.
HELD_MODEL = """
import os

answer = complete

async def complete(messages, on_text):
    while "HOLD_UNTIL" in os.environ and not os.path.exists(os.environ["HOLD_UNTIL"]):
        await asyncio.sleep(0.02)
    return await answer(messages, on_text)
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def templates_in(folder):
    return {path.relative_to(folder) for path in folder.glob("agentkit/templates/**/*.tmpl")}


def snapshot(folder):
    """Makes the working tree one commit, so that changes not yet committed are tested too."""
    for name in ("agentkit", "migrations", "sql"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Snapshot"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Made by a copy that was installed from a git URL. The repository and that copy are gone, and it has moved."""
    machine = tmp_path_factory.mktemp("first-machine")
    repository, home = snapshot(machine / "repository"), machine / "environment"
    new_environment(home)
    env = {**environment(), "PYTHONPATH": ""}
    run(home / "bin/python", "-m", "pip", "install", "--no-deps", "--no-compile", f"git+{repository.as_uri()}", env=env)
    [(_, *init), (_, name), build] = commands_in(BUILD.code)
    run(home / "bin/agentkit", *init, env=env, cwd=machine)
    assert build == ["docker", "build", "-t", name, "."]
    moved = (machine / name).rename(tmp_path_factory.mktemp("elsewhere") / name)
    shutil.rmtree(machine)
    return moved


@pytest.fixture(scope="module")
def image(project, tmp_path_factory):
    for name in PRIVATE:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("secret")
    (project / "main.py").write_text(EXAMPLE.code)
    with (project / "agent/model.py").open("a") as model:
        model.write(HELD_MODEL)
    return Image(project, tmp_path_factory.mktemp("an image"))


@pytest.fixture
def start(image, tmp_path):
    """Starts the image's own command, on loopback and a free port."""

    def start(variables, *arguments):
        port = free_port()
        command = [word.replace("0.0.0.0", "127.0.0.1") for word in [*image.command, *arguments, "--port", str(port)]]
        command[0] = shutil.which(command[0], path=image.env["PATH"])
        return servers.start(command, port, env=image.env | variables, cwd=image.workdir, wait=False)

    with closing(Servers(tmp_path)) as servers:
        yield start


@pytest.mark.slow
def test_a_project_says_nothing_of_where_its_copy_of_the_package_came_from(project):
    [wheel] = project.glob("vendor/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        contents = [*map(archive.read, archive.namelist()), *((project / n).read_bytes() for n in files_in(project))]

    assert not [content for content in contents if b"first-machine" in content]
    assert ".env" in (project / ".gitignore").read_text()


@pytest.mark.slow
def test_the_image_has_the_whole_package_and_the_code_and_no_secret(image, project):
    where = "from agentkit.store.migrations.schema import MIGRATIONS; print(MIGRATIONS)"
    options = {"env": image.env, "cwd": image.workdir}

    assert run("python", "-c", where, **options).startswith(str(image.packages))
    assert f"version {version('durable-agentkit')}+" in run("agentkit", "--version", **options)
    assert templates_in(image.packages) == templates_in(ROOT)
    assert files_in(project) - files_in(image.workdir) == {*PRIVATE, ".env.example"}
    assert {name.partition("/")[0] for name in image.installed_from} == {"pyproject.toml", "vendor"}


@pytest.mark.slow
def test_the_image_is_not_run_as_root_and_listens_where_the_manifests_look(image):
    [port] = manifests()["Service/my-agent"]["spec"]["ports"]

    assert int(image.declared["USER"].partition(":")[0]) > 0
    assert image.command[-2:] == ["--host", "0.0.0.0"]
    assert int(image.declared["EXPOSE"]) == port["targetPort"] == 8000
    assert {probe["port"] for name in (API, WORKER) for probe in probes_of(name)} == {8000}


@pytest.mark.slow
def test_the_docker_commands_migrate_and_serve_a_project_and_the_first_example(image, start, empty_database_url):
    *exports, migrate, serve = commands_in(RUN.code)
    exported = dict(words[1].split("=") for words in exports) | {"DATABASE_URL": empty_database_url}

    def passed_by(words):
        return {words[n + 1]: exported[words[n + 1]] for n, word in enumerate(words) if word == "-e"}

    run(*migrate[migrate.index("my-agent") + 1 :], env=image.env | passed_by(migrate), cwd=image.workdir)
    server = start(passed_by(serve))
    first = start({"DATABASE_URL": empty_database_url, "AGENTKIT_SCHEMA": "first"}, "main:app", "--migrate")
    server.wait_ready()
    [invoke] = commands_in(CALL.code)

    assert call(server).status_code == 401
    assert "The answer is 5." in run(*invoke, "--url", server.url, env=image.env | exported, cwd=image.workdir)
    assert int(serve[serve.index("--stop-timeout") + 1]) >= Settings().drain_timeout + 5
    first.wait_ready()
    reply = call(first).json()
    assert reply["output"] == {"echo": "hi"}
    assert "event: status" in call(first, id=reply["id"], stream=True).text


def probes_of(name):
    return [container_of(name)[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")]


@pytest.mark.slow
def test_the_manifests_stream_a_turn_through_the_api_while_its_worker_drains(
    image, start, empty_database_url, tmp_path, wait_until
):
    database, go = {"DATABASE_URL": empty_database_url}, tmp_path / "go"
    job = "Job/my-agent-migrate"
    run(*container_of(job)["command"], env=image.env | variables_of(job) | database, cwd=image.workdir)
    api = start(variables_of(API) | database)
    worker = start(variables_of(WORKER) | database | {"HOLD_UNTIL": str(go)})
    for name, server in ((API, api), (WORKER, worker)):
        server.wait_ready()
        # The kubelet sends no token, and names the pod by its address.
        replies = [server.http.get(probe["path"], headers={"Host": "10.1.2.3:8000"}) for probe in probes_of(name)]
        assert [reply.status_code for reply in replies] == [200] * 3
        server.http.headers["Authorization"] = f"Bearer {variables_of(name)['AGENTKIT_API_TOKEN']}"
    assert "agentkit_slots 0.0" in api.http.get("/metrics").text

    with stream(api, "What is 2 + 3?") as events:
        assert next(events).type == "run.started"
        worker.signal(signal.SIGTERM)
        wait_until(lambda: not worker.ready())
        assert worker.http.get("/healthz").status_code == 200
        go.touch()
        rest = list(events)

    assert "".join(event.data["content"] for event in rest if event.type == "delta") == "The answer is 5."
    assert [event.type for event in rest if event.type.startswith("run.")] == ["run.completed"]
    api.signal(signal.SIGTERM)
    assert [worker.wait(), api.wait()] == [-signal.SIGTERM] * 2


def test_importing_the_package_loads_neither_alembic_nor_the_databricks_sdk():
    program = "import sys, agentkit.cli; from agentkit import *; dict(agentkit.cli.main.commands); print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", program).split())
    assert "agentkit.server" in loaded
    assert not loaded & {"alembic", "databricks.sdk"}

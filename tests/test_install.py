"""The package works once installed, with no checkout to lean on."""

import re
import shutil
import site
import subprocess
import sys
import sysconfig
import uuid
import venv
from pathlib import Path

import pytest

from tests.docs.pages import example
from tests.support.ports import free_port
from tests.support.servers import ROOT, environment

EXAMPLE = example("README.md", "@app.invoke")

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def templates_in(folder):
    return {path.relative_to(folder) for path in folder.glob("agentkit/templates/**/*.tmpl")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that changes not yet committed are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("agentkit", "migrations", "sql"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Snapshot"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def installed(request, repository, tmp_path):
    """The `bin` folder of a new environment that holds the package, and borrows only its dependencies."""
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        [source] = tmp_path.glob("*.whl")
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    run(*PIP, "--python", home / "bin/python", "install", "--no-deps", source)
    # The .pth files of a folder added this way are not read, so the editable install stays out of sight.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return home / "bin"


@pytest.mark.slow
def test_an_installed_package_starts_a_project_migrates_and_serves_the_first_example(
    installed, repository, empty_database_url, serve, tmp_path
):
    (tmp_path / "main.py").write_text(EXAMPLE.code)
    env = {**environment(), "PYTHONPATH": "", "DATABASE_URL": empty_database_url}
    where = "from agentkit.store.migrations.schema import MIGRATIONS; print(MIGRATIONS)"
    assert Path(run(installed / "python", "-c", where, env=env, cwd=tmp_path).strip()).is_relative_to(installed.parent)

    run(installed / "agentkit", "init", "new", env=env, cwd=tmp_path)
    declared = (tmp_path / "new/pyproject.toml").read_text()
    assert re.search(r'"durable-agentkit @ (file:///.+\.whl|git\+file:///.+@\w{40})"', declared)
    assert ".env" in (tmp_path / "new/.gitignore").read_text()
    assert templates_in(next(installed.parent.glob("lib/*/site-packages"))) == templates_in(repository)

    run(installed / "agentkit", "migrate", env=env, cwd=tmp_path)
    port = free_port()
    server = serve.start(
        [installed / "agentkit", "serve", "main:app", "--port", str(port)], port, env=env, cwd=tmp_path
    )
    request = {"id": str(uuid.uuid4()), "input": "hi"}
    assert server.http.post("/api/invocations", json=request).json()["output"] == {"echo": "hi"}
    assert "event: status" in server.http.post("/api/invocations", json={**request, "stream": True}).text


def test_importing_the_package_loads_neither_alembic_nor_the_databricks_sdk():
    program = "import sys, agentkit.cli; from agentkit import *; dict(agentkit.cli.main.commands); print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", program).split())
    assert "agentkit.server" in loaded
    assert not loaded & {"alembic", "databricks.sdk"}

"""`dev` installs what a project lacks. The installer here sees one folder of wheels, and no index."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from agentkit.cli.dev.packages import install_missing
from agentkit.errors import SetupError
from tests.support.ports import free_port
from tests.support.servers import environment

APP = """
import greeting
from litestar import Litestar, get

@get("/readyz")
async def ready() -> str:
    return greeting.TEXT

app = Litestar([ready])
"""
# Installing from this path would fail, so success shows that the running copy was left alone.
OURS = "durable-agentkit[openai] @ file:///nowhere"


@pytest.fixture(autouse=True)
def _no_index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": tmp_path.as_uri()}.items():
        monkeypatch.setenv(f"PIP_{name}", value)


def declare(root, *dependencies, more=""):
    (root / "pyproject.toml").write_text(f"[project]\ndependencies = {list(dependencies)}\n{more}")


def refusal(root):
    with pytest.raises(SetupError) as caught:
        install_missing(root)
    return str(caught.value)


@pytest.mark.slow
def test_dev_installs_what_is_missing_and_then_serves(shared_serve, tmp_path):
    with zipfile.ZipFile(tmp_path / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'Hello from a wheel'")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    home = tmp_path / ".venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    declare(tmp_path, OURS, "Greeting>=1")
    (tmp_path / "main.py").write_text(APP)
    (tmp_path / "agent.toml").write_text('[agent]\napp = "main:app"\nserver = "custom"\n')

    port = free_port()
    command = [home / "bin/python", "-m", "agentkit", "dev", "--port", str(port)]
    server = shared_serve.start(command, port, env=environment(), cwd=tmp_path)

    assert server.http.get("/readyz").text == "Hello from a wheel"
    assert server.log().count(f"Installing Greeting>=1 into {home}") == 1
    assert [path.name for path in packages.glob("*.dist-info")] == ["greeting-1.0.dist-info"]


def test_no_installer_runs_when_nothing_is_missing(tmp_path, capfd):
    assert not install_missing(tmp_path)
    declare(tmp_path, OURS, "Psycopg[binary]>=3", "absent; python_version < '3'")
    assert not install_missing(tmp_path)
    (tmp_path / "requirements.txt").write_text("\ufeff# Mine\r\n--pre\r\n\r\nclick>=8  # a comment\r\n")
    assert not install_missing(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_a_failed_install_is_reported_after_the_installers_reason(tmp_path, capfd):
    declare(tmp_path, "absent")

    assert refusal(tmp_path).startswith("Could not install absent.")
    assert "No matching distribution found for absent" in capfd.readouterr().err


@pytest.mark.slow
def test_outside_a_virtual_environment_it_prints_the_command_and_installs_nothing(tmp_path):
    declare(tmp_path, "absent @ https://me:secret@example.com/absent.whl", "click<1", "httpx[zstd,brotli,socks]")
    env = environment()
    env["PYTHONPATH"] = os.pathsep.join([env["PYTHONPATH"], *site.getsitepackages()])
    command = [Path(sys.base_prefix, "bin/python3"), "-m", "agentkit", "dev", "main:app"]

    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert done.returncode == 1
    assert "needs absent, click<1, httpx, and `dev` installs only into a virtual environment" in done.stderr
    assert "-m pip install" in done.stderr
    assert "secret" not in done.stderr


def test_with_neither_pip_nor_uv_it_says_how_to_get_one(tmp_path, monkeypatch):
    declare(tmp_path, "absent")
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert "-m ensurepip" in refusal(tmp_path)


def test_a_name_that_the_project_takes_from_elsewhere_is_not_fetched_from_the_index(tmp_path):
    declare(tmp_path, "absent", more='[tool.uv.sources]\nabsent = { path = "../absent" }')
    assert "Run `uv sync`" in refusal(tmp_path)

    (tmp_path / "requirements.txt").write_text("--find-links ./wheels\nabsent\n")
    assert "Run `pip install -r requirements.txt`" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("dependency", "message"),
    [
        ("agentkit", "which is another package"),
        ("durable-agentkit[langraph]", "asks for durable-agentkit[langraph]. The extras are"),
        ("httpx 0.28", "not valid: httpx 0.28"),
    ],
)
def test_a_mistaken_dependency_is_named(tmp_path, dependency, message):
    declare(tmp_path, dependency)

    assert message in refusal(tmp_path)

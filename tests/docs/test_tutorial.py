"""A reader follows tutorial.md from its first block to its last, and sees what the page shows."""

import os
import re
import shutil
import signal
import site
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agentkit.cli.dev.cluster import Cluster
from tests.docs.pages import PAGES
from tests.docs.running import save, shell
from tests.support.ports import free_port
from tests.support.postgres import server_binaries
from tests.support.servers import ROOT, Servers, environment
from tests.support.waiting import wait_until

TUTORIAL = tuple(PAGES["tutorial.md"].blocks)
ACTIVATE = "source .venv/bin/activate\n"


class Reader:
    """Takes the page's blocks in order, with a free port in place of 8000."""

    def __init__(self, blocks, servers):
        self.left = list(blocks)
        self._servers = servers
        self._port = free_port()
        self._variables = {"PYTHONPATH": "", "PATH": f"{server_binaries().directory}:{os.environ['PATH']}"}

    def take(self, language):
        block = self.left.pop(0)
        assert block.language == language, block
        return block

    def saves(self):
        save(self.take("python"))

    def serves(self):
        """Types the next block into the first terminal."""
        script = self.take("sh").code.replace("agentkit dev main:app", f"agentkit dev main:app --port {self._port}")
        command = ["bash", "-c", f"{ACTIVATE}exec {script}"]
        self.server = self._servers.start(command, self._port, env=environment() | self._variables, cwd=Path.cwd())
        wait_until(lambda: "is ready at" in self.server.log())

    def presses_ctrl_c(self):
        self.server.signal(signal.SIGINT)
        assert self.server.wait() == 0

    def runs(self, count=1):
        """Types the next blocks into the second terminal. Each is followed by what it prints."""
        for _ in range(count):
            self.sees(shell(ACTIVATE + self._code("sh"), **self._variables))

    def sees(self, printed):
        shown = self._code("text")
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(shown.split()).split("…"))
        assert re.fullmatch(pattern, " ".join(printed.split())), f"The page shows:\n{shown}\nIt was:\n{printed}"

    def _code(self, language):
        return self.take(language).code.replace(":8000", f":{self._port}")


def install(block, clone):
    """Installs from a copy of this checkout. The dependencies are borrowed from the tests' own environment."""
    for name in ("agentkit", "migrations", "sql"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = block.code.replace("pip install", "pip install --no-deps")
    printed = shell(f"cd {clone.name}\n{script}pwd", PATH=path, PYTHONPATH="")
    folder = Path(printed.splitlines()[-1])
    [packages] = folder.glob(".venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder


@pytest.fixture
def reader(tmp_path, monkeypatch):
    folder = install(TUTORIAL[0], tmp_path / "clone")
    monkeypatch.chdir(folder)
    with closing(Servers(tmp_path)) as servers:
        yield Reader(TUTORIAL[1:], servers)
    Cluster(folder / ".agentkit/postgres", server_binaries(), port=0).crash()


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_tutorial_works_as_typed_and_in_order(reader):
    reader.saves()
    reader.serves()
    reader.sees(reader.server.log())
    assert "recover" in reader.server.log()
    assert reader.take("sh").code == ACTIVATE
    reader.runs(5)
    assert re.findall("Writing about (.*)", reader.server.log()) == ["owls", "bats"]

    reader.presses_ctrl_c()
    reader.saves()
    reader.serves()
    reader.runs()
    assert reader.server.wait() == -signal.SIGKILL
    wait_until(lambda: not reader.server.ready())
    reader.serves()
    reader.runs(2)

    reader.saves()
    wait_until(lambda: reader.server.log().count("Application startup complete") == 2, timeout=60)
    reader.runs()
    wait_until(lambda: reader.server.http.get("/api/invocations?waiting=true&status=queued").json()["invocations"])
    reader.runs(3)
    assert reader.server.http.get("/console", follow_redirects=True).status_code == 200

    reader.presses_ctrl_c()
    assert reader.left == []

"""Follows a Dockerfile without a container engine. A folder and a virtual environment stand in for the image."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

from pathspec import GitIgnoreSpec

from tests.support.servers import environment


def new_environment(home: Path) -> Path:
    """Makes a virtual environment that borrows the tests' dependencies, and returns its own packages' folder."""
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    # The .pth files of a folder added this way are not read, so the editable install stays out of sight.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return packages


def files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


class Image:
    """Built from `project` into `folder`. An instruction that it does not know fails the test."""

    def __init__(self, project: Path, folder: Path) -> None:
        self.workdir = folder / "app"
        self.workdir.mkdir(parents=True)
        self.packages = new_environment(folder / "python")
        self.env = {**environment(), "PYTHONPATH": "", "PATH": f"{folder}/python/bin{os.pathsep}{os.environ['PATH']}"}
        self.declared: dict[str, str] = {}
        """The instructions that only an engine can act on."""
        self.installed_from: set[str] = set()
        """The files that were there when the dependencies were installed."""
        self._project = project
        for line in (project / "Dockerfile").read_text().splitlines():
            if line and not line.startswith("#"):
                self._follow(*line.split(" ", 1))

    @property
    def command(self) -> list[str]:
        return json.loads(self.declared["CMD"])

    def _follow(self, instruction: str, argument: str) -> None:
        if instruction == "ENV":
            self.env.update(word.split("=", 1) for word in shlex.split(argument))
        elif instruction == "COPY":
            self._copy(*(word for word in argument.split() if not word.startswith("--chown=")))
        elif instruction == "RUN" and not argument.startswith("useradd "):  # that would change this machine
            self.installed_from = files_in(self.workdir)
            subprocess.run(argument, shell=True, check=True, cwd=self.workdir, env=self.env)
        else:
            assert instruction in ("FROM", "RUN", "WORKDIR", "USER", "EXPOSE", "CMD"), instruction
            self.declared[instruction] = argument

    def _copy(self, source: str, target: str) -> None:
        # Unlike git, Docker matches every pattern from the top of the project.
        lines = (self._project / ".dockerignore").read_text().splitlines()
        ignored = GitIgnoreSpec.from_lines(f"/{line}" for line in lines if line and not line.startswith("#"))
        names = [Path(name) for name in files_in(self._project) if not ignored.match_file(name)]
        chosen = [name for name in names if name.is_relative_to(source)]
        assert chosen, f"the build cannot see {source}"
        for name in chosen:
            copy = self.workdir / target / (name.name if name == Path(source) else name.relative_to(source))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._project / name, copy)

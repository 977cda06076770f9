"""The release that today's code is held to, taken from this repository's history."""

import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.servers import ROOT

COMMIT = "19cd4e72e8a8b8243aad0ab8c223372fc00479e2"
FORMAT = 1  # of the schemas that it makes


def _git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=False)


def _require_history():
    """Skips only where the commit cannot be expected. A full clone that lacks it has lost the release."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip(f"the release {COMMIT:.7} is installed from git history, and there is none here")
    lookup = _git("cat-file", "-e", f"{COMMIT}^{{commit}}")
    if lookup.returncode == 0:
        return
    if _git("rev-parse", "--is-shallow-repository").stdout.strip() == b"true":
        pytest.skip(f"this shallow clone lacks the release {COMMIT:.7}: run `git fetch --unshallow`")
    pytest.fail(f"this clone is not shallow, yet it lacks the release {COMMIT:.7}: {lookup.stderr.decode()}")


def export(folder: Path) -> Path:
    """Writes the release's files into `folder`."""
    _require_history()
    archive = _git("archive", COMMIT)
    assert archive.returncode == 0, archive.stderr.decode()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def install(source: Path, home: Path) -> Path:
    """Makes an environment in `home` that holds the release, and returns its package's folder.

    It borrows today's dependencies, so whatever the release imports has to stay in the `dev` extra.
    """
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", source], check=True)
    # The .pth files of a folder added this way are not read, so the editable install stays out of sight.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return packages / "agentkit"

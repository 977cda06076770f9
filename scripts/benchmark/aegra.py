"""Installs Aegra, which needs a later Python and other packages than AgentKit, in an environment of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.servers import ROOT

_CONSTRAINTS = Path(__file__).with_name("aegra-constraints.txt")
_PROBE = "import ensurepip, sys; assert sys.version_info >= (3, 12); print(sys.executable)"


def aegra_python() -> str | None:
    """The interpreter of an environment that has Aegra, or None if there is no Python to make one from."""
    folder = Path(os.environ.get("AEGRA_VENV") or ROOT / ".venv-aegra").absolute()
    python, stamp, wanted = folder / "bin/python", folder / "installed.stamp", _CONSTRAINTS.read_text()
    if not python.exists():
        if (base := _find_python()) is None:
            return None
        stamp.unlink(missing_ok=True)
        subprocess.run([base, "-m", "venv", folder], check=True)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"==> Installing Aegra in {folder}", file=sys.stderr)
        subprocess.run([*_installer(python), "--quiet", "-c", _CONSTRAINTS, "aegra-api", "langchain"], check=True)
        stamp.write_text(wanted)
    return str(python)


def _find_python() -> str | None:
    named = os.environ.get("AEGRA_PYTHON")
    # pyenv's shims run only the versions that are selected.
    env = {**os.environ, "PYENV_VERSION": "3.12:3.13:3.14"}
    for candidate in [named] if named else [sys.executable, "python3.12", "python3.13", "python3.14"]:
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(
                [candidate, "-c", _PROBE], env=env, stderr=subprocess.PIPE, text=True
            ).strip()
    return None


def _installer(python: Path) -> list[str | Path]:
    uv = Path(sys.prefix, "uv/bin/uv")  # where scripts/setup.sh puts it
    if os.environ.get("USE_UV") and uv.exists():
        return [uv, "pip", "install", "--python", python]
    return [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]

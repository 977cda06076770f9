"""Installs what a project depends on into the environment that `agentkit dev` runs in."""

import importlib
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from agentkit.cli import terminal
from agentkit.deploy.requirements import DISTRIBUTION, Declared, read_requirements
from agentkit.errors import SetupError


def install_missing(root: Path) -> bool:
    """Returns whether it installed anything."""
    declared = read_requirements(root)
    listed, instructions = _parse(declared)
    # The extras stand in for this package, so that the installer has no reason to replace the running copy.
    ours = Requirement(DISTRIBUTION + declared.extras)
    _require_known_extras(ours, declared.path)
    wanted = [*_brought_by(ours), *_applicable(listed, [""])]
    if not (missing := [each for each in wanted if not _is_installed(each)]):
        return False
    _require_plain_names(declared, instructions, missing)
    # With all that is needed on one command line, no installed package is moved out of its range.
    command = [*_installer(missing, wanted), *map(str, [*wanted, *_applicable(_needs_of(DISTRIBUTION), [""])])]
    terminal.write(f"Installing {_names(missing)} into {sys.prefix}, for {declared.path.name}.", err=True)
    if subprocess.run(command, cwd=root, stdout=sys.stderr).returncode != 0:
        raise SetupError(f"Could not install {_names(missing)}. The installer's reason is above.")
    importlib.invalidate_caches()
    if missing := [each for each in missing if not _is_installed(each)]:
        raise SetupError(f"The installer finished, but Python still lacks {_names(missing)}. Check PYTHONPATH.")
    return True


def _parse(declared: Declared) -> tuple[list[Requirement], list[str]]:
    """The requirements, and the lines that only an installer understands, such as options and paths."""
    requirements, instructions = [], []
    for line in filter(None, (re.sub(r"(^|\s+)#.*", "", line) for line in declared.others)):
        try:
            requirements.append(Requirement(line))
        except InvalidRequirement:
            if declared.path.suffix == ".toml":
                raise SetupError(f"{declared.path} has a dependency that is not valid: {_shortened(line)}") from None
            instructions.append(line)
    return requirements, instructions


def _shortened(line: str) -> str:
    """A URL may hold a password."""
    return re.sub(r"://.*", "://...", line)


def _require_known_extras(ours: Requirement, path: Path) -> None:
    known = distribution(DISTRIBUTION).metadata.get_all("Provides-Extra") or []
    if unknown := sorted(set(map(canonicalize_name, ours.extras)) - set(known)):
        raise SetupError(f"{path} asks for {DISTRIBUTION}[{','.join(unknown)}]. The extras are {', '.join(known)}.")


def _needs_of(name: str) -> list[Requirement]:
    return [Requirement(line) for line in distribution(name).requires or ()]


def _applicable(requirements: Iterable[Requirement], extras: Iterable[str]) -> Iterator[Requirement]:
    """Those that this Python needs, without their markers: an installer would read `extra == ...` as false."""
    for each in requirements:
        if each.marker is None or any(each.marker.evaluate({"extra": extra}) for extra in extras):
            each.marker = None
            yield each


def _brought_by(requirement: Requirement) -> Iterator[Requirement]:
    """What an installed package's extras add to it."""
    if not requirement.extras:
        return
    optional = (each for each in _needs_of(requirement.name) if each.marker and not each.marker.evaluate({"extra": ""}))
    for each in _applicable(optional, requirement.extras):
        if canonicalize_name(each.name) == canonicalize_name(requirement.name):
            each.extras -= requirement.extras
            yield from _brought_by(each)
        else:
            yield each


def _is_installed(requirement: Requirement) -> bool:
    try:
        version = distribution(requirement.name).version
    except PackageNotFoundError:
        return False
    fits = requirement.specifier.contains(version, prereleases=True)
    return fits and all(map(_is_installed, _brought_by(requirement)))


def _require_plain_names(declared: Declared, instructions: list[str], missing: list[Requirement]) -> None:
    """Without the project's own word on where a package comes from, its name could fetch a stranger's."""
    if instructions or declared.redirected:
        cure = "pip install -r requirements.txt" if instructions else "uv sync"
        raise SetupError(
            f"The project needs {_names(missing)}. {declared.path} has instructions for the installer, which `dev` "
            f"does not follow. Run `{cure}`, then try again."
        )


def _installer(missing: list[Requirement], wanted: list[Requirement]) -> list[str]:
    if sys.prefix == sys.base_prefix:
        by_hand = shlex.join([sys.executable, "-m", "pip", "install", *(_shortened(str(each)) for each in wanted)])
        raise SetupError(
            f"The project needs {_names(missing)}, and `dev` installs only into a virtual environment. "
            f"Install AgentKit in one (python -m venv .venv), or run:\n  {by_hand}"
        )
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    raise SetupError(
        f"The project needs {_names(missing)}, and there is neither pip nor uv to install with. "
        f"Run `{shlex.quote(sys.executable)} -m ensurepip`, then try again."
    )


def _names(requirements: list[Requirement]) -> str:
    return ", ".join(dict.fromkeys(f"{each.name}{each.specifier}" for each in requirements))

"""What a project says that it depends on."""

import re
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from agentkit.config.project import read_text
from agentkit.errors import SetupError

DISTRIBUTION = "durable-agentkit"

_OURS = re.compile(r"durable[-_.]agentkit(?![\w.-])\s*(\[[^\]]*\])?", re.IGNORECASE)
# A path to a wheel of this package, as `uv export` writes it, or as one names it to pip.
OUR_WHEEL = re.compile(r"(?:[^#]*/)?durable_agentkit-[^/]+\.whl(\[[^\]]*\])?")


@dataclass(frozen=True)
class Declared:
    path: Path
    extras: str
    """Those asked of this package, as in `[openai]`, or empty."""
    others: list[str]
    """Every other line."""
    redirected: list[str]
    """The packages that uv takes from elsewhere, whose names on an index may be a stranger's."""


def read_requirements(root: Path) -> Declared:
    """From `requirements.txt`, else from `pyproject.toml`."""
    lines: list[str] = []
    redirected: list[str] = []
    if (path := root / "requirements.txt").is_file():
        lines = read_text(path).splitlines()
    elif (path := root / "pyproject.toml").is_file():
        lines, redirected = _read_pyproject(path)
    extras, others = "", []
    for line in map(str.strip, lines):
        if ours := _OURS.match(line) or OUR_WHEEL.match(line) or _OURS.search(line.partition("#egg=")[2]):
            extras = ours[1] or extras
        elif _package_of(line) == "agentkit":
            raise SetupError(f'The project requires "agentkit", which is another package. Write {DISTRIBUTION}.')
        else:
            others.append(line)
    return Declared(path, extras.replace(" ", ""), others, redirected)


def _read_pyproject(path: Path) -> tuple[list[str], list[str]]:
    try:
        content = tomlkit.parse(read_text(path)).unwrap()
    except TOMLKitError as error:
        raise SetupError(f"Cannot read {path}: {error}") from None
    dependencies = content.get("project", {}).get("dependencies", [])
    if not (isinstance(dependencies, list) and all(isinstance(each, str) for each in dependencies)):
        raise SetupError(f'{path}: project.dependencies must be a list, such as ["httpx>=0.28"].')
    sources = set(map(_package_of, content.get("tool", {}).get("uv", {}).get("sources", {}))) - {DISTRIBUTION}
    return dependencies, sorted(sources.intersection(map(_package_of, dependencies)))


def _package_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()

"""Chooses which of a project's files may leave the machine."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from agentkit.config.project import read_text
from agentkit.errors import SetupError

_LARGEST_FILE = 10 * 1024 * 1024
# Secrets and local state. No `!` in a .gitignore brings these back.
_NEVER = GitIgnoreSpec.from_lines(
    [
        *(".env*", "*.env", "*.env[~#]", ".databrickscfg", ".databricks", ".pgpass", ".netrc", ".agentkit", ".git"),
        *(".venv", "node_modules", "__pycache__", ".*_cache", ".ds_store"),
    ]
)
_IGNORE_FILES = (".git/info/exclude", ".gitignore")


@dataclass(frozen=True)
class _Rules:
    """One ignore file, whose patterns count from `folder`."""

    folder: Path
    patterns: GitIgnoreSpec


def read_sources(root: Path) -> dict[str, bytes]:
    """The files by their paths under `root`, without those that git would ignore."""
    root = root.resolve()
    inherited = _inherited_rules(root)
    if _is_ignored(root, inherited):
        raise SetupError(f"The git repository around {root} ignores the whole project. Run `git init` in the project.")
    try:
        paths = set(_walk(root, inherited))
        return {path.relative_to(root).as_posix(): _read(path, paths) for path in sorted(paths)}
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _inherited_rules(root: Path) -> list[_Rules]:
    """The user's own, then those of the folders between the top of the repository and the project."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = (folder for folder in reversed(root.parents) if folder.is_relative_to(top))
    return [*_rules_in(top, [_personal_ignore_file(top)]), *(rules for folder in above for rules in _rules_in(folder))]


def _personal_ignore_file(top: Path) -> str:
    """Where people list what no repository should get, such as their keys."""
    with suppress(FileNotFoundError):  # a deploy does not need git
        asked = subprocess.run(["git", "config", "--path", "core.excludesFile"], cwd=top, capture_output=True)
        if named := os.fsdecode(asked.stdout).strip():
            return named
    return str(Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore").expanduser())


def _rules_in(folder: Path, names: Sequence[str] = _IGNORE_FILES) -> list[_Rules]:
    paths = (folder / name for name in names if (folder / name).is_file())
    return [_Rules(folder, GitIgnoreSpec.from_lines(read_text(path).splitlines())) for path in paths]


def _is_ignored(path: Path, rules: Sequence[_Rules]) -> bool:
    for each in reversed(rules):
        name = path.relative_to(each.folder).as_posix() + ("/" if path.is_dir() else "")
        if (verdict := each.patterns.check_file(name).include) is not None:
            return verdict
    return False


def _walk(folder: Path, inherited: Sequence[_Rules]) -> Iterator[Path]:
    rules = [*inherited, *_rules_in(folder)]
    for path in folder.iterdir():
        if _NEVER.match_file(path.name.lower()) or _is_ignored(path, rules):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield from _walk(path, rules)


def _read(path: Path, chosen: set[Path]) -> bytes:
    if path.is_symlink() and not (path.is_file() and path.resolve() in chosen):
        raise SetupError(
            f"{path} is a link, and not to a file that is uploaded. Replace it with a copy, or list it in .gitignore."
        )
    if path.stat().st_size > _LARGEST_FILE:
        raise SetupError(f"{path} is over the 10 MB that Databricks Apps allows for a file. List it in .gitignore.")
    return path.read_bytes()

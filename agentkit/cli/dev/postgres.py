"""Finds Postgres server binaries on this machine, or gets them from conda-forge."""

import glob
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from agentkit.errors import SetupError

OLDEST_MAJOR = 15

# Where packages put a server that they keep off the PATH.
LOCATIONS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)

INSTALL_COMMANDS = {
    "apt-get": "apt-get install postgresql",
    "dnf": "dnf install postgresql-server",
    "zypper": "zypper install postgresql-server",
    "pacman": "pacman -S postgresql",
    "apk": "apk add postgresql",
}


@dataclass(frozen=True)
class Binaries:
    """A folder that holds `initdb` and `postgres`."""

    directory: Path
    major: int


def unprivileged() -> dict[str, Any]:
    """The `subprocess` arguments that drop root, which Postgres refuses to run as."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def binaries_in(directory: Path) -> Binaries | None:
    """The server in `directory`, if the account that would run it can. Root's own conda environment fails this."""
    try:
        reply = subprocess.run(
            [directory / "postgres", "--version"], capture_output=True, text=True, cwd="/", **unprivileged()
        )
    except OSError:
        return None
    version = re.search(r"\(PostgreSQL\) (\d+)", reply.stdout)
    return Binaries(directory, int(version[1])) if version and (directory / "initdb").exists() else None


def installed(major: int | None = None) -> Binaries | None:
    """The first supported server on this machine; of that major version, if one is given."""
    return next((found for found in _servers() if found.major >= OLDEST_MAJOR and major in (None, found.major)), None)


def obtain(major: int | None = None) -> Binaries:
    """An installed server, else conda-forge's. Failing both, raises with the command that installs one."""
    if found := installed(major):
        return found
    conda = shutil.which("micromamba") or shutil.which("conda") or os.environ.get("CONDA_EXE")
    if conda:
        return _fetch(conda, major)
    if other := next(_servers(), None):
        # The system's own package is likely the one that is there, so its install command would not help.
        raise SetupError(
            f"Postgres {other.major} is installed, but {major or f'{OLDEST_MAJOR} or later'} is needed. "
            "Get it from https://www.postgresql.org/download/, or install micromamba and try again."
        )
    raise SetupError(f"No Postgres server is installed. Install one with: {install_command()}")


def install_command() -> str:
    sudo = "sudo " if os.geteuid() != 0 else ""
    for manager, command in INSTALL_COMMANDS.items():
        if shutil.which(manager):
            return sudo + command
    return "brew install postgresql@17"


def _servers() -> Iterator[Binaries]:
    return filter(None, map(binaries_in, _candidates()))


def _candidates() -> Iterator[Path]:
    for entry in os.get_exec_path():
        if initdb := shutil.which("initdb", path=entry):
            yield Path(initdb).resolve().parent
    if pg_config := shutil.which("pg_config"):
        reply = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if reply.returncode == 0:
            yield Path(reply.stdout.strip())
    for pattern in LOCATIONS:
        yield from map(Path, sorted(glob.glob(pattern), reverse=True))  # noqa: PTH207 (the patterns are absolute)
    yield from sorted(_cache().glob("postgres*/bin"), reverse=True)


def _cache() -> Path:
    """Shared by all projects. Root's home will not do: the unprivileged account cannot enter it."""
    if os.geteuid() == 0:
        return Path("/var/cache/agentkit")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentkit"


def _fetch(conda: str, major: int | None) -> Binaries:
    prefix = _cache() / f"postgres{major or ''}"
    package = f"postgresql={major}" if major else f"postgresql>={OLDEST_MAJOR},<19"
    click.echo(f"Getting {package} from conda-forge into {prefix}", err=True)
    command = [conda, "create", "--yes", "--quiet", "--prefix", str(prefix), "--override-channels"]
    subprocess.run([*command, "--channel", "conda-forge", package], stdout=sys.stderr, umask=0o022)
    if found := binaries_in(prefix / "bin"):
        return found
    raise SetupError(f"{Path(conda).name} gave no usable Postgres in {prefix}. Install one with: {install_command()}")

"""Finding a server. Discovery only asks a program for its version, so scripts stand in for the other majors."""

import os
import tempfile
from pathlib import Path

import pytest

from agentkit.cli.dev import postgres
from agentkit.cli.dev.postgres import Binaries, installed, obtain
from agentkit.errors import SetupError


@pytest.fixture
def machine(monkeypatch):
    """The root of a machine with nothing installed. Unlike `tmp_path`, an unprivileged user can enter it."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        root.chmod(0o755)
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.delenv("CONDA_EXE", raising=False)
        monkeypatch.setattr(postgres, "LOCATIONS", [f"{root}{pattern}" for pattern in postgres.LOCATIONS])
        monkeypatch.setattr(postgres, "_cache", lambda: root / "cache")
        yield root


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def server(directory, major):
    program(directory / "initdb")
    program(directory / "postgres", f"echo 'postgres (PostgreSQL) {major}.2 (Debian {major}.2-1)'")
    return Binaries(directory, major)


@pytest.mark.parametrize(
    "place", ["bin", "usr/lib/postgresql/16/bin", "usr/pgsql-16/bin", "opt/homebrew/opt/postgresql@16/bin"]
)
def test_it_finds_a_server_on_the_path_or_where_packages_put_one(machine, place):
    expected = server(machine / place, 16)
    assert installed() == expected


def test_it_asks_pg_config(machine):
    expected = server(machine / "some where", 17)
    program(machine / "bin/pg_config", f"echo '{expected.directory}'")
    assert installed() == expected


def test_it_prefers_the_path_then_the_newest_but_gives_the_major_asked_for(machine):
    older, newer = (server(machine / f"usr/lib/postgresql/{major}/bin", major) for major in (15, 17))
    assert installed() == newer

    on_path = server(machine / "bin", 16)
    assert (installed(), installed(15), installed(18)) == (on_path, older, None)


def test_client_programs_alone_are_no_server(machine):
    program(machine / "usr/lib/postgresql/16/bin/psql")
    program(machine / "bin/initdb")
    assert installed() is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs Postgres as somebody else")
def test_root_passes_over_a_server_that_the_unprivileged_user_cannot_run(machine):
    server(machine / "bin", 17).directory.chmod(0o700)
    reachable = server(machine / "usr/lib/postgresql/16/bin", 16)
    assert installed() == reachable


@pytest.mark.parametrize(
    ("manager", "command"),
    [("apt-get", "apt-get install postgresql"), ("dnf", "dnf install postgresql-server"), ("brew", "brew install")],
)
def test_with_no_server_and_no_conda_it_names_the_install_command(machine, manager, command):
    program(machine / "bin" / manager)
    with pytest.raises(SetupError, match=command):
        obtain()


def test_a_server_that_is_too_old_is_named(machine):
    server(machine / "bin", 14)
    with pytest.raises(SetupError, match="Postgres 14 is installed, but 15 or later is needed"):
        obtain()


@pytest.mark.parametrize("conda", ["micromamba", "conda"])
def test_with_no_server_it_gets_one_from_conda_forge_once(machine, conda):
    server(machine / "package/bin", 16)
    (machine / "cache").mkdir()
    program(machine / "bin" / conda, f'echo "$@" >> {machine}/calls; /bin/cp -R {machine}/package "$5"')

    assert obtain(16) == obtain(16) == obtain() == Binaries(machine / "cache/postgres16/bin", 16)
    [call] = (machine / "calls").read_text().splitlines()
    assert call.endswith("--override-channels --channel conda-forge postgresql=16")


def test_a_failed_download_names_the_install_command(machine):
    program(machine / "bin/micromamba", "exit 1")
    program(machine / "bin/apt-get")
    with pytest.raises(SetupError, match="apt-get install postgresql"):
        obtain()

"""Each way in loads only what it needs. Every check starts a new interpreter."""

import subprocess
import sys

import click
import pytest

import agentkit
from agentkit.cli import main
from tests.support.servers import environment

SERVER = {"litestar", "uvicorn", "psycopg", "pydantic_settings", "prometheus_client", "agentkit.server"}
OPTIONAL = {"alembic", "sqlalchemy", "databricks", "langgraph", "openai", "mlflow"}


def loaded_by(program):
    program = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {program}"
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    return set(printed.splitlines()[-1].split())


def loaded_by_command(*arguments):
    return loaded_by(f"from agentkit.cli import main; main({list(arguments)})")


def test_the_package_alone_loads_none_of_its_modules():
    assert {name for name in loaded_by("import agentkit") if name.startswith("agentkit")} == {"agentkit"}


def test_the_clients_load_neither_the_server_nor_pydantic():
    loaded = loaded_by("from agentkit import AgentError, AsyncClient, Client")
    assert "httpx" in loaded
    assert not loaded & {*SERVER, *OPTIONAL, "pydantic"}


def test_the_blocking_client_does_not_load_asyncio():
    assert "asyncio" not in loaded_by("from agentkit import Client")


def test_help_loads_no_command():
    loaded = loaded_by_command("--help")
    assert {name for name in loaded if name.startswith("agentkit.cli.")} == {
        "agentkit.cli.catalog",
        "agentkit.cli.terminal",
    }
    assert not loaded & {*SERVER, *OPTIONAL, "pydantic", "httpx", "rich", "asyncio"}


@pytest.mark.slow
@pytest.mark.parametrize("name", main.commands)
def test_a_command_loads_by_itself_and_without_the_server(name):
    loaded = loaded_by_command(name, "--help")
    assert main.commands[name].callback.__module__ in loaded
    assert not loaded & {*OPTIONAL, "litestar", "agentkit.server"}


@pytest.mark.parametrize("width", [50, 80, 500])
def test_help_lists_the_commands_as_their_own_docstrings_would(width):
    eager = click.Group(commands=list(main.commands.values()))
    ours, theirs = (click.Context(group, terminal_width=width).get_help() for group in (main, eager))
    assert ours.split("Commands:")[1] == theirs.split("Commands:")[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", agentkit.__all__)
def test_a_public_name_can_be_the_first_import(name):
    loaded = loaded_by(f"import agentkit; assert {name!r} in dir(agentkit); from agentkit import {name}")
    assert getattr(agentkit, name).__module__ in loaded


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'agentkit' has no attribute 'Server'"):
        _ = agentkit.Server

"""`agentkit tools`, which edits `agent.toml` and leaves the rest of it as it was."""

import json
import re
import uuid
from pathlib import Path
from typing import Any, get_args

import click
import tomlkit
from pydantic import ValidationError
from tomlkit.items import Array, Table

from agentkit.cli import parameters, terminal
from agentkit.config.project import FILE_NAME, Tool, ToolKind, describe, find_project, parse_project, read_text
from agentkit.databricks.tools import scopes_of
from agentkit.errors import SetupError

_NOT_RECOVERABLE = (
    "User authorization is on. A user's token stays in the memory of the process that accepted the request, so an "
    "invocation cut short by a crash or a deploy fails with MCP_USER_AUTH_RECOVERY_UNSUPPORTED. An agent whose "
    "tools all have --auth app is recovered."
)


@click.group()
def tools() -> None:
    """Manage the Databricks tools in agent.toml."""


@tools.command()
@click.argument("kind", type=click.Choice(get_args(ToolKind), case_sensitive=False))
@click.argument("target", required=False)
@click.option("--name", help="What agent.toml calls it.  [default: the last part of a dotted TARGET, else the kind]")
@click.option("--auth", type=click.Choice(["user", "app"]), default="user", show_default=True, help="Whom it acts as.")
def add(kind: str, target: str | None, name: str | None, auth: str) -> None:
    """Add a tool. TARGET is a Genie space's id, a catalog.schema.name, or an MCP service's name."""
    try:
        tool = Tool.model_validate(
            {"name": name or _name_for(kind, target), "kind": kind, "target": target, "auth": auth}
        )
    except ValidationError as error:
        raise click.UsageError(f"{describe(error)}.") from None
    project = find_project()
    path = project.root / FILE_NAME
    if tool in project.tools:
        terminal.write(f'{path} already has "{tool.name}".')
    elif any(other.name == tool.name for other in project.tools):
        raise SetupError(f'{path} has another tool called "{tool.name}". Remove that one, or give --name.')
    else:
        _save(path, _with(read_text(path) if path.exists() else "", tool))
        terminal.write(f'Added "{tool.name}" to {path}.')
    if tool.auth == "user":
        terminal.write(_NOT_RECOVERABLE)


@tools.command("list")
@parameters.json_option
def list_(as_json: bool) -> None:
    """Show the tools, and the scopes that each asks a user for."""
    found = find_project().tools
    if as_json:
        terminal.write_json(json.dumps([{**tool.model_dump(), "scopes": scopes_of(tool)} for tool in found]))
    elif found:
        rows = [(tool.name, tool.kind, tool.target or "", tool.auth, ",".join(scopes_of(tool))) for tool in found]
        terminal.write_table([("NAME", "KIND", "TARGET", "AUTH", "SCOPES"), *rows])
    else:
        terminal.write("There are no tools. Add one with `agentkit tools add`.")


@tools.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove the tool called NAME."""
    project = find_project()
    names = [tool.name for tool in project.tools]
    if name not in names:
        raise SetupError(f'There is no tool called "{name}". The tools are: {", ".join(names) or "none"}.')
    path = project.root / FILE_NAME
    _save(path, _without(read_text(path), names.index(name)))
    terminal.write(f'Removed "{name}" from {path}.')


def _name_for(kind: str, target: str | None) -> str:
    _, dot, last = (target or "").rpartition(".")
    return (dot and re.sub(r"[^A-Za-z0-9_-]", "", last)[:64]) or kind


def _with(text: str, tool: Tool) -> str:
    document = tomlkit.parse(text)
    fields = tool.model_dump(exclude_none=True)
    if isinstance(listed := document.get("tools"), Array):  # written as tools = [{...}]
        listed.append(fields)
        return document.as_string()
    return f"{text.rstrip()}\n\n{tomlkit.dumps({'tools': [fields]})}".lstrip("\n")


def _without(text: str, index: int) -> str:
    document = tomlkit.parse(text)
    listed: Any = document["tools"]
    table = listed[index]
    if not isinstance(table, Table):
        del listed[index]
        return document.as_string()
    # tomlkit counts the comments above the next table as part of this one, so only its keys and header go.
    for key in list(table):
        del table[key]
    table.comment(marker := uuid.uuid4().hex)
    return re.sub(rf"(?m)^\n?.*{marker}\n", "", document.as_string()).rstrip() + "\n"


def _save(path: Path, text: str) -> None:
    parse_project(text, path)  # a change that would break the project is refused
    try:
        newline = "\r\n" if path.exists() and b"\r\n" in path.read_bytes() else "\n"
        path.write_text(text, encoding="utf-8", newline=newline)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None

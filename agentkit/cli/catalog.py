"""The list of commands. Each is imported only when it is asked for, since most load Postgres's driver or more."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from importlib import import_module

import click


@dataclass(frozen=True)
class _Entry:
    module: str  # under agentkit.cli; it holds the command under the command's name
    summary: str  # the first sentence of the command's docstring; a test keeps the two equal


_ENTRIES = {
    "agents": _Entry("agents", "List the agents with their caps, their workers and their backlog."),
    "deploy": _Entry("deploy", "Run this project on Databricks Apps, and print its URL."),
    "deployments": _Entry("deployments", "List and delete what `agentkit deploy` has put in a workspace."),
    "dev": _Entry("dev.command", "Serve APP with reload, on a private local Postgres unless a database is configured."),
    "doctor": _Entry("doctor", "Check sign-in, the database, the schema, the model and the tools, changing nothing."),
    "erase": _Entry("erase", "Stop an owner's work, and delete all that is stored for them."),
    "init": _Entry("init", "Write a new project into DIR."),
    "interrupts": _Entry("sessions", "List the questions that wait for an answer, oldest first."),
    "invocations": _Entry(
        "invocations", "Inspect, signal, cancel, retry and delete invocations, through the database."
    ),
    "invoke": _Entry("invoke", "Call a server, and show its events as they come."),
    "memories": _Entry("memories", "List and delete what agents remember, through the database."),
    "migrate": _Entry("migrate", "Create the agent's schema, or bring it up to date."),
    "psql": _Entry("psql", "Run psql on the agent's schema."),
    "purge": _Entry("purge", "Delete old finished invocations, with their events, steps and attempts."),
    "schedules": _Entry("schedules", "List, put and delete schedules, through the database."),
    "serve": _Entry("serve", "Serve APP, given as module:attribute or named in agent.toml."),
    "sessions": _Entry("sessions", "List, show and delete sessions, through the database."),
    "tools": _Entry("tools", "Manage the Databricks tools in agent.toml."),
    "usage": _Entry("usage", "Add up the calls to each model, and their tokens."),
}


class Catalog(MutableMapping[str, click.Command]):
    """The `commands` of a click group."""

    def __init__(self) -> None:
        self._commands: dict[str, click.Command | _Entry] = dict(_ENTRIES)

    def __getitem__(self, name: str) -> click.Command:
        found = self._commands[name]
        if isinstance(found, click.Command):
            return found
        command: click.Command = getattr(import_module(f"agentkit.cli.{found.module}"), name)
        return command

    def __setitem__(self, name: str, command: click.Command) -> None:
        self._commands[name] = command

    def __delitem__(self, name: str) -> None:
        del self._commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._commands)

    def __len__(self) -> int:
        return len(self._commands)

    def outlines(self) -> list[click.Command]:
        """Stand-ins with a name and a summary, which is all that the group's help needs."""
        return [
            click.Command(name, help=found.summary) if isinstance(found, _Entry) else found
            for name, found in self._commands.items()
        ]

"""Prints as JSON what a program can use of the installed package. The argument maps modules to their public names."""

import dataclasses
import importlib
import inspect
import json
import sys
from importlib.metadata import entry_points

import click

from agentkit import AgentKitClient, DurableAgentServer

# Programs are handed these, and never make them.
RECEIVED = {"InvocationContext", "Stream", "AsyncStream", "sessions", "memories"}


def is_ours(value):
    return value.__module__.partition(".")[0] == "agentkit"


def signature(function):
    parameters = [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]
    return {"parameters": parameters, "is_async": inspect.iscoroutinefunction(function)}


def members(kind):
    """The names that our own classes define, without those inherited from a framework."""
    names = {name for base in filter(is_ours, kind.__mro__) for name in (*vars(base), *inspect.get_annotations(base))}
    protocols = {"__enter__", "__aenter__", "__iter__", "__aiter__"}
    return {name for name in names if name in protocols or not name.startswith(("_", "model_"))}


def describe(path, value):
    """Yields each name under `path`, with its signature if it is a function."""
    if not (inspect.isclass(value) and is_ours(value)):
        yield path, signature(value) if inspect.isfunction(value) else None
        return
    is_made = path.rpartition(".")[2] not in RECEIVED and (
        dataclasses.is_dataclass(value) or inspect.isfunction(value.__init__)
    )
    yield path, signature(value) if is_made else None
    for name in members(value):
        member = getattr(value, name, None)
        yield f"{path}.{name}", signature(member) if callable(member) else None


def python_names(public):
    for module, names in public.items():
        for name in names:
            yield from describe(f"{module}.{name}", getattr(importlib.import_module(module), name))
    client = AgentKitClient(database_url="postgresql://127.0.0.1/never-opened")
    for store in ("sessions", "memories"):
        yield from describe(f"agentkit.AgentKitClient.{store}", type(getattr(client, store)))


def commands(path, command):
    def usage(parameter):
        choices = list(getattr(parameter.type, "choices", ()))
        return {"required": parameter.required, "values": parameter.nargs, "choices": choices}

    options = {
        spelling: {**usage(each), "flag": each.is_flag, "repeats": each.multiple}
        for each in command.params
        if isinstance(each, click.Option)
        for spelling in each.opts + each.secondary_opts
    }
    arguments = [usage(each) for each in command.params if isinstance(each, click.Argument)]
    yield path, {"options": options, "arguments": arguments}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(f"{path} {name}", command.get_command(context, name))


def routes():
    app = DurableAgentServer(responses=True, console=True)
    return [f"{method} {route.path_format}" for route in app.routes for method in route.methods]


[script] = entry_points(group="console_scripts", name="agentkit")
surface = {"python": dict(python_names(json.loads(sys.argv[1]))), "commands": dict(commands("agentkit", script.load()))}
print(json.dumps({**surface, "routes": routes()}))

"""`agentkit schedules`."""

from dataclasses import asdict

import click
import msgspec
from pydantic import ValidationError

from agentkit.cli import parameters, payloads, reports, terminal
from agentkit.cli.database import open_database
from agentkit.cli.parameters import json_option, profile_option
from agentkit.errors import AgentError
from agentkit.service.options import first_problem
from agentkit.service.schedules import ScheduleOptions, require_verdict

name_argument = click.argument("name", type=parameters.text)
owner_option = click.option(
    "--owner", type=parameters.owner, default="", help="Whose it is, if callers are told apart."
)


@click.group()
def schedules() -> None:
    """List, put and delete schedules, through the database."""


@schedules.command("list")
@click.option("--owner", type=parameters.owner, help="Only this owner's.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@json_option
@profile_option
def list_(owner: str | None, limit: int, as_json: bool) -> None:
    """List schedules, by owner and name."""
    with open_database() as admin:
        found = admin.schedules(owner, limit + 1)
    if as_json:
        documents = [{**asdict(each), "input": msgspec.Raw(each.input)} for each in found[:limit]]
        terminal.write_json(msgspec.json.encode(documents).decode())
    elif not found:
        terminal.write("No schedules found.", err=True)
    else:
        reports.write_schedules(found[:limit])
        if len(found) > limit:
            terminal.write(f"These are the first {limit}. --limit shows more.", err=True)


@schedules.command()
@name_argument
@click.argument("cron", type=parameters.text)
@click.argument("input", metavar="[TEXT_OR_JSON]", default="[]")
@click.option("--timezone", type=parameters.text, default="UTC", show_default=True, help="In which CRON is read.")
@click.option("--agent", type=parameters.agent, help="The agent to start, public or not.")
@click.option("--session", type=parameters.text, help="The session of its invocations.")
@owner_option
@profile_option
def put(name: str, cron: str, input: str, timezone: str, agent: str | None, session: str | None, owner: str) -> None:
    """Create or replace a schedule. Quote CRON, as in '0 7 * * *'."""
    fields = {"cron": cron, "timezone": timezone, "input": payloads.read(input, "The input"), "session_id": session}
    try:
        definition = ScheduleOptions.model_validate({**fields, "agent": agent or None}).definition(owner, name)
        with open_database() as admin:
            require_verdict(admin.put_schedule(definition), "stored")
            has_worker = admin.has_worker(definition.agent)
    except ValidationError as error:
        raise click.UsageError(f"{first_problem(error)}.") from None
    except AgentError as error:
        raise click.ClickException(error.message) from None
    terminal.write(f"Stored {name!r}. It ticks next at {definition.next_at:%Y-%m-%d %H:%M:%S} UTC.")
    if not has_worker:
        terminal.write(reports.NO_WORKER, err=True)


@schedules.command()
@name_argument
@owner_option
@profile_option
def delete(name: str, owner: str) -> None:
    """Delete a schedule. What it has started goes on."""
    with open_database() as admin:
        try:
            require_verdict(admin.delete_schedule(owner, name), "deleted")
        except AgentError as error:
            raise click.ClickException(error.message) from None
    terminal.write(f"Deleted {name!r}.")

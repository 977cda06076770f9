"""`agentkit agents`."""

import click
import msgspec

from agentkit.cli import reports, terminal
from agentkit.cli.database import open_database
from agentkit.cli.parameters import json_option, profile_option


@click.command()
@json_option
@profile_option
def agents(as_json: bool) -> None:
    """List the agents with their caps, their workers and their backlog."""
    with open_database() as admin:
        found = admin.agents()
    if as_json:
        terminal.write_json(msgspec.json.encode(found).decode())
    elif found:
        reports.write_agents(found)
    else:
        terminal.write("No server is running, and no invocation is unfinished.", err=True)

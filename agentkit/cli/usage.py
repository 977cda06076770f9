"""`agentkit usage`."""

from datetime import timedelta

import click

from agentkit.cli import listings, parameters
from agentkit.cli.listings import open_conversations


@click.command()
@click.option("--since", "age", type=parameters.duration, metavar="AGE", help="Only the last 24h, 30d or the like.")
@click.option("--owner", type=parameters.owner, help="Only this owner's.")
@click.option("--session", type=parameters.text, help="Only this session's.")
@click.option("--agent", type=parameters.agent, help="Only this agent's.")
@parameters.json_option
@parameters.profile_option
def usage(age: timedelta | None, owner: str | None, session: str | None, agent: str | None, as_json: bool) -> None:
    """Add up the calls to each model, and their tokens."""
    with open_conversations() as admin:
        found = admin.usage(owner, session, agent, age)
    listings.write_found(
        "calls to a model",
        found,
        len(found),
        as_json,
        {
            "MODEL": lambda each: each.model,
            "CALLS": lambda each: f"{each.calls:,}",
            "INPUT": lambda each: f"{each.input_tokens:,}",
            "CACHED": lambda each: f"{each.cached_tokens:,}",
            "OUTPUT": lambda each: f"{each.output_tokens:,}",
            "REASONING": lambda each: f"{each.reasoning_tokens:,}",
        },
    )

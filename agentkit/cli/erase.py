"""`agentkit erase`."""

import asyncio
import sys
from dataclasses import asdict

import click

from agentkit.cli import listings, parameters, terminal
from agentkit.cli.listings import open_conversations
from agentkit.store.admin_conversations import Holdings

_SINGULAR = {"invocations": "invocation", "sessions": "session", "memories": "memory", "schedules": "schedule"}


@click.command()
@click.option("--owner", type=parameters.owner, required=True, help="Whose data to erase.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@parameters.json_option
@parameters.profile_option
def erase(owner: str, yes: bool, as_json: bool) -> None:
    """Stop an owner's work, and delete all that is stored for them."""
    if not (yes or (sys.stdin and sys.stdin.isatty())):
        raise click.UsageError("Erasing cannot be undone, and there is no terminal to ask on. Give --yes to go ahead.")
    with open_conversations() as admin:
        found = admin.holdings(owner)
    whom = f"the owner {owner!r}" if owner else "the empty owner, who is every caller of a server that tells none apart"
    if not yes:
        question = f"Found {_in_words(found)} for {whom}. Erase all of it, for good?"
        click.confirm(terminal.one_line(question), abort=True, err=True)
    with open_conversations() as admin:  # a connection might not have outlasted the question
        after: int | None = 0
        while after is not None:
            after = asyncio.run(admin.runtime.erase_batch(owner, after))
    if as_json:
        listings.write_json({"owner": owner, **asdict(found)})
    else:
        terminal.write(f"Erased {_in_words(found)} for the owner {owner!r}.")


def _in_words(found: Holdings) -> str:
    counts = [f"{n:,} {_SINGULAR[name] if n == 1 else name}" for name, n in asdict(found).items() if n]
    return " and ".join(filter(None, [", ".join(counts[:-1]), *counts[-1:]])) or "nothing"

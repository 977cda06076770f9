"""`agentkit memories`."""

import asyncio
from uuid import UUID

import click

from agentkit.cli import listings, parameters, tables, terminal
from agentkit.cli.listings import limit_option, open_conversations
from agentkit.cli.parameters import json_option, profile_option


@click.group()
def memories() -> None:
    """List and delete what agents remember, through the database."""


@memories.command("list")
@click.option("--owner", type=parameters.owner, help="Only this owner's.")
@click.option("--actor", type=parameters.text, help="Only this actor's.")
@limit_option
@json_option
@profile_option
def list_(owner: str | None, actor: str | None, limit: int, as_json: bool) -> None:
    """List memories, newest first."""
    with open_conversations() as admin:
        found = admin.memories(limit + 1, owner=owner, actor=actor)
    listings.write_found(
        "memories",
        found,
        limit,
        as_json,
        {
            "ID": lambda each: each.id,
            "OWNER": lambda each: each.owner,
            "ACTOR": lambda each: each.actor,
            "UPDATED": lambda each: tables.time(each.updated_at),
            "CONTENT": lambda each: tables.cell(each.content, 200),
        },
    )


@memories.command()
@click.argument("id", type=parameters.memory_id)
@profile_option
def delete(id: UUID) -> None:
    """Delete a memory, whoever's it is."""
    with open_conversations() as admin:
        found = admin.memories(1, id=id)
        is_deleted = bool(found) and asyncio.run(admin.memory.forget_memory(found[0].owner, found[0].actor, id))
    if not is_deleted:
        raise click.ClickException(f"There is no memory {id}.")
    terminal.write(f"Deleted {id}.")

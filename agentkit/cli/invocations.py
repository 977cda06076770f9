"""`agentkit invocations`."""

import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args
from uuid import UUID

import click
import psycopg

from agentkit.cli import parameters, reports, terminal
from agentkit.cli.database import open_database
from agentkit.cli.parameters import json_option, profile_option
from agentkit.errors import SetupError
from agentkit.store.records import Event, Status

if TYPE_CHECKING:
    from agentkit.store.admin import Admin, Details, Summary

_POLL_SECONDS = 0.1
_RECONNECT_SECONDS = 0.5
_OWNERS_NAMED = 10
_PURGED = "The invocation has been purged."

id_argument = click.argument("id", type=parameters.invocation_id)
owner_option = click.option("--owner", type=parameters.text, help="Whose it is, if several owners have used the id.")


@click.group()
def invocations() -> None:
    """Inspect and cancel invocations, through the database."""


@invocations.command("list")
@click.option("--status", type=click.Choice(get_args(Status), case_sensitive=False))
@click.option("--session", type=parameters.text, help="Only this session's.")
@click.option("--owner", type=parameters.text, help="Only this owner's.")
@click.option("--metadata", type=parameters.tag, multiple=True, metavar="KEY:VALUE", help="Only those with this tag.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
@json_option
@profile_option
def list_(
    status: Status | None,
    session: str | None,
    owner: str | None,
    metadata: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """List invocations, newest first."""
    keys = [tag.partition(":")[0] for tag in set(metadata) if tag.count(":") == 1]  # more colons may be in the key
    if len(set(keys)) < len(keys):
        raise click.UsageError("--metadata gives one key two values, which no invocation has.")
    with open_database() as admin:
        found = admin.newest(limit + 1, status=status, owner=owner, session_id=session, tags=metadata)
    if as_json:
        reports.write_json(found[:limit])
    elif not found:
        terminal.write("No invocations found.", err=True)
    else:
        reports.write_list(found[:limit])
        if len(found) > limit:
            terminal.write(f"These are the newest {limit}. --limit shows more.", err=True)


@invocations.command()
@id_argument
@owner_option
@json_option
@profile_option
def show(id: UUID, owner: str | None, as_json: bool) -> None:
    """Show an invocation's input, result, attempts and steps."""
    with open_database() as admin:
        details = _details(admin, _find(admin, id, owner).key)
    (reports.write_json if as_json else reports.write_details)(details)


@invocations.command()
@id_argument
@owner_option
@json_option
@profile_option
def tail(id: UUID, owner: str | None, as_json: bool) -> None:
    """Print an invocation's events, and follow them to the final one."""
    with open_database() as admin:
        key = _find(admin, id, owner).key
    for event in _follow(key):
        if as_json:
            terminal.write_event_json(id, event.id, event.type, json.loads(event.data))
        else:
            terminal.write(terminal.one_line(f"{event.id:>4}  {event.type:<13}  {event.data}"))


@invocations.command()
@id_argument
@owner_option
@json_option
@profile_option
def cancel(id: UUID, owner: str | None, as_json: bool) -> None:
    """Cancel an invocation, whether or not a server is running."""
    with open_database() as admin:
        key = _find(admin, id, owner).key
        ended_it = admin.cancel(key)
        details = _details(admin, key)
    if as_json:
        reports.write_json(details)
    else:
        terminal.write(f"Cancelled {id}." if ended_it else f"{id} had already ended: {details.status}.")


def _find(admin: "Admin", id: UUID, owner: str | None) -> "Summary":
    found = admin.find(id, owner, _OWNERS_NAMED + 1)
    if not found:
        whose = "" if owner is None else f" of the owner {owner!r}"
        raise click.ClickException(f"There is no invocation {id}{whose}.")
    if len(found) > 1:
        owners = [repr(each.owner) for each in found[:_OWNERS_NAMED]] + ["..."] * (len(found) > _OWNERS_NAMED)
        raise click.ClickException(f"Several owners have used that id: {', '.join(owners)}. Choose one with --owner.")
    return found[0]


def _details(admin: "Admin", key: int) -> "Details":
    if (details := admin.details(key)) is None:
        raise click.ClickException(_PURGED)
    return details


def _follow(key: int) -> Iterator[Event]:
    """Polls, because a worker that runs alone sends no notifications."""
    after = 0
    warned = False
    while True:
        try:
            # The database is looked for anew each time: a restarted `agentkit dev` has another port.
            with open_database() as admin:
                warned = False
                while (events := admin.events(key, after)) is not None:
                    for event in events:
                        yield event
                        if event.is_final:
                            return
                        after = event.id
                    if not events:
                        time.sleep(_POLL_SECONDS)
            raise click.ClickException(_PURGED)
        except (psycopg.OperationalError, SetupError) as error:
            if not warned:
                reason = str(error).partition("\n")[0]
                terminal.write(f"Lost the database, and waiting for it: {reason}", err=True)
                warned = True
            time.sleep(_RECONNECT_SECONDS)

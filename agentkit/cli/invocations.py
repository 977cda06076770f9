"""`agentkit invocations`."""

import asyncio
import json
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, get_args
from uuid import UUID, uuid4

import click
import psycopg

from agentkit.cli import parameters, payloads, reports, terminal
from agentkit.cli.database import open_database
from agentkit.cli.parameters import json_option, profile_option
from agentkit.errors import SetupError
from agentkit.store import values
from agentkit.store.journals import Signal
from agentkit.store.records import Event, OnBusy, Selection, Status

if TYPE_CHECKING:
    from agentkit.store.admin import Admin, Details, Summary

_POLL_SECONDS = 0.1
_RECONNECT_SECONDS = 0.5
_PURGED = "The invocation has been purged."
_SIGNAL_REFUSALS = {
    "unknown": _PURGED,
    "finished": "The invocation has ended, and takes no more signals.",
    "conflict": "That --signal-id was already used with another name or value.",
    "forbidden": "The invocation takes this signal only from an operator. --operator sends it as one.",
    "full": "An invocation takes at most 10,000 signals.",
}
_RETRY_REFUSALS = {
    "purged": _PURGED,
    "conflict": "That --new-id was already used for something else.",
    "pending": "That notice is being sent again already.",
    "busy": "The session has unfinished work, and --on-busy is reject.",
}

id_argument = click.argument("id", type=parameters.invocation_id)
owner_option = click.option("--owner", type=parameters.text, help="Whose it is, if several owners have used the id.")


@click.group()
def invocations() -> None:
    """Inspect, signal, cancel, retry and delete invocations, through the database."""


@invocations.command("list")
@click.option("--status", type=click.Choice(get_args(Status), case_sensitive=False))
@click.option("--session", type=parameters.text, help="Only this session's.")
@click.option("--owner", type=parameters.text, help="Only this owner's.")
@click.option("--metadata", type=parameters.tag, multiple=True, metavar="KEY:VALUE", help="Only those with this tag.")
@click.option("--parent", type=parameters.invocation_id, metavar="ID", help="Only this invocation's children.")
@click.option("--waiting/--not-waiting", default=None, help="Only those in a wait that lasts, or only the others.")
@click.option("--agent", type=parameters.any_agent, help="Only this agent's. Notices are listed only when asked for.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
@json_option
@profile_option
def list_(
    status: Status | None,
    session: str | None,
    owner: str | None,
    metadata: tuple[str, ...],
    parent: UUID | None,
    waiting: bool | None,
    agent: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List invocations, newest first."""
    keys = [tag.partition(":")[0] for tag in set(metadata) if tag.count(":") == 1]  # more colons may be in the key
    if len(set(keys)) < len(keys):
        raise click.UsageError("--metadata gives one key two values, which no invocation has.")
    with open_database() as admin:
        found = admin.newest(limit + 1, owner, Selection(session, status, metadata, parent, waiting, agent))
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
    """Show an invocation's input, result, waits, children, attempts and steps."""
    with open_database() as admin:
        details = _details(admin, _find(admin, id, owner).key)
        is_stranded = details.status == "queued" and not admin.has_worker(details.agent)
    (reports.write_json if as_json else reports.write_details)(details)
    if is_stranded and not as_json:
        terminal.write(f"\n{reports.NO_WORKER}")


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


@invocations.command()
@id_argument
@click.argument("name", type=parameters.signal_name)
@click.argument("value", metavar="[TEXT_OR_JSON]", default="null")
@click.option("--signal-id", type=click.UUID, help="Makes the command safe to repeat.")
@click.option("--operator", is_flag=True, help="Send it as an operator, for a wait that takes nobody else's.")
@owner_option
@json_option
@profile_option
def signal(
    id: UUID, name: str, value: str, signal_id: UUID | None, operator: bool, owner: str | None, as_json: bool
) -> None:
    """Send an invocation a signal. Its value is null by default, and - reads it from stdin."""
    given, signal_id = payloads.read_signal_value(value), signal_id or uuid4()
    with open_database() as admin:
        target = _find(admin, id, owner)
        try:
            encoded = values.encode(given, "The value", admin.max_payload_bytes())
        except values.InvalidValue as error:
            raise click.UsageError(f"{error}.") from None
        verdict = admin.signal(Signal(id, target.owner, signal_id, name, encoded, operator))
    _require_stored(verdict, _SIGNAL_REFUSALS)
    if as_json:
        terminal.write_json(json.dumps({"id": str(signal_id)}))
    else:
        terminal.write(f"Sent {name!r} to {id}." if verdict == "created" else f"{id} already had that signal.")
    awaited = [each.name for each in target.waiting_for if each.kind == "signal"]
    if verdict == "created" and awaited and name not in awaited:  # probably a typo
        terminal.write(f"It is waiting for {awaited[0]!r}. It keeps {name!r} until it asks for that.", err=True)


@invocations.command()
@id_argument
@click.option("--new-id", type=click.UUID, help="The new invocation's id. Makes the command safe to repeat.")
@parameters.on_busy_option
@owner_option
@json_option
@profile_option
def retry(id: UUID, new_id: UUID | None, on_busy: OnBusy, owner: str | None, as_json: bool) -> None:
    """Go on from a failed or cancelled invocation's steps, as a new one, and print its id."""
    new_id = new_id or uuid4()
    with open_database() as admin:
        old = _find(admin, id, owner)
        if old.status not in ("failed", "cancelled"):
            raise click.ClickException(f"Only a failed or cancelled invocation can be retried; this is {old.status}.")
        _require_stored(admin.retry(old.key, new_id, on_busy if old.session_id else "enqueue"), _RETRY_REFUSALS)
        if as_json:
            reports.write_json(_details(admin, _find(admin, new_id, old.owner).key))
        else:
            terminal.write(str(new_id))


@invocations.command()
@id_argument
@owner_option
@profile_option
def delete(id: UUID, owner: str | None) -> None:
    """Delete a finished invocation, and all that was stored for it."""
    from agentkit.service.conversations import delete_gently  # it loads the engine, which the other commands do without
    from agentkit.store.admin_conversations import ConversationAdmin

    with open_database() as admin:
        deleting = partial(ConversationAdmin(admin).runtime.delete_invocation, id, _find(admin, id, owner).owner)
        verdict = asyncio.run(delete_gently(deleting))
    if verdict == "unfinished":
        raise click.ClickException("Only a finished invocation can be deleted. Cancel it first.")
    if verdict != "deleted":
        raise click.ClickException(
            "It is gone already, or is a notice, which goes with the invocation that it reports."
        )
    terminal.write(f"Deleted {id}.")


def _require_stored(verdict: str, refusals: dict[str, str]) -> None:
    if verdict not in ("created", "existing"):
        raise click.ClickException(refusals.get(verdict, f"A newer release's schema has refused that: {verdict}."))


def _find(admin: "Admin", id: UUID, owner: str | None) -> "Summary":
    found = admin.find(id, owner, parameters.OWNERS_NAMED + 1)
    if not found:
        whose = "" if owner is None else f" of the owner {owner!r}"
        raise click.ClickException(f"There is no invocation {id}{whose}.")
    parameters.only_owner([each.owner for each in found])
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

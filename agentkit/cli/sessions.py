"""`agentkit sessions` and `agentkit interrupts`."""

import asyncio
import json
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import click

from agentkit.chat import history
from agentkit.chat.convention import Message, text_of
from agentkit.cli import listings, parameters, tables, terminal
from agentkit.cli.listings import limit_option, open_conversations
from agentkit.cli.parameters import json_option, profile_option
from agentkit.service.conversations import delete_gently
from agentkit.store.admin_conversations import ConversationAdmin, OwnerReads
from agentkit.store.sessions import PAGE_BYTES, InterruptPage, OpenInterrupt, Place, SessionSummary

_Document = dict[str, Any]

_MESSAGES_AT_ONCE = 1000

id_argument = click.argument("id", type=parameters.text)
owner_option = click.option("--owner", type=parameters.owner, help="Whose it is, if several owners have used the id.")
owner_filter = click.option("--owner", type=parameters.owner, help="Only this owner's.")


@click.group()
def sessions() -> None:
    """List, show and delete sessions, through the database."""


@sessions.command("list")
@owner_filter
@limit_option
@json_option
@profile_option
def list_(owner: str | None, limit: int, as_json: bool) -> None:
    """List sessions, most recently used first."""
    with open_conversations() as admin:
        found = listings.read_pages(admin, partial(admin.runtime.list_sessions, owner), lambda p: p.sessions, limit)
    listings.write_found(
        "sessions",
        [_describe(session) for session in found],
        limit,
        as_json,
        {
            "SESSION": lambda each: each["session_id"],
            "OWNER": lambda each: each["owner"],
            "UPDATED": lambda each: tables.time(each["updated_at"]),
            "ACTIVE INVOCATION": lambda each: each["active_invocation_id"] or "",
            "INTERRUPTS": lambda each: str(each["interrupts"] or ""),
            "TITLE": lambda each: tables.cell(each["title"]),
        },
    )


@sessions.command()
@id_argument
@owner_option
@limit_option
@json_option
@profile_option
def show(id: str, owner: str | None, limit: int, as_json: bool) -> None:
    """Show a session's last messages, and the questions that wait for an answer."""
    with open_conversations() as admin:
        loaded = _load(OwnerReads(admin.runtime, _owner_of(admin, id, owner)), id, limit)
    if loaded is None:
        raise _unknown(id, owner)
    summary, questions = _describe(loaded.session.summary), [_question(each) for each in loaded.session.interrupts]
    if as_json:
        listings.write_json({**summary, "interrupts": questions, "messages": loaded.messages})
    else:
        _write_session(summary, loaded.messages, questions)
    if loaded.earlier:
        terminal.write(f"These are its last {len(loaded.messages)} messages. --limit shows more.", err=True)


@sessions.command()
@id_argument
@owner_option
@profile_option
def delete(id: str, owner: str | None) -> None:
    """Cancel a session's work, and delete its invocations, its messages and its checkpoints."""
    with open_conversations() as admin:
        verdict = asyncio.run(delete_gently(partial(admin.runtime.delete_session, _owner_of(admin, id, owner), id)))
    if verdict != "deleted":
        raise _unknown(id, owner)
    terminal.write(f"Deleted the session {id!r}.")


@click.command()
@owner_filter
@click.option("--session", type=parameters.text, help="Only this session's.")
@limit_option
@json_option
@profile_option
def interrupts(owner: str | None, session: str | None, limit: int, as_json: bool) -> None:
    """List the questions that wait for an answer, oldest first."""
    with open_conversations() as admin:
        whose = owner if session is None else _owner_of(admin, session, owner)

        async def read(start: Place | None, size: int) -> InterruptPage:
            return await admin.memory.list_interrupts(whose, session, start, size, PAGE_BYTES)

        found = listings.read_pages(admin, read, lambda page: page.interrupts, limit)
    listings.write_found(
        "open questions",
        [_question(each) for each in found],
        limit,
        as_json,
        {
            "ID": lambda each: each["id"],
            "SESSION": lambda each: each["session_id"],
            "OWNER": lambda each: each["owner"],
            "AGENT": lambda each: each["agent"] or "",
            "APPROVER": lambda each: each["approver"] or "",
            "ASKED": lambda each: tables.time(each["created_at"]),
            "VALUE": lambda each: tables.cell(_as_json(each["value"]), 200),
        },
    )


def _owner_of(admin: ConversationAdmin, id: str, given: str | None) -> str:
    if given is not None:
        return given
    if not (owners := admin.owners_of(id, parameters.OWNERS_NAMED + 1)):
        raise _unknown(id, None)
    return parameters.only_owner(owners)


def _unknown(id: str, owner: str | None) -> click.ClickException:
    whose = "" if owner is None else f" of the owner {owner!r}"
    return click.ClickException(f"There is no session {id!r}{whose}. `agentkit sessions list` shows the ids.")


def _load(reads: OwnerReads, id: str, limit: int) -> history.History | None:
    """Large messages make short pages, so it may take several."""
    loaded = asyncio.run(history.load(reads, id, None, min(limit, _MESSAGES_AT_ONCE)))
    while loaded and loaded.earlier and (missing := limit - len(loaded.messages)):
        page = asyncio.run(history.load(reads, id, loaded.earlier, min(missing, _MESSAGES_AT_ONCE)))
        loaded = page and replace(loaded, messages=page.messages + loaded.messages, earlier=page.earlier)
    return loaded


def _describe(session: SessionSummary) -> _Document:
    document = asdict(session)
    document["title"] = history.title_of(document.pop("opening"))
    return document


def _question(interrupt: OpenInterrupt) -> _Document:
    return {**asdict(interrupt), "value": json.loads(interrupt.value)}


def _write_session(summary: _Document, messages: list[Message], questions: list[_Document]) -> None:
    facts = {
        "Session": summary["session_id"],
        "Owner": summary["owner"],
        "Created": tables.time(summary["created_at"]),
        "Updated": tables.time(summary["updated_at"]),
        "Active": summary["active_invocation_id"],
    }
    terminal.write_table([(name, value) for name, value in facts.items() if value])
    for message in messages:
        tables.write_text(terminal.one_line(str(message["role"])), tables.abridged(_said_in(message)))
    for each in questions:
        answerer = "an operator's" if each["approver"] else "an"
        title = terminal.one_line(f"Waiting for {answerer} answer to {each['id']}")
        tables.write_text(title, tables.abridged(_as_json(each["value"])))


def _said_in(message: Message) -> str:
    """Its text, or its JSON where that is more than text, and then its tool calls."""
    content, calls = message.get("content") or "", message.get("tool_calls") or []
    is_text = isinstance(content, str) or (
        isinstance(content, list)
        and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content)
    )
    lines = [text_of(content) if is_text else _as_json(content), f"Tool calls: {_as_json(calls)}" if calls else ""]
    return "\n".join(filter(None, lines))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

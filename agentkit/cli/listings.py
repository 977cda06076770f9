"""What the commands for conversations share: their way to the database, and listing page by page."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click
import msgspec

from agentkit.cli import tables, terminal
from agentkit.cli.database import open_database
from agentkit.store.admin_conversations import ConversationAdmin
from agentkit.store.sessions import InterruptPage, Place, SessionPage

T = TypeVar("T")
P = TypeVar("P", SessionPage, InterruptPage)

_PAGE_SIZE = 1000
_STILL_CATALOGUING = "Some of what the first release stored is not listed yet. A running server sees to that."

limit_option = click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)


@contextmanager
def open_conversations() -> Iterator[ConversationAdmin]:
    with open_database() as admin:
        yield ConversationAdmin(admin)


def read_pages(
    admin: ConversationAdmin,
    read: Callable[[Place | None, int], Coroutine[Any, Any, P]],
    entries_of: Callable[[P], list[T]],
    limit: int,
) -> list[T]:
    """One more than `limit`, if there are more. A short page need not be the last."""
    if admin.is_cataloguing():
        terminal.write(_STILL_CATALOGUING, err=True)
    found: list[T] = []
    start = None
    while len(found) <= limit:
        page = asyncio.run(read(start, min(limit + 1 - len(found), _PAGE_SIZE)))
        found += entries_of(page)
        if (start := page.next) is None:
            break
    return found


def write_found(
    what: str, found: Sequence[T], limit: int, as_json: bool, columns: dict[str, Callable[[T], str]]
) -> None:
    """`found` has one more than `limit` if there are more."""
    if as_json:
        write_json(found[:limit])
    elif not found:
        terminal.write(f"No {what} found.", err=True)
    else:
        cells = {title: [cell(each) for each in found[:limit]] for title, cell in columns.items()}
        terminal.write_table(tables.rows_of(cells))
        if len(found) > limit:
            terminal.write(f"These are the first {limit}. --limit shows more.", err=True)


def write_json(document: object) -> None:
    """`json` does the writing, because msgspec refuses the lone surrogates that a message may hold."""
    terminal.write_json(json.dumps(document, default=msgspec.to_builtins))

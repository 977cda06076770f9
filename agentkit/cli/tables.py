"""The pieces of which the commands' tables and reports are made."""

import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime

from agentkit.cli import terminal

INDENT = "  "
PAYLOAD_CHARACTERS = 10_000


def rows_of(columns: Mapping[str, Sequence[str]]) -> list[Sequence[str]]:
    """The header and the rows, without the columns that are empty throughout."""
    used = [[title, *(cell or "-" for cell in cells)] for title, cells in columns.items() if any(cells)]
    return list(zip(*used, strict=True))


def cell(text: str | None, longest: int = 40) -> str:
    text = text or ""
    return text if len(text) <= longest else text[: longest - 3] + "..."


def time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def abridged(text: str) -> str:
    if len(text) <= PAYLOAD_CHARACTERS:
        return text
    return f"{text[:PAYLOAD_CHARACTERS]}\n... ({len(text):,} characters in all; --json prints them)"


def write_text(title: str, text: str) -> None:
    """The text is indented, so that no line of it can pass for a title."""
    terminal.write(f"\n{title}\n{textwrap.indent(terminal.printable(text).rstrip(), INDENT)}")

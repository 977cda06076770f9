"""Whatever a command prints of stored text goes through here, so that it cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import click

# C0 and C1 controls, line separators, the marks that reorder text, and surrogates, which have no encoding.
# Joiners stay: emoji and several scripts are spelled with them.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f\ud800-\udfff]")
_BEYOND_ASCII = re.compile(r"[^ -~]+")


def printable(text: str) -> str:
    """`text` with its control characters spelled out as in JSON. Line feeds and tabs stay."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text.replace("\n", "\\n").replace("\t", "\\t"))


def write(text: str, *, end: str = "\n", err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding
    click.echo(printable(text + end).encode(encoding, "backslashreplace").decode(encoding), nl=False, err=err)


def write_json(text: str) -> None:
    """Prints JSON as one line of ASCII, which has the same value in any locale."""
    flat = re.sub(r"[\t\n\r]", " ", text)  # these can stand only between tokens
    click.echo(_BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], flat))


def write_event_json(invocation_id: object, id: int, type: str, data: Any) -> None:
    write_json(json.dumps({"invocation_id": str(invocation_id), "id": id, "type": type, "data": data}))


def write_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Aligned columns. No row is wrapped or cut to fit, so an id can be copied and `grep` finds whole rows."""
    from rich.cells import cell_len  # `serve` loads this module too

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        write(indent + "  ".join(padded).rstrip())

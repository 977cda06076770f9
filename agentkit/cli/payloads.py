"""An input or a signal's value as people type it: JSON, or else text."""

import json
import re
import sys
from typing import Any

import click

from agentkit.store import values

_MEANT_AS_JSON = re.compile(r"""\s*(\{|\[\s*[{"'])""")
_UNDER_A_FENCE_OR_COMMENT = re.compile(r"\s*((```|//).*\n\s*)+[{\[]")
_CONSTANTS = {"true": "true", "false": "false", "null": "null", "none": "null"}


def read(argument: str, what: str) -> Any:
    """`-` reads stdin. `what` names the value in an error."""
    return _parse(_text_of(argument, what), what)


def read_signal_value(argument: str) -> Any:
    """Stricter than `read`: a signal cannot be taken back, and as text, a no such as `False` would pass for a yes."""
    text = _text_of(argument, "The value")
    word = text.strip()
    if not word:
        raise click.UsageError("""The value is blank. Leave it out to send null, or write '""' to send empty text.""")
    if _UNDER_A_FENCE_OR_COMMENT.match(text):
        raise click.UsageError("The value looks like JSON under a code fence or a comment. Remove that.")
    if (constant := _CONSTANTS.get(word.lower(), word)) != word:
        raise click.UsageError(f"""{word} is not JSON. Write {constant}, or '"{word}"' to send it as text.""")
    return _parse(text, "The value")


def _text_of(argument: str, what: str) -> str:
    try:
        if argument == "-":
            argument = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
        argument.encode()
    except UnicodeError:
        raise click.UsageError(f"{what} is not UTF-8 text.") from None
    return argument


def _parse(text: str, what: str) -> Any:
    try:
        value = json.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise click.UsageError(f"{values.too_deep(what)}.") from None
    except ValueError as error:
        if _MEANT_AS_JSON.match(text):
            message = f"{what} looks like JSON, but is not: {error}. To send it as text, write it as a JSON string."
            raise click.UsageError(message) from None
        return text
    return text if text.strip() in ("NaN", "Infinity", "-Infinity") else value

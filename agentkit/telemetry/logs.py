"""Says in each log record which attempt made it, and keeps users' text from passing for log lines."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol

_NOT_PLAIN = re.compile(r"[^ -~]")
_UNINDENTED = re.compile(r"\n(?!  )")


class Subject(Protocol):
    id: str
    session_id: str | None
    attempt: int


class Secret(Protocol):
    def redact(self, text: str) -> str: ...


current_claim: ContextVar[Subject | None] = ContextVar("current_claim", default=None)
"""Set in a handler's task, and so in the tasks and threads that inherit its context."""

current_secret: ContextVar[Secret | None] = ContextVar("current_secret", default=None)
"""Set likewise, if the attempt has its caller's access token."""


@cache
def install() -> None:
    """Adds attributes to every record from now on. Others' text changes only if it holds a user's token."""
    make_record = logging.getLogRecordFactory()

    # A factory runs where the call was made, even if the record is formatted in another thread.
    def make_labelled_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        record.__dict__.update(_attributes(current_claim.get()))
        if current_secret.get():
            _redact_record(record)
        return record

    logging.setLogRecordFactory(make_labelled_record)
    logging.getLogger("agentkit").addFilter(_make_self_contained)


def print_by_default() -> None:
    """Sends records to standard error, unless the program has said where they go."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(levelname)s: %(name)s: %(agentkit_context)s%(message)s", defaults=_attributes()))
    logging.basicConfig(handlers=[handler])
    if (own := logging.getLogger("agentkit")).level == logging.NOTSET:
        own.setLevel(min(own.getEffectiveLevel(), logging.INFO))


@contextmanager
def logging_for(claim: Subject) -> Iterator[None]:
    """Labels what is logged about an attempt from outside its task."""
    previous = current_claim.set(claim)
    try:
        yield
    finally:
        current_claim.reset(previous)


def redact(text: str) -> str:
    """`text` without the access token of the attempt that is running."""
    secret = current_secret.get()
    return secret.redact(text) if secret else text


def _redact_record(record: logging.LogRecord) -> None:
    with suppress(Exception):  # logging reports a faulty format itself, and does not raise
        message = record.getMessage()
        if (clean := redact(message)) != message:
            record.msg, record.args = clean, ()
    if record.exc_info:
        trace = _traceback_of(record)
        if (clean := redact(trace)) != trace:
            record.exc_info, record.exc_text = None, "  " + _one_entry(clean)


def _traceback_of(record: logging.LogRecord) -> str:
    return "".join(traceback.format_exception(*record.exc_info)).rstrip("\n") if record.exc_info else ""


def _label(claim: Subject) -> str:
    if claim.session_id is None:
        return f"[invocation={claim.id} attempt={claim.attempt}] "
    session = _one_line(claim.session_id.replace("\\", "\\\\").replace('"', '\\"'))
    return f'[invocation={claim.id} session="{session}" attempt={claim.attempt}] '


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _one_entry(super().format(record))


def _attributes(claim: Subject | None = None) -> dict[str, Any]:
    # The prefix matters: logging raises if a call's `extra` names an attribute that the record already has.
    if claim is None:
        return {"agentkit_context": ""}
    return {
        "agentkit_context": _label(claim),
        "agentkit_invocation": claim.id,
        "agentkit_session": claim.session_id and _one_line(claim.session_id),
        "agentkit_attempt": claim.attempt,
    }


def _make_self_contained(record: logging.LogRecord) -> bool:
    """Moves the label into the message, so that it shows under any format, or none."""
    record.msg, record.args = _one_entry(getattr(record, "agentkit_context", "") + record.getMessage()), ()
    record.agentkit_context = ""
    if record.exc_info:
        record.exc_text = "  " + _one_entry(_traceback_of(record))
    return True


def _one_entry(text: str) -> str:
    """Indents every line but the first, so that only the start of a record is ever at the margin."""
    return _UNINDENTED.sub("\n  ", "\n".join(map(_one_line, text.split("\n"))))


def _one_line(text: str) -> str:
    """Spells out whatever is not printable, as a Python literal would."""
    return text if text.isprintable() else _NOT_PLAIN.sub(lambda match: repr(match[0])[1:-1], text)

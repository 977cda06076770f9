"""Invocations as tables for people, and as JSON for scripts."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

import msgspec

from agentkit.cli import terminal

if TYPE_CHECKING:
    from agentkit.store.admin import Details, Summary

_CELL_CHARACTERS = 40
_PAYLOAD_CHARACTERS = 10_000
_INDENT = "  "


def write_json(found: Summary | list[Summary]) -> None:
    document = [_document(each) for each in found] if isinstance(found, list) else _document(found)
    terminal.write_json(msgspec.json.encode(document).decode())


def write_list(found: Sequence[Summary]) -> None:
    columns: dict[str, Sequence[str]] = {
        "ID": [str(each.id) for each in found],
        "STATUS": [each.status for each in found],
        "CREATED": [_time(each.created_at) for each in found],
        "DURATION": [_duration(each.started_at, each.finished_at) for each in found],
        "ATTEMPT": [str(each.attempt) for each in found],
        "SESSION": [_cell(each.session_id) for each in found],
        "OWNER": [_cell(each.owner) for each in found],
        "ERROR": [_cell(each.error and json.loads(each.error)["code"]) for each in found],
    }
    used = [[title, *(cell or "-" for cell in cells)] for title, cells in columns.items() if any(cells)]
    terminal.write_table(list(zip(*used, strict=True)))


def write_details(details: Details) -> None:
    facts = {
        "Id": str(details.id),
        "Status": details.status,
        "Owner": details.owner,
        "Session": details.session_id,
        "Metadata": json.dumps(details.metadata, ensure_ascii=False) if details.metadata else None,
        "Priority": str(details.priority or ""),
        "Created": _time(details.created_at),
        "Started": _time(details.started_at),
        "Heartbeat": _time(details.heartbeat_at),
        "Finished": _time(details.finished_at),
        "Duration": _duration(details.started_at, details.finished_at),
        "Events": str(details.last_event_id),
    }
    terminal.write_table([(name, value) for name, value in facts.items() if value])
    for title, payload in (("Input", details.input), ("Output", details.output), ("Error", details.error)):
        if payload is not None:
            _write_text(title, _readable(payload))
    steps = [(step.name, str(step.attempt), _time(step.created_at)) for step in details.steps]
    _write_rows("Steps", ("NAME", "ATTEMPT", "STORED"), steps)
    attempts = [
        (str(a.attempt), a.outcome or "running", _time(a.started_at), _duration(a.started_at, a.finished_at), a.worker)
        for a in details.attempts
    ]
    _write_rows("Attempts", ("ATTEMPT", "OUTCOME", "STARTED", "DURATION", "WORKER"), attempts)
    for attempt in details.attempts:
        if attempt.traceback:
            _write_text(f"Traceback of attempt {attempt.attempt}", attempt.traceback)


def _document(invocation: Summary) -> dict[str, Any]:
    document = asdict(invocation)
    del document["key"]
    for name in ("input", "output", "error"):
        if document.get(name) is not None:
            document[name] = msgspec.Raw(document[name])  # never parsed, so that every number keeps its digits
    return document


def _write_text(title: str, text: str) -> None:
    terminal.write(f"\n{title}\n{textwrap.indent(terminal.printable(text).rstrip(), _INDENT)}")


def _write_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        terminal.write(f"\n{title}")
        terminal.write_table([header, *rows], _INDENT)


def _readable(payload: str) -> str:
    if len(payload) > _PAYLOAD_CHARACTERS:
        return f"{payload[:_PAYLOAD_CHARACTERS]}\n... ({len(payload):,} characters in all; --json prints them)"
    with suppress(msgspec.DecodeError, RecursionError):  # it refuses a lone surrogate
        return msgspec.json.format(payload)
    return payload


def _cell(text: str | None) -> str:
    text = text or ""
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 3] + "..."


def _time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def _duration(start: datetime | None, end: datetime | None) -> str:
    if start is None:
        return ""
    seconds = max(0, (end or datetime.now(timezone.utc)).timestamp() - start.timestamp())
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 60 else str(timedelta(seconds=round(seconds)))

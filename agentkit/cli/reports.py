"""Invocations, agents and schedules as tables for people, and as JSON for scripts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

import msgspec

from agentkit.cli import terminal
from agentkit.cli.tables import INDENT, PAYLOAD_CHARACTERS, abridged, cell, rows_of, time, write_text
from agentkit.store.agents import DEFAULT, AgentLoad

if TYPE_CHECKING:
    from agentkit.store.admin import AttemptDetails, Details, Summary
    from agentkit.store.records import WaitingFor
    from agentkit.store.schedules import OwnedSchedule

NO_WORKER = "No live worker runs its agent, so it cannot start until one does."

_ROWS = 20


def write_json(found: Summary | list[Summary]) -> None:
    document = [_document(each) for each in found] if isinstance(found, list) else _document(found)
    terminal.write_json(msgspec.json.encode(document).decode())


def write_list(found: Sequence[Summary]) -> None:
    columns: dict[str, Sequence[str]] = {
        "ID": [str(each.id) for each in found],
        "STATUS": [each.status for each in found],
        "CREATED": [time(each.created_at) for each in found],
        "DURATION": [_duration(each.started_at, each.finished_at) for each in found],
        "ATTEMPT": [str(each.attempt) for each in found],
        "AGENT": [each.agent or "" for each in found],
        "SESSION": [cell(each.session_id) for each in found],
        "OWNER": [cell(each.owner) for each in found],
        "ERROR": [cell(each.error and json.loads(each.error)["code"]) for each in found],
        "WAITING FOR": [_waits_in_brief(each.waiting_for) for each in found],
    }
    terminal.write_table(rows_of(columns))


def write_agents(found: Sequence[AgentLoad]) -> None:
    columns: dict[str, Sequence[str]] = {
        "AGENT": [each.name or DEFAULT for each in found],
        "WORKERS": [str(each.workers) for each in found],
        "ACTIVE": [str(each.active) for each in found],
        "CAP": [str(each.max_active or "") for each in found],
        "PER OWNER": [str(each.max_active_per_owner or "") for each in found],
        "QUEUED": [str(each.queued) for each in found],
        "WAITING": [str(each.waiting) for each in found],
        "WARNING": [each.warning or "" for each in found],
    }
    terminal.write_table(rows_of(columns))


def write_schedules(found: Sequence[OwnedSchedule]) -> None:
    columns: dict[str, Sequence[str]] = {
        "NAME": [each.name for each in found],
        "OWNER": [cell(each.owner) for each in found],
        "CRON": [cell(each.cron) for each in found],
        "ZONE": [each.timezone for each in found],
        "AGENT": [each.agent or "" for each in found],
        "IN CODE": ["yes" * each.in_code for each in found],
        "NEXT": [time(each.next_at) for each in found],
        "LAST INVOCATION": [each.last_invocation_id or "" for each in found],
    }
    terminal.write_table(rows_of(columns))


def write_details(details: Details) -> None:
    facts = {
        "Id": str(details.id),
        "Status": details.status,
        "Agent": details.agent,
        "Owner": details.owner,
        "Sent by": "an operator" if details.by_operator else None,
        "Session": details.session_id,
        "Parent": str(details.parent_id or ""),
        "Retry of": str(details.retry_of or ""),
        "Metadata": json.dumps(details.metadata, ensure_ascii=False) if details.metadata else None,
        "Priority": str(details.priority or ""),
        "Created": time(details.created_at),
        "Started": time(details.started_at),
        "Heartbeat": time(details.heartbeat_at),
        "Finished": time(details.finished_at),
        "Duration": _duration(details.started_at, details.finished_at),
        "Events": str(details.last_event_id),
    }
    terminal.write_table([(name, value) for name, value in facts.items() if value])
    for title, payload in (("Input", details.input), ("Output", details.output), ("Error", details.error)):
        if payload is not None:
            write_text(title, _readable(payload))
    waits = [(_kind(each), each.name or "-", time(each.until) or "-") for each in details.waiting_for]
    _write_first_rows("Waiting for", ("KIND", "NAME", "UNTIL"), waits)
    _write_first_rows("Children", ("ID", "STATUS"), [(str(child.id), child.status) for child in details.children])
    steps = [(step.name, str(step.attempt), time(step.created_at)) for step in details.steps]
    _write_rows("Steps", ("NAME", "ATTEMPT", "STORED"), steps)
    if details.attempts:
        _write_attempts(details.attempts)


def _write_attempts(attempts: Sequence[AttemptDetails]) -> None:
    header, *rows = rows_of(
        {
            "ATTEMPT": [str(each.attempt) for each in attempts],
            "OUTCOME": [each.outcome or "running" for each in attempts],
            "STARTED": [time(each.started_at) for each in attempts],
            "DURATION": [_duration(each.started_at, each.finished_at) for each in attempts],
            "WORKER": [each.worker for each in attempts],
            "VERSION": [each.version or "" for each in attempts],
        }
    )
    _write_rows("Attempts", header, rows)
    for attempt in attempts:
        if attempt.traceback:
            write_text(f"Traceback of attempt {attempt.attempt}", attempt.traceback)


def _document(invocation: Summary) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(invocation)
    del document["key"]
    for name in ("input", "output", "error"):
        if document.get(name) is not None:
            document[name] = msgspec.Raw(document[name])  # never parsed, so that every number keeps its digits
    return document


def _write_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        terminal.write(f"\n{title}")
        terminal.write_table([header, *rows], INDENT)


def _write_first_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    _write_rows(title, header, rows[:_ROWS])
    if len(rows) > _ROWS:
        terminal.write(f"{INDENT}... ({len(rows):,} in all; --json prints them)")


def _kind(wait: WaitingFor) -> str:
    return f"{wait.sender}'s {wait.kind}" if wait.sender else wait.kind


def _waits_in_brief(waits: Sequence[WaitingFor]) -> str:
    if not waits:
        return ""
    first = cell(" ".join(filter(None, (_kind(waits[0]), waits[0].name))))
    return first if len(waits) == 1 else f"{first} and {len(waits) - 1:,} more"


def _readable(payload: str) -> str:
    if len(payload) > PAYLOAD_CHARACTERS:
        return abridged(payload)
    with suppress(msgspec.DecodeError, RecursionError):  # it refuses a lone surrogate
        return msgspec.json.format(payload)
    return payload


def _duration(start: datetime | None, end: datetime | None) -> str:
    if start is None:
        return ""
    seconds = max(0, (end or datetime.now(timezone.utc)).timestamp() - start.timestamp())
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 60 else str(timedelta(seconds=round(seconds)))

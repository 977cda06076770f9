"""An agent's questions as AG-UI's interrupts, and a client's resume entries as their answers."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ag_ui.core import ResumeEntry

from agentkit.api.parsing import invalid
from agentkit.protocols.fold import Question
from agentkit.store.sessions import OpenInterrupt

_APPROVAL_NAMES = {"approved": "approve", "editedArgs": "arguments"}
_DECISION = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
_EDITS = {"editedArgs": {"type": "object", "description": "Replaces all of the call's arguments."}}


def interrupt_of(question: Question, find_call: Callable[[str], str]) -> dict[str, Any]:
    """`find_call` gives the id by which the client knows a call."""
    interrupt: dict[str, Any] = {"id": question.id, "reason": "input_required", "metadata": {"value": question.value}}
    if calls := _calls_in(question.value):
        names = ", ".join(str(call.get("name")) for call in calls)
        properties = _DECISION | _EDITS if len(calls) == 1 else _DECISION
        schema = {"type": "object", "properties": properties, "required": ["approved"]}
        interrupt |= {"reason": "confirmation", "message": f"Allow {names} to run?", "responseSchema": schema}
    match calls or question.value:
        case [{"id": str(id)}] if calls:
            interrupt |= {"reason": "tool_call", "toolCallId": find_call(id)}
        case str(text) | {"message": str(text)} | {"question": str(text)}:
            interrupt["message"] = text
    return interrupt


def answers_of(entries: Iterable[ResumeEntry], open_questions: Mapping[str, OpenInterrupt]) -> list[dict[str, Any]]:
    """A client must cover even a question that was settled elsewhere. It may cancel that, which is passed over."""
    return [
        {"interrupt_id": entry.interrupt_id, "value": _value(entry, open_questions.get(entry.interrupt_id))}
        for entry in entries
        if entry.status == "resolved" or entry.interrupt_id in open_questions
    ]


def require_all(entries: Iterable[ResumeEntry], open_questions: Mapping[str, OpenInterrupt]) -> None:
    """AG-UI has no partial resume: its client would forget the other questions that the same turn has asked."""
    covered = {entry.interrupt_id for entry in entries}
    turns = {question.invocation_id for id, question in open_questions.items() if id in covered} - {None}
    for id, question in open_questions.items():
        if id not in covered and question.invocation_id in turns:
            raise invalid(f"resume: it must resolve or cancel all of a run's interrupts, and leaves out {id!r:.80}.")


def _value(entry: ResumeEntry, question: OpenInterrupt | None) -> Any:
    is_approval = bool(question and _calls_in(json.loads(question.value)))
    if entry.status == "cancelled":
        return False if is_approval else None
    if not (is_approval and isinstance(entry.payload, dict)):
        return entry.payload
    return {_APPROVAL_NAMES.get(name, name): value for name, value in entry.payload.items()}


def _calls_in(question: Any) -> list[dict[str, Any]]:
    """Those that it asks approval for, if any."""
    match question:
        case {"tool_calls": list(calls)} if all(isinstance(call, dict) for call in calls):
            return calls
    return []

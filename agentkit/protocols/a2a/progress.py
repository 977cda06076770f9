"""How far a task has come. A task is an invocation, with those later ones of its session that answer its questions."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from a2a.types import TaskState

from agentkit.protocols.a2a.answers import Answer
from agentkit.protocols.answers import answers_in
from agentkit.protocols.fold import Fold
from agentkit.store.records import Event, Invocation

TASK_TAG = "a2a.task"  # on each turn that A2A has added to a task, which the first is not
MESSAGE_TAG = "a2a.message"
CANCEL_TAG = "a2a.cancel"  # on a turn that never runs, and records that a waiting task was cancelled

_REFUSING_STATUSES = (400, 401, 403, 409, 422)


class Turn:
    """An invocation, and what its events have said up to `cursor`."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self.answer = Answer()
        self.cursor = 0
        self._fold = Fold(self.answer)

    def hear(self, events: list[Event]) -> None:
        self._fold.hear(events)
        self.cursor = events[-1].id if events else self.cursor

    @property
    def error(self) -> dict[str, Any] | None:
        return self.answer.ending.error if self.answer.ending else None

    @property
    def is_refused(self) -> bool:
        return self.invocation.status == "failed" and self.invocation.http_status in _REFUSING_STATUSES


@dataclass
class Progress:
    turns: list[Turn] = field(default_factory=list)
    state: TaskState = TaskState.TASK_STATE_SUBMITTED
    questions: dict[str, object] = field(default_factory=dict)
    """Those that are open, by their ids."""
    is_overtaken: bool = False
    """Whether its questions were closed by a turn that is no part of it."""

    @property
    def first(self) -> Invocation:
        return self.turns[0].invocation

    @property
    def last(self) -> Invocation:
        return self.turns[-1].invocation

    @property
    def id(self) -> str:
        return self.first.id

    @property
    def context_id(self) -> str:
        return self.first.session_id or self.id

    @property
    def updated_at(self) -> datetime:
        return self.last.finished_at or self.last.started_at or self.last.created_at

    @property
    def is_running(self) -> bool:
        return self.state in (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)

    @property
    def is_waiting(self) -> bool:
        return self.state == TaskState.TASK_STATE_INPUT_REQUIRED

    def add(self, turn: Turn) -> None:
        invocation = turn.invocation
        self.turns.append(turn)
        if not invocation.finished_at:
            has_begun = invocation.attempt or len(self.turns) > 1
            self.state = TaskState.TASK_STATE_WORKING if has_begun else TaskState.TASK_STATE_SUBMITTED
        elif invocation.status == "completed":
            answered = {answer["interrupt_id"] for answer in answers_of(invocation)}
            self.questions = {id: each for id, each in self.questions.items() if id not in answered}
            self.questions |= turn.answer.questions
            self.state = TaskState.TASK_STATE_INPUT_REQUIRED if self.questions else TaskState.TASK_STATE_COMPLETED
        elif invocation.status == "cancelled":
            self.state = TaskState.TASK_STATE_CANCELED
        elif turn.is_refused:
            self.state = TaskState.TASK_STATE_INPUT_REQUIRED if self.questions else TaskState.TASK_STATE_REJECTED
        else:
            self.state = TaskState.TASK_STATE_FAILED

    def keep_questions(self, still_open: set[str]) -> None:
        """A task that loses its last question can never go on."""
        self.questions = {id: each for id, each in self.questions.items() if id in still_open}
        if not self.questions:
            self.is_overtaken = True
            self.state = TaskState.TASK_STATE_CANCELED


def answers_of(invocation: Invocation) -> list[dict[str, Any]]:
    """What its input has as `resume`."""
    text = invocation.input or ""
    return answers_in(json.loads(text)) if '"interrupt_id"' in text else []

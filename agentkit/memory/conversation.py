"""What the frameworks' adapters keep about a session from one turn to the next."""

import json
import secrets
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal
from uuid import UUID

from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.memory.sessions import encode_items
from agentkit.store import values
from agentkit.store.memory import Change, GraphChange, Interrupt, OpenedTurn, Part
from agentkit.store.records import Json

Approver = Literal["operator"] | None


def turn_of(context: InvocationContext) -> str:
    """Names an invocation's turn. It takes key and id: a purged id may be used again, and a new schema reuses keys.

    An invocation that retries another goes on with that one's turn.
    """
    first = context._attempt.claim.origin or context._attempt.claim
    return f"{first.key}:{first.id}"


def stale_retry(problem: str = "its session has gone on, and has its message already") -> AgentError:
    return AgentError("STALE_RETRY", f"That turn cannot be tried again: {problem}. Send a new message.", 409)


def stale_interrupt() -> AgentError:
    return AgentError(
        "STALE_INTERRUPT", "That interrupt is not waiting for an answer in this session, or is another agent's.", 409
    )


def session_required() -> AgentError:
    return AgentError("SESSION_REQUIRED", "The agent needs an answer, which takes a session. Send a session_id.")


@dataclass(slots=True)
class _TranscriptPart:
    turn: str
    replaces: bool  # whatever that turn had before
    items: list[Json]


class Conversation:
    """A session as one turn sees it. Turns run one at a time, so it is read once, and changed here first.

    `save` hands those changes to the attempt's outbox, where they keep their order among its events.
    """

    def __init__(self, context: InvocationContext, session_id: str, opened: OpenedTurn) -> None:
        self.turn = turn_of(context)
        self.opened = opened
        self._attempt = context._attempt
        self._owner = context.owner
        self._session_id = session_id
        self._state = json.loads(opened.state or "null")
        self._interrupts = opened.interrupts
        self.graph_version = opened.graph_version
        self._has_saved = False
        self._unsaved: dict[str, Any] = {}

    @classmethod
    async def open(
        cls, context: InvocationContext, session_id: str, *include: Part, known_version: UUID | None = None
    ) -> "Conversation":
        opened = await context._attempt.read_memory(
            lambda memory: memory.open_turn(context.owner, session_id, include, known_version)
        )
        return cls(context, session_id, opened)

    def earlier_items(self) -> list[Any]:
        """The transcript as it was opened."""
        return list(json.loads(self.opened.items.text)) if self.opened.items else []

    async def read_items(self, turn: str | None = None) -> list[Any]:
        """The transcript as it has been saved: all of it, or one turn's part."""
        items = await self._attempt.read_memory(
            lambda memory: memory.read_items(self._owner, self._session_id, turn=turn)
        )
        return list(json.loads(items.text))

    def state_of(self, framework: str) -> dict[str, Any]:
        """What was stored as `{framework: ...}` when this attempt began. Empty if another framework ran last."""
        return dict(self._state.get(framework, {})) if isinstance(self._state, dict) else {}

    def set_state(self, state: Any) -> None:
        self._unsaved["state"] = values.encode(state, "The run's state")

    def append(self, items: Iterable[Any], turn: str | None = None) -> None:
        """Adds to the end of the transcript, as part of a turn; by default, of this one."""
        if texts := encode_items(items, self._attempt):
            self._unsaved.setdefault("parts", []).append(_TranscriptPart(turn or self.turn, False, texts))

    def replace(self, items: Iterable[Any], turn: str | None = None) -> None:
        """Makes `items` a turn's whole part of the transcript; by default, this one's."""
        part = _TranscriptPart(turn or self.turn, True, encode_items(items, self._attempt))
        self._unsaved.setdefault("parts", []).append(part)

    def ask(self, questions: Mapping[str, Any], approver: Approver = None) -> list[str]:
        """Makes these values, by name, the session's open questions. Returns their ids; one still open keeps its own.

        `approver` is for those that ask to approve tool calls.
        """
        still_open = {each.name: each for each in self._own_interrupts if each.answered_by is None}
        asked = [
            Interrupt(
                still_open[name].id if name in still_open else self._new_interrupt_id(),
                name,
                approver=approver if isinstance(value, dict) and "tool_calls" in value else None,
                value=values.encode(value, "The question"),
            )
            for name, value in questions.items()
        ]
        self._set_interrupts([*(each for each in self._interrupts if each.answered_by == self.turn), *asked])
        return [each.id for each in asked]

    def name_of(self, interrupt_id: str) -> str | None:
        return next((each.name for each in self._own_interrupts if each.id == interrupt_id), None)

    def answer(self, interrupt_id: str, approver: Approver = None) -> str:
        """Uses an interrupt up, and returns its name. Only a recovery of this same turn may do so again.

        `approver` holds for it even if it was asked without one.
        """
        return self.answer_all({interrupt_id: approver})[0]

    def answer_all(self, approvers: Mapping[str, Approver]) -> list[str]:
        """The same for several, by their ids. If one is refused, none is used up."""
        interrupts = [self._answerable(id, approver) for id, approver in approvers.items()]
        for each in interrupts:
            self._mark(each, self.turn)
        return [each.name for each in interrupts]

    @property
    def has_answered(self) -> bool:
        """Whether an earlier attempt of this turn had used an interrupt up."""
        return any(each.answered_by == self.turn for each in self.opened.interrupts)

    def reopen(self, names: Container[str] | None = None) -> None:
        """Takes back this turn's answers, which have proved to be of no use: all of them, or those to `names`."""
        for each in self._interrupts:
            if each.answered_by == self.turn and (names is None or each.name in names):
                self._mark(each, None)

    def save(self, graph: GraphChange | None = None) -> None:
        """All changes since the last save share a commit. It does not wait for that: the outbox's `flush` does.

        The first is stored even if it is empty. From then on, clearing or deleting the session stops this turn's saves.
        """
        if self._has_saved and not (self._unsaved or graph):
            return
        change = Change(
            "save_turn",
            is_costly=bool(graph and graph.converts),
            owner=self._owner,
            session_id=self._session_id,
            turn=self.turn,
            is_first=not self._has_saved,
            graph_version=self.graph_version,
            graph=graph,
            **self._unsaved,
        )
        self._attempt.outbox.add_change(change)
        self._has_saved, self._unsaved = True, {}
        self.graph_version = graph.version if graph else self.graph_version

    def _new_interrupt_id(self) -> str:
        """It ends with the name of the agent that asks, so that the answer cannot be spent on another."""
        return "-".join(filter(None, (secrets.token_hex(12), self._attempt.claim.agent)))

    @property
    def _own_interrupts(self) -> list[Interrupt]:
        return [each for each in self._interrupts if each.id.partition("-")[2] == self._attempt.claim.agent]

    def _answerable(self, interrupt_id: str, approver: Approver) -> Interrupt:
        for each in self._own_interrupts:
            if each.id == interrupt_id and each.answered_by in (None, self.turn):
                if (approver or each.approver) and each.answered_by is None and not self._attempt.claim.by_operator:
                    raise AgentError("FORBIDDEN", "Only an operator can answer this approval.", 403)
                return each
        raise stale_interrupt()

    def _mark(self, interrupt: Interrupt, answered_by: str | None) -> None:
        marked = replace(interrupt, answered_by=answered_by)
        self._set_interrupts([marked if each is interrupt else each for each in self._interrupts])

    def _set_interrupts(self, interrupts: list[Interrupt]) -> None:
        if interrupts != self._interrupts:
            self._interrupts = self._unsaved["interrupts"] = interrupts

"""An agent's questions: which are open, who may answer them, and the form in which a client's user does."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from mcp import types

from agentkit.errors import AgentError
from agentkit.memory.conversation import stale_interrupt
from agentkit.protocols.answers import is_approval
from agentkit.protocols.fold import Ending, Fold, Listener, Question
from agentkit.protocols.fold.content import as_text
from agentkit.protocols.mcp.tools import Answer
from agentkit.protocols.mcp.wire import Token, well_formed
from agentkit.protocols.turns import invocation_id
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations
from agentkit.store.records import Selection

_LATEST_TURNS = 10
_NOT_ANSWERED = "The user was asked, and gave no answer."


@dataclass(frozen=True)
class OpenQuestion:
    id: str
    value: Any
    approver: str | None = None

    @property
    def is_approval(self) -> bool:
        return is_approval(self.value)


async def open_questions(conversations: Conversations, session_id: str, agent: str | None) -> dict[str, OpenQuestion]:
    asked = [each for each in await conversations.open_interrupts(session_id) if (each.agent or None) == agent]
    return {each.id: OpenQuestion(each.id, json.loads(each.value), each.approver) for each in asked}


async def lately_asked(invocations: Invocations, session_id: str, agent: str | None) -> dict[str, OpenQuestion]:
    """What the latest turns' events have asked. An agent that asks without `Reply` leaves no other record."""
    found: dict[str, OpenQuestion] = {}
    page = await invocations.list(Selection(session_id, "completed", agent=agent or ""), (), None, _LATEST_TURNS)
    for turn in reversed(page.invocations):
        fold, subscription = Fold(asked := _Asked()), invocations.follow(turn, after=0)
        try:
            while asked.questions is None:
                if (events := await subscription.read()) is None:
                    raise invocations.why_cut_short()
                fold.hear(events)
        finally:
            invocations.unsubscribe(subscription)
        found |= asked.questions
    return found


class _Asked(Listener):
    questions: dict[str, OpenQuestion] | None = None

    def ended(self, ending: Ending) -> None:
        self.questions = {
            each.id: OpenQuestion(each.id, each.value) for each in ending.parts if isinstance(each, Question)
        }


def refuse_approvals(answers: list[Answer], questions: dict[str, OpenQuestion]) -> None:
    """A model writes a tool's arguments, and an approval is asked for so that no model decides alone."""
    for answer in answers:
        if (answer.value.get("approve") if isinstance(answer.value, dict) else answer.value) is False:
            continue
        if (question := questions.get(answer.id)) is None:  # a turn that is ahead of this one might be about to ask it
            raise stale_interrupt()
        if question.is_approval:
            raise AgentError(
                "FORBIDDEN",
                "A calling model may reject a tool call with false, but not approve it. A person can approve it "
                "through the agent's HTTP API, or allow you to by adding ?approver=model to this server's address.",
                403,
            )


def answering_turn(asked_by: UUID) -> UUID:
    """The id of the turn that takes a form's answers. Any replica can tell it from that of the turn that asked."""
    return invocation_id("mcp", "form", str(asked_by))


class Form(Token):
    """What is needed to read a filled form. It goes out as the request's state, or as the id of our own request."""

    asked_by: UUID
    is_approval: dict[str, bool]
    """By each question's id, in the order of the fields."""
    key: str
    """A digest of the wording. LangChain makes its call anew once its user has replied, and matches the reply by this
    key, so a fixed one would let it approve a call that the user has never seen."""

    @classmethod
    def of(cls, asked_by: UUID, questions: list[OpenQuestion]) -> "Form":
        key = hashlib.blake2b(json.dumps(list(map(_wording, questions))).encode(), digest_size=16).hexdigest()
        return cls(asked_by=asked_by, is_approval={each.id: each.is_approval for each in questions}, key=key)

    def request(self, questions: list[OpenQuestion]) -> types.ElicitRequest:
        lines, fields, required = [], {}, []
        for number, question in enumerate(questions, 1):
            label = f"{number}. " if len(questions) > 1 else ""
            lines.append(label + _wording(question))
            name = self._field("approve" if question.is_approval else "answer", number)
            required.append(name)
            if question.is_approval:
                fields[name] = {"type": "boolean", "title": f"{label}Approve"}
                fields[self._field("reason", number)] = {"type": "string", "title": f"{label}Reason"}
            else:
                fields[name] = {"type": "string", "title": f"{label}Answer"}
        schema = {"type": "object", "properties": fields, "required": required}
        message = well_formed("\n".join(lines))
        return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=schema))

    def answers(self, filled: object) -> list[Answer]:
        """Anything but a clear yes rejects a call. Another question stays open if it is not answered."""
        is_accepted = isinstance(filled, types.ElicitResult) and filled.action == "accept"
        content = (filled.content or {}) if isinstance(filled, types.ElicitResult) and is_accepted else {}
        is_decided = is_accepted or getattr(filled, "action", None) == "decline"
        answers = []
        for number, id in enumerate(self.is_approval, 1):
            if self.is_approval[id]:
                reason = content.get(self._field("reason", number)) if is_decided else _NOT_ANSWERED
                approve = content.get(self._field("approve", number)) is True
                answers.append(Answer(id=id, value={"approve": approve, "reason": reason} if reason else approve))
            elif (value := content.get(self._field("answer", number))) is not None:
                answers.append(Answer(id=id, value=value))
        return answers

    def _field(self, name: str, number: int) -> str:
        return f"{name}_{number}" if len(self.is_approval) > 1 else name


def _wording(question: OpenQuestion) -> str:
    match question.value:
        case {"tool_calls": [{"name": str(name), "arguments": arguments}]}:
            return f"May the agent call {name} with {as_text(arguments)}?"
    return as_text(question.value)

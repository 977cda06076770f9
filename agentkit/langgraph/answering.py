"""Gives a paused graph the answers to its questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from agentkit.chat.adapting import bad_answer
from agentkit.chat.approvals import approver_of, require_fitting
from agentkit.chat.convention import Resume
from agentkit.errors import AgentError
from agentkit.langgraph.approvals import Answer, answer_to, is_approval, question_of
from agentkit.langgraph.guard import Guard
from agentkit.langgraph.thread import Thread
from agentkit.langgraph.transcript import Transcript
from agentkit.memory.conversation import Approver, Conversation, stale_interrupt


@dataclass(frozen=True)
class Answering:
    conversation: Conversation
    thread: Thread
    transcript: Transcript
    guard: Guard
    approver: Approver

    async def take(self, answers: Sequence[Resume], state: StateSnapshot) -> Command[Any] | None:
        """Uses all the questions up, or none. Returns the graph's input, or None if an earlier attempt is past them."""
        waiting = {each.id: each for each in state.interrupts}
        due: list[tuple[Interrupt, Any]] = []
        approvers: dict[str, Approver] = {}
        for answer in answers:
            if interrupt := waiting.get(self.conversation.name_of(answer.interrupt_id) or ""):
                due.append((interrupt, answer.value))
            elif not self.transcript.has_begun:
                raise stale_interrupt()
            question = question_of(interrupt.value, []) if interrupt else None
            approvers[answer.interrupt_id] = approver_of(question, self.approver)
        self.conversation.answer_all(approvers)
        return await self._command(due, state) if due else None

    async def take_back(self, answers: Sequence[Resume], problem: str) -> AgentError:
        """The graph has refused an answer as it ran. Returns the turn's error."""
        if len(answers) == 1:
            self.conversation.reopen()
            return bad_answer(problem)
        # The tasks beside it have had their answers, and may have acted on them.
        state = await self.thread.read()
        self.conversation.reopen({each.id for each in state.interrupts if _schema_of(each)})
        return bad_answer(f"{problem}. The graph had begun, so the other answers may have been used")

    async def ask(self, state: StateSnapshot) -> dict[str, Any]:
        """Opens the graph's questions, and returns them by their ids."""
        self.guard.disarm()
        self.guard.require_one_asker_a_task()
        calls = await self.thread.open_calls()
        questions = {each.id: question_of(each.value, calls) for each in state.interrupts}
        return dict(zip(self.conversation.ask(questions, self.approver), questions.values(), strict=True))

    async def _command(self, due: list[tuple[Interrupt, Any]], state: StateSnapshot) -> Command[Any]:
        self.guard.require_one_asker_a_task()  # a second may have asked while the question was being put
        open_calls = await self.thread.open_calls()
        answers: dict[str, Answer] = {}
        try:
            for interrupt, value in due:
                # LangGraph checks an answer only in its task, when the tasks beside it are running already.
                if len(due) > 1 and (schema := _schema_of(interrupt)):
                    require_fitting(value, schema, "value")
                answers[interrupt.id] = answer_to(interrupt.value, value, open_calls, self.thread.find_tool)
        except AgentError:
            self.conversation.reopen()
            raise
        if not self.transcript.has_begun:
            await self.transcript.begin(state.values, [], self.thread.output_versions())
        for name, answer in answers.items():
            calls = answer.calls
            if calls is None:  # a question of the graph's own comes from a tool, or else stands before the open calls
                calls = self.guard.askers_of(name)[:1] or [str(call["id"]) for call in open_calls]
            self.guard.allow(name, calls, answer.note, is_first_time=not self.conversation.has_answered)
            await self.thread.note_answer(state, name)
        return Command(resume={name: answer.value for name, answer in answers.items()})


def _schema_of(interrupt: Interrupt) -> dict[str, Any] | None:
    """What the answer to a question of the graph's own must fit."""
    schema = interrupt.response_schema
    return schema if isinstance(schema, dict) and not is_approval(interrupt.value) else None

"""Gives a paused graph the answer to one of its questions."""

from dataclasses import dataclass
from typing import Any

from langgraph.types import Command, Interrupt, StateSnapshot

from agentkit.chat.approvals import approver_of
from agentkit.chat.convention import Resume
from agentkit.errors import AgentError
from agentkit.langgraph.approvals import answer_to, question_of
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

    async def take(self, resume: Resume, state: StateSnapshot) -> Command[Any] | None:
        """Uses the question up. Returns the graph's input, or None if an earlier attempt has got past the question."""
        name = self.conversation.name_of(resume.interrupt_id)
        interrupt = next((each for each in state.interrupts if each.id == name), None)
        if interrupt is None and not self.transcript.has_begun:
            raise stale_interrupt()
        question = question_of(interrupt.value, []) if interrupt else None
        self.conversation.answer(resume.interrupt_id, approver_of(question, self.approver))
        return await self._command(interrupt, resume.value, state) if interrupt else None

    async def ask(self, state: StateSnapshot) -> dict[str, Any]:
        """Opens the graph's questions, and returns them by their ids."""
        self.guard.disarm()
        self.guard.require_one_asker_a_task()
        calls = await self.thread.open_calls()
        questions = {each.id: question_of(each.value, calls) for each in state.interrupts}
        return dict(zip(self.conversation.ask(questions, self.approver), questions.values(), strict=True))

    async def _command(self, interrupt: Interrupt, value: Any, state: StateSnapshot) -> Command[Any]:
        self.guard.require_one_asker_a_task()  # a second may have asked while the question was being put
        open_calls = await self.thread.open_calls()
        try:
            answer = answer_to(interrupt.value, value, open_calls, self.thread.find_tool)
        except AgentError:
            self.conversation.reopen()
            raise
        if not self.transcript.has_begun:
            await self.transcript.begin(state.values, [], self.thread.output_versions())
        calls = answer.calls
        if calls is None:  # a question of the graph's own comes from a tool, or else stands before the open calls
            calls = self.guard.askers_of(interrupt.id)[:1] or [str(call["id"]) for call in open_calls]
        self.guard.allow(interrupt.id, calls, answer.note, is_first_time=not self.conversation.has_answered)
        await self.thread.note_answer(state, interrupt.id)
        return Command(resume={interrupt.id: answer.value})

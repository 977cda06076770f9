"""Lets an answer start each of its tool calls once, and keeps it from the calls that did not ask."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolInvocationError

from agentkit.chat.adapting import UNKNOWN_OUTCOME
from agentkit.errors import AgentError
from agentkit.langgraph.results import mend_result

_SECONDS_FOR_THE_ASKER_TO_START = 30


@dataclass
class Ledger:
    """Part of a session's state, from one message to the next. Calls are listed by their ids."""

    approved: list[str] = field(default_factory=list)
    """The calls that an answer has let run."""
    spent: list[str] = field(default_factory=list)
    """Those that may have begun. A call is committed here before it can."""
    waited: list[str] = field(default_factory=list)
    """Those that have used a wait or a spawn in this turn, and so expect to be run again."""
    notes: dict[str, str] = field(default_factory=dict)
    """By call, what goes ahead of its result."""
    asked: list[list[str]] = field(default_factory=list)
    """An interrupt's name, a task's namespace, and the call of that task which raised it or passed it on."""


class NotRepeated(ToolInvocationError):
    """A `ToolNode` makes this kind of error the call's result."""

    def __init__(self) -> None:
        self.message = UNKNOWN_OUTCOME
        Exception.__init__(self, self.message)


class Guard(BaseCallbackHandler):
    """LangGraph runs an unfinished task again from its start. This stops the tool in it, if that may have run."""

    run_inline = raise_error = True
    ignore_chain = ignore_llm = ignore_chat_model = True

    def __init__(self, stored: dict[str, Any], store: Callable[[dict[str, Any]], None], max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.ledger = Ledger(**stored)
        self.order = _Order()
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._may_run = {*self.ledger.approved} - {*self.ledger.spent} | {*self.ledger.waited}
        self._begun: dict[str, str] = {}
        """In this attempt: each approved call, and its task's namespace."""
        self._running: dict[UUID, tuple[str, str]] = {}
        """By run: its task's namespace, if a `ToolNode` runs it, and its call."""

    @property
    def barred(self) -> set[str]:
        """The approved calls that may have begun before, and so must not start."""
        return {*self.ledger.approved} - self._may_run

    def forget(self) -> None:
        """A new message leaves no earlier call to be run."""
        self.ledger, self._may_run = Ledger(), set()

    def askers_of(self, name: str) -> list[str]:
        """The calls that an interrupt has come through, innermost first."""
        return [call for each, _, call in self.ledger.asked if each == name]

    def allow(self, name: str, calls: Iterable[str], note: str, *, is_first_time: bool) -> None:
        """Takes the answer to an interrupt. A later attempt gives it again, which allows nothing more."""
        ledger = self.ledger
        for call in calls:
            if is_first_time:
                self._may_run.add(call)
            ledger.approved = list(dict.fromkeys([*ledger.approved, call]))
            ledger.spent = list(dict.fromkeys([*ledger.spent, call]))
            ledger.notes[call] = note
        self.order.put_first({task: call for each, task, call in ledger.asked if each == name})
        self._save()

    def arm(self) -> None:
        """Comes before the commit that lets a step begin, in which any approved call might start."""
        if fresh := [call for call in self.ledger.approved if call not in self.ledger.spent]:
            self.ledger.spent += fresh
            self._save()

    def disarm(self) -> None:
        """The graph is stopping in good order, so it is known which calls have not started."""
        if unused := self._may_run - self._begun.keys() - {*self.ledger.waited}:
            self.ledger.spent = [call for call in self.ledger.spent if call not in unused]
            self._save()

    def note_wait(self, namespace: str, call: str | None) -> None:
        """A wait in an agent that a tool runs is that tool's wait too."""
        begun = self._begun.items()
        waiting = [each for each, task in begun if each == call or (call and namespace.startswith(f"{task}|"))]
        if fresh := [each for each in waiting if each not in self.ledger.waited]:
            self.ledger.waited += fresh
            self._save()
        if call is None:
            self.disarm()

    def require_one_asker_a_task(self) -> None:
        """LangGraph hands a task's answers out in the order of asking, and runs all of its calls again for each."""
        first: dict[str, str] = {}
        if any(first.setdefault(task, call) != call for _, task, call in self.ledger.asked):
            raise _parallel_interrupts()

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any) -> None:
        call, metadata = details.get("tool_call_id"), details.get("metadata") or {}
        task = metadata.get("langgraph_checkpoint_ns", "")
        if call in self.ledger.approved:
            if call not in self._may_run:
                self.order.note_end(task, call)
                raise NotRepeated
            self._begun[call] = task
            self._loop.call_soon_threadsafe(self.arm)  # a wait beside it may have disarmed it
        if call:
            self._running[run_id] = task if metadata.get("lc_tool_call_id") == call else "", call

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        task, call = self._running.pop(run_id, ("", ""))
        self.order.note_end(task, call)
        mend_result(output, call, self.ledger.notes.get(call, ""), self._max_bytes)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        task, call = self._running.pop(run_id, ("", ""))
        if isinstance(error, GraphInterrupt):
            self._begun.pop(call, None)  # LangGraph goes on with a call that has asked by starting it again
            self.ledger.waited = [each for each in self.ledger.waited if each != call]
            asked = ([interrupt.id, task, call] for interrupt in error.args[0] if task)
            self.ledger.asked += [each for each in asked if each not in self.ledger.asked]
            self._loop.call_soon_threadsafe(self._save)
        self.order.note_end(task, call)

    def _save(self) -> None:
        self._store(asdict(self.ledger))


class _Order(AsyncCallbackHandler):
    """In a `ToolNode` that runs several calls as one task, the others start only once the one that asked has ended."""

    run_inline = raise_error = True
    ignore_chain = ignore_llm = ignore_chat_model = True

    def __init__(self) -> None:
        self.askers: dict[str, _Asker] = {}

    def put_first(self, askers: dict[str, str]) -> None:
        self.askers |= {task: _Asker(call) for task, call in askers.items()}

    def note_end(self, task: str, call: str) -> None:
        if (asker := self.askers.get(task)) and asker.call == call and not asker.ended.done():
            asker.ended.set_result(None)

    async def on_tool_start(self, serialized: dict[str, Any], input_str: str, **details: Any) -> None:
        metadata = details.get("metadata") or {}
        if (asker := self.askers.get(metadata.get("langgraph_checkpoint_ns", ""))) is None:
            return
        if asker.call == metadata.get("lc_tool_call_id"):
            asker.has_started = True
            return
        # A tool that is not async has a thread, and waits here on a loop of its own.
        ended = asyncio.wrap_future(asker.ended)
        await asyncio.wait([ended], timeout=_SECONDS_FOR_THE_ASKER_TO_START)
        if not (asker.has_started or ended.done()):
            raise _parallel_interrupts()
        await asyncio.wait([ended])


@dataclass
class _Asker:
    call: str
    has_started: bool = False
    ended: Future[None] = field(default_factory=Future)


def _parallel_interrupts() -> AgentError:
    return AgentError(
        "PARALLEL_INTERRUPTS",
        "Several tool calls of one ToolNode task call interrupt(), so an answer could reach the wrong one. Give each "
        "call a task of its own, with create_agent or Send, or bind the tools with parallel_tool_calls=False.",
        500,
    )

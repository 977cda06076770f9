"""A graph on its checkpoints, as one attempt sees them."""

from collections.abc import AsyncGenerator
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from agentkit.chat.adapting import REJECTED, UNKNOWN_OUTCOME
from agentkit.chat.convention import Message
from agentkit.errors import SetupError
from agentkit.langgraph.approvals import call_id_of
from agentkit.langgraph.messages import ids_in, replies_in, stable_id, unanswered_calls
from agentkit.langgraph.saver import TURN, Saver

Graph = Pregel[Any, Any, Any, Any]

# A write that belongs to no task, which LangGraph passes over. Being in the thread, it is forked with it.
_ANSWERED = "agentkit:answered"


class Thread:
    def __init__(self, graph: Graph, saver: Saver, config: RunnableConfig | None, run_context: Any) -> None:
        if "messages" not in graph.channels:
            raise SetupError('run_turn needs a graph whose state has "messages".')
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            # Continuing after a crash looks the same as resuming, so a recovery would run past them.
            raise SetupError("run_turn cannot keep interrupt_before or interrupt_after. Call interrupt() in the node.")
        self._graph = graph.copy({"checkpointer": saver})
        self._saver = saver
        self._is_plain = type(graph.channels["messages"]) in (BinaryOperatorAggregate, LastValue)  # stored as read
        self._place: RunnableConfig = {"configurable": {"thread_id": saver.thread_id}}
        self._config = merge_configs(config, self._place)
        self._run_context = run_context

    async def read(self) -> StateSnapshot:
        """The latest checkpoint, with the results of those of its tasks that have finished."""
        return (self._is_plain and self._saver.ended_state()) or await self._graph.aget_state(self._place)

    def run(self, input: Any) -> AsyncGenerator[tuple[tuple[str, ...], str, Any], None]:
        """Yields a namespace, a mode and its data. The root's "values" come only after their checkpoint."""
        stream = self._graph.astream(
            input,
            self._config,
            context=self._run_context,
            stream_mode=["messages", "values"],
            durability="sync",
            subgraphs=True,
        )
        return cast(AsyncGenerator[Any, None], stream)

    def has_input(self, state: StateSnapshot) -> bool:
        """Whether an earlier attempt of this turn got as far as a checkpoint of its own."""
        metadata = state.metadata or {}
        return metadata.get(TURN) == self._saver.turn and metadata.get("source") != "update"

    async def unanswered_turn(self, state: StateSnapshot) -> str | None:
        """The latest turn, if it failed or was cancelled before anything replied to its input."""
        if not state.tasks or state.interrupts:
            return None
        turn, ids = str((state.metadata or {}).get(TURN)), ids_in(state.values)
        given = {stable_id(turn, index) for index in range(len(ids))}
        last = max((index for index, id in enumerate(ids) if id in given), default=None)
        if last is None:
            return None
        with_subgraphs = await self._graph.aget_state(self._place, subgraphs=True)
        return None if _has_replies(with_subgraphs, set(ids[: last + 1])) else turn

    async def undo(self, turn: str) -> StateSnapshot:
        """Deletes a turn's checkpoints. Removing only its messages would need a reducer that knows `RemoveMessage`."""
        self._saver.erase(turn)
        return await self.read()

    async def drop_unfinished(self, state: StateSnapshot) -> None:
        """Ends the tasks that were cut short. Sending new input alone would lose the finished tasks' results too."""
        if state.tasks:
            await self._graph.aupdate_state(self._place, None, as_node=END)

    async def note_answer(self, state: StateSnapshot, name: str) -> None:
        """LangGraph stores an answer only when its task ends, so a task cut short would seem never to have started."""
        await self._saver.aput_writes(state.config, [(_ANSWERED, name)], stable_id(_ANSWERED, name))

    async def missing_results(self, state: StateSnapshot) -> list[Message]:
        """One for each tool call that an earlier turn left without. It is `REJECTED` only if it cannot have run."""
        calls = unanswered_calls(state.values)
        held = await self._held_calls(state, set(calls)) if calls and state.interrupts else set()
        place = state.config["configurable"].get("checkpoint_id")
        return [
            {
                "id": stable_id(place, id),
                "role": "tool",
                "tool_call_id": id,
                "name": name,
                "content": REJECTED if id in held else UNKNOWN_OUTCOME,
            }
            for id, name in calls.items()
        ]

    async def _held_calls(self, state: StateSnapshot, calls: set[str]) -> set[str | None]:
        saved = await self._saver.aget_tuple(state.config)
        writes = (saved and saved.pending_writes) or []
        answered = {name for _, channel, name in writes if channel == _ANSWERED}
        waiting = [interrupt for interrupt in state.interrupts if interrupt.id not in answered]
        if is_paused(state) and len(waiting) == len(state.interrupts):
            return set(calls)
        return {call_id_of(interrupt.value) for interrupt in waiting}


def _has_replies(state: StateSnapshot, known: set[str]) -> bool:
    inner = (task.state for task in state.tasks if isinstance(task.state, StateSnapshot))
    own = isinstance(state.values, dict) and bool(replies_in(state.values, known))
    return own or any(_has_replies(each, known) for each in inner)


def is_paused(state: StateSnapshot) -> bool:
    """Whether nothing can go on without an answer."""
    return 0 < sum(bool(task.interrupts) for task in state.tasks) == len(state.next)

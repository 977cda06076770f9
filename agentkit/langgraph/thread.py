"""A graph on its checkpoints, as one attempt sees them."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Iterator
from copy import copy
from functools import cached_property
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import StateSnapshot

from agentkit.chat.adapting import MALFORMED, REJECTED, UNKNOWN_OUTCOME
from agentkit.chat.convention import Message
from agentkit.errors import SetupError
from agentkit.langgraph.approvals import call_id_of
from agentkit.langgraph.messages import ids_in, last_request, replies_in, stable_id, unanswered_calls
from agentkit.langgraph.saver import TURN, Saver
from agentkit.langgraph.steering import Leg, is_agent, loop_entry, steering_id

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
        self._turn = saver.turn
        self._control = RunControl()
        self._is_plain = type(graph.channels["messages"]) in (BinaryOperatorAggregate, LastValue)  # stored as read
        self._place: RunnableConfig = {"configurable": {"thread_id": saver.thread_id}}
        self._config = merge_configs(config, self._place)
        self._run_context = run_context

    async def read(self) -> StateSnapshot:
        """The latest checkpoint, with the results of those of its tasks that have finished."""
        return (self._is_plain and self._saver.ended_state()) or await self._graph.aget_state(self._place)

    def run(
        self, input: Any, callbacks: list[BaseCallbackHandler]
    ) -> AsyncGenerator[tuple[tuple[str, ...], str, Any], None]:
        """Yields a namespace, a mode and its data. The root's "values" come only after their checkpoint."""
        self._control = RunControl()
        stream = self._graph.astream(
            input,
            merge_configs(self._config, {"callbacks": callbacks}),
            context=self._run_context,
            stream_mode=["messages", "values", "custom"],
            durability="sync",
            subgraphs=True,
            control=self._control,
        )
        return cast(AsyncGenerator[Any, None], stream)

    def stop_for(self, is_due: Callable[[], bool], take: Callable[[], Awaitable[bool]]) -> None:
        """Between its tools and the model, a run stops with `GraphDrained` if `take` has got new input for it."""

        async def before_step(checkpoint: Checkpoint) -> None:
            if is_due() and self._returns_to_model(checkpoint) and await take():
                self._control.request_drain("steering")

        self._saver.before_step = before_step

    @cached_property
    def entry(self) -> str | None:
        """None if the graph cannot be steered."""
        return loop_entry(self._graph)

    def is_before_model(self, state: StateSnapshot) -> bool:
        is_next = [task.name for task in state.tasks] == list(state.next) == [self.entry]
        return is_next and not state.interrupts and not unanswered_calls(state.values)

    def begin_leg(self, steered: int) -> None:
        """Later checkpoints say that they have this many steering messages."""
        if (name := Leg(self._turn, steered).name) != self._saver.turn:
            self._saver = copy(self._saver)
            self._saver.turn = name
            self._graph = self._graph.copy({"checkpointer": self._saver})

    def has_checkpoint_for(self, namespace: str) -> bool:
        """Whether the graph of this task's namespace has any. One compiled with `checkpointer=False` has not."""
        return self._saver.has_checkpoint_at(namespace.rpartition("|")[0])

    def is_sole_call(self, namespace: str) -> bool:
        """Whether the task of this namespace surely has just one tool call to run."""
        messages = self._saver.messages_at(namespace.rpartition("|")[0])
        return bool(messages) and isinstance(messages[-1], AIMessage) and len(messages[-1].tool_calls) == 1

    async def open_calls(self) -> list[ToolCall]:
        """The calls that have no result. Only the saver knows of the graphs that tools run."""
        listed = _values_of(await self._graph.aget_state(self._place, subgraphs=True))
        states = [*listed, *({"messages": messages} for messages in self._saver.histories())]
        return list({call["id"]: call for state in states for call in _open_calls(state)}.values())

    def find_tool(self, name: str) -> BaseTool | None:
        graphs = [self._graph, *(graph for _, graph in self._graph.get_subgraphs(recurse=True))]
        nodes = (node.bound for graph in graphs for node in getattr(graph, "nodes", {}).values())
        found = [tool for node in nodes if (tool := getattr(node, "tools_by_name", {}).get(name))]
        return found[0] if len(found) == 1 else None

    def output_versions(self) -> dict[str, str]:
        """Of the keys that hold the graph's output. The rest of its state is not for a caller to see."""
        builder, declared = getattr(self._graph, "builder", None), self._graph.output_channels
        if is_agent(self._graph) or not builder or builder.output_schema is builder.state_schema:
            declared = ["structured_response"]
        return self._saver.versions_of({*declared} - {"messages"})

    async def outputs_since(self, versions: dict[str, str]) -> dict[str, Any]:
        changed = [name for name, version in self.output_versions().items() if versions.get(name) != version]
        values = (await self._graph.aget_state(self._place)).values if changed else {}
        return {name: value for name, value in values.items() if name in changed and value is not None}

    def has_input(self, state: StateSnapshot) -> bool:
        """Whether an earlier attempt of this turn got as far as a checkpoint of its own."""
        return leg_of(state).turn == self._turn and (state.metadata or {}).get("source") != "update"

    async def unanswered_leg(self, state: StateSnapshot) -> Leg | None:
        """The latest leg, if it failed or was cancelled before anything replied to its input."""
        if leg_of(state).turn != self._turn and is_before_input(state):
            return leg_of(state)
        if not state.tasks or state.interrupts:
            return None
        leg, ids = leg_of(state), ids_in(state.values)
        given = {steering_id(leg.turn, leg.steered - 1), *(stable_id(leg.turn, index) for index in range(len(ids)))}
        last = max((index for index, id in enumerate(ids) if id in given), default=None)
        if last is None:
            return None
        with_subgraphs = await self._graph.aget_state(self._place, subgraphs=True)
        return None if _has_replies(with_subgraphs, set(ids[: last + 1])) else leg

    async def undo(self, leg: Leg) -> StateSnapshot:
        """Deletes a leg's checkpoints. Removing only its messages would need a reducer that knows `RemoveMessage`."""
        self._saver.erase(leg.name)
        return await self.read()

    async def drop_unfinished(self, state: StateSnapshot) -> None:
        """Ends the tasks that were cut short. Sending new input alone would lose the finished tasks' results too."""
        if state.tasks:
            await self._graph.aupdate_state(self._place, None, as_node=END)

    async def note_answer(self, state: StateSnapshot, name: str) -> None:
        """LangGraph stores an answer only when its task ends, so a task cut short would seem never to have started."""
        await self._saver.aput_writes(state.config, [(_ANSWERED, name)], stable_id(_ANSWERED, name))

    async def missing_results(self, state: StateSnapshot, spent: Container[str] = ()) -> list[Message]:
        """One for each tool call that an earlier turn left without. It is `REJECTED` only if it cannot have run."""
        calls = unanswered_calls(state.values)
        if not calls:
            return []
        held = await self._held_calls(state, set(calls)) if state.interrupts else set()
        outcomes = {id: REJECTED for id in held if id and id not in spent}
        outcomes |= {str(call["id"]): MALFORMED for call in last_request(state.values).invalid_tool_calls}
        place = state.config["configurable"].get("checkpoint_id")
        return [
            {
                "id": stable_id(place, id),
                "role": "tool",
                "tool_call_id": id,
                "name": name,
                "content": outcomes.get(id, UNKNOWN_OUTCOME),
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

    def _returns_to_model(self, checkpoint: Checkpoint) -> bool:
        triggers, values = self._graph.trigger_to_nodes, checkpoint["channel_values"]
        nodes = {node for channel in checkpoint.get("updated_channels") or () for node in triggers.get(channel, ())}
        return nodes == {self.entry} and not values.get(TASKS) and not unanswered_calls(values)


def leg_of(state: StateSnapshot) -> Leg:
    return Leg.named((state.metadata or {}).get(TURN))


def is_before_input(state: StateSnapshot) -> bool:
    """Whether its turn was stopped before its input had reached the messages."""
    return (state.metadata or {}).get("source") in ("update", "input")


def _values_of(state: StateSnapshot) -> Iterator[dict[str, Any]]:
    if isinstance(state.values, dict):
        yield state.values
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot):
            yield from _values_of(task.state)


def _open_calls(values: dict[str, Any]) -> list[ToolCall]:
    try:
        ids = unanswered_calls(values)
    except (ValueError, NotImplementedError):  # a subgraph may keep anything under that key
        return []
    return [call for call in last_request(values).tool_calls if call["id"] in ids] if ids else []


def _has_replies(state: StateSnapshot, known: set[str]) -> bool:
    inner = (task.state for task in state.tasks if isinstance(task.state, StateSnapshot))
    own = isinstance(state.values, dict) and bool(replies_in(state.values, known))
    return own or any(_has_replies(each, known) for each in inner)


def is_paused(state: StateSnapshot) -> bool:
    """Whether nothing can go on without an answer."""
    return 0 < sum(bool(task.interrupts) for task in state.tasks) == len(state.next)

"""Where a graph can take a steering message, and how its checkpoints tell which ones it has.

A message goes in as new input, between two steps. That is the same as going on only if the graph is about to run its
first node again, and it is safe only if that node leads straight to the model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agentkit.chat.convention import Message
from agentkit.langgraph.messages import stable_id


class Leg(NamedTuple):
    """The checkpoints from one input up to the next, which can be undone together."""

    turn: str
    steered: int
    """How many steering messages the turn has had by then."""

    @classmethod
    def named(cls, name: object) -> "Leg":
        turn, _, steered = str(name).partition("+")
        return cls(turn, int(steered or 0))

    @property
    def name(self) -> str:
        return f"{self.turn}+{self.steered}" if self.steered else self.turn


def steering_id(turn: str, index: int) -> str:
    return stable_id(turn, "steering", index)


def identified(turn: str, taken: Sequence[Message]) -> list[Message]:
    return [{**message, "id": steering_id(turn, index)} for index, message in enumerate(taken)]


def loop_entry(graph: Pregel[Any, Any, Any, Any]) -> str | None:
    """The first node of a graph that goes round between a model and its tools. None for any other graph."""
    builder = getattr(graph, "builder", None)
    if not isinstance(builder, StateGraph) or builder.branches.get(START):
        return None
    first = [end for start, end in builder.edges if start == START]
    if len(first) != 1:
        return None
    return first[0] if (_reaches_model if is_agent(graph) else _calls_tools)(builder, first[0]) else None


def is_agent(graph: Pregel[Any, Any, Any, Any]) -> bool:
    return (graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"


def _reaches_model(builder: StateGraph[Any, Any, Any, Any], first: str) -> bool:
    """Of `create_agent`'s middleware, none may run only at the start, or be able to jump past the model."""
    may_jump = any(name.endswith(".before_model") and builder.branches.get(name) for name in builder.nodes)
    return not (may_jump or first.endswith(".before_agent"))


def _calls_tools(builder: StateGraph[Any, Any, Any, Any], node: str) -> bool:
    """Whether it chooses to run a `ToolNode`, which then leads back to it."""
    before = (start for start, end in builder.edges if end == node and start != START)
    tools = {name for name in before if isinstance(builder.nodes[name].runnable, ToolNode)}
    branches = builder.branches.get(node, {}).values()
    return any(tools if branch.ends is None else tools & set(branch.ends.values()) for branch in branches)

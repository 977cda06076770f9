"""One graph that does whatever graphs do to their state, with a choice of reducers for its messages.

Each word of the user's message names a node to run. Nothing in it is random, so two checkpointers can be compared.
"""

import operator
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import Overwrite, Send, interrupt


@dataclass
class Run:
    """The graph's context."""

    is_broken: bool = False
    started: list[str] = field(default_factory=list)


def window(messages, new):
    return add_messages(messages, new)[-5:]


def batched(reducer, **options):
    return DeltaChannel(lambda value, writes: reduce(reducer, writes, value), **options)


REDUCERS = {
    "add_messages": add_messages,
    "operator.add": operator.add,
    "window": window,
    "deltas": batched(add_messages),
    "frequent snapshots": batched(add_messages, snapshot_frequency=3),
}


def reply(state, text):
    return AIMessage(text, id=f"reply {state['step']}")


async def say(state):
    return {"messages": [reply(state, f"I have {len(state['messages'])} messages")]}


async def edit(state):
    old = state["messages"][len(state["messages"]) // 2]
    return {"messages": [old.model_copy(update={"content": f"edited at {state['step']}"})]}


async def mutate(state):
    first = state["messages"][0]
    first.content += "!"
    first.additional_kwargs.setdefault("seen", []).append(state["step"])
    return {"messages": [first]}


async def remove(state):
    return {"messages": [RemoveMessage(state["messages"][0].id), reply(state, "One less")]}


async def summarize(state):
    summary = reply(state, f"Summary of {len(state['messages'])}")
    return {"messages": Overwrite([summary, state["messages"][-1]])}


async def copy(state):
    return {"copies": [state["messages"][0], "not a message"]}


async def write(state):
    return {"files": {f"file {state['step'] % 3}": f"{state['step']:05} " * 2000}}


async def tally(state):
    return {"tallies": [state["step"]]}


async def ask(state):
    answers = [interrupt(f"question {state['step']}{part}") for part in "ab"]
    return {"messages": [reply(state, " and ".join(answers))]}


async def fail(state, runtime):
    if runtime.context.is_broken:
        raise ConnectionError("the node broke")


async def work(job, runtime):
    runtime.context.started.append(job["name"])
    answer = interrupt(job["name"]) if job["asks"] else "done"
    return {"messages": [AIMessage(answer, id=job["name"])], "tallies": [job["name"]]}


def sending(*asks):
    return lambda state: [Send("work", {"name": f"job {state['step']}.{n}", "asks": it}) for n, it in enumerate(asks)]


class Inner(TypedDict):
    step: int
    notes: Annotated[list, add_messages]
    visits: Annotated[list, batched(operator.add, snapshot_frequency=4)]


def visit(state, runtime):
    runtime.context.started.append(f"visit {state['step']}")
    return {"notes": [AIMessage("noted", id=f"note {state['step']}")], "visits": [state["step"]]}


def hesitate(state, runtime):
    if state["step"] % 3 == 0:
        return {"visits": [interrupt(f"inner question {state['step']}")]}
    if state["step"] % 3 == 1 and runtime.context.is_broken:
        raise ConnectionError("the subgraph broke")
    return None


def subgraph(*nodes, **options):
    return StateGraph(Inner).add_sequence(nodes).add_edge(START, "visit").compile(**options)


PLAIN = subgraph(visit, hesitate)
DEEP = subgraph(visit, ("deeper", PLAIN))
REMEMBERING = subgraph(visit, hesitate, checkpointer=True)


def report(state, inner):
    return {"messages": [reply(state, f"{len(inner['notes'])} notes of {inner['visits']}")]}


async def nest(state):
    return report(state, await DEEP.ainvoke({"step": state["step"]}))


def block(state):
    PLAIN.invoke({"step": 3 * state["step"] + 2})
    return report(state, PLAIN.invoke({"step": state["step"]}))


async def recall(state):
    return report(state, await REMEMBERING.ainvoke({"step": state["step"]}))


NODES = [say, edit, mutate, remove, summarize, copy, write, tally, ask, fail, nest, block, recall]
FANS = {"spread": sending(False, False, False), "poll": sending(True, False, True)}
ORDERS = [*(node.__name__ for node in NODES), *FANS]


async def read(state):
    return {"orders": ["read", *state["messages"][-1].text.split()]}


async def advance(state, runtime):
    runtime.context.started.append(f"after {state['orders'][0]}")
    return {"orders": state["orders"][1:], "step": 1}


async def route(state):
    order = next(iter(state["orders"]), END)
    return FANS[order](state) if order in FANS else order


def obedient(reducer):
    class State(TypedDict):
        messages: Annotated[list, reducer]
        copies: Annotated[list, operator.add]
        files: Annotated[dict, operator.or_]
        tallies: Annotated[list, batched(operator.add)]
        step: Annotated[int, operator.add]
        orders: list[str]

    graph = StateGraph(State).add_node(advance).add_conditional_edges("advance", route).add_edge(START, "read")
    for node in (read, work, *NODES):
        graph.add_node(node).add_edge(node.__name__, "advance")
    return graph.compile()


DEFERRING = (
    StateGraph(MessagesState)
    .add_node("first", lambda state: {"messages": [AIMessage("first")]})
    .add_node("last", lambda state: {"messages": [AIMessage("last")]}, defer=True)
    .add_edge(START, "first")
    .add_edge("first", "last")
    .compile()
)
SHAPES = {name: obedient(reducer) for name, reducer in REDUCERS.items()}

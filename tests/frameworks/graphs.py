"""Graphs such as people bring, for a generated project to serve. A request names one in its `metadata`."""

import asyncio
import operator
import time
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    before_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt
from pydantic import BaseModel, field_validator

from agentkit import AgentKitClient
from agentkit.langgraph import chat_model, run_turn
from tests.frameworks.shapes import SHAPES, Run
from tests.frameworks.tools import CONTEXT, Verdict, ask, pay, wait_for_file, work

MODEL = chat_model()
STUMBLED = set()
PAY_SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}


async def explode(key: str) -> str:
    """Fails, once the test lets it."""
    await wait_for_file(key)
    raise RuntimeError("the tool broke")


async def consult(input: str) -> str:
    """Asks the model, for its own ends."""
    return (await MODEL.ainvoke(input)).text


async def delegate(input: str) -> str:
    """Runs another agent."""
    return (await agent("per_call").ainvoke({"messages": input}))["messages"][-1].text


async def confirm(key: str) -> str:
    """Asks before it works. With a key that starts with "slow", it is slow to ask, but only the first time."""
    if key.startswith("slow") and not Path(f"{key}.asked").exists():
        Path(f"{key}.asked").touch()
        await asyncio.Event().wait()
    return f"{await work(key) if (answer := interrupt(key)) else 'skipped'} on {answer}"


def confirm_in_a_thread(key: str) -> str:
    """The same, but it is not async, and only answers."""
    return f"{key} got {interrupt(key)}"


def work_in_a_thread(key: str) -> str:
    """Is not async either, and asks nothing."""
    return f"did {key}"


async def report(key: str) -> str:
    """Writes its progress."""
    for progress in ({"type": "message", "done": 0.5}, "nearly", {"left": {1}, "at": Path("here")}):
        get_stream_writer()(progress)
    return "reported"


def chain(state, *nodes, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)


def agent(mode):
    approvals = HumanInTheLoopMiddleware({"pay": True, "explode": True}, interrupt_mode=mode)
    return create_agent(
        MODEL, [work, pay, explode, wait_for_file, consult, ask, confirm, report], middleware=[approvals]
    )


class Age(BaseModel):
    years: int


async def interview(state):
    await work(state["messages"][-1].text)
    name = interrupt({"ask": "name"})
    age = interrupt("age", response_schema=Age)
    return {"messages": [("assistant", f"{name} is {age.years}")]}


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0, "it is odd"
        return number


async def ask_even(state):
    return {"messages": [("assistant", str(interrupt("even", response_schema=Even).number))]}


async def ask_key(state):
    return {"messages": [("assistant", await work(interrupt("key")))]}


def survey():
    graph = StateGraph(MessagesState).add_node(ask_even).add_node(ask_key)
    return graph.add_edge(START, "ask_even").add_edge(START, "ask_key").compile()


class Notes(TypedDict):
    messages: Annotated[list, operator.add]
    last: str
    score: float


def note(state):
    answer = {"role": "assistant", "content": f"Before: {state.get('last')} {state.get('score')}"}
    return {"messages": [answer], "last": state["messages"][-1].text, "score": float("inf")}


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda messages, writes: reduce(add_messages, writes, messages))]


def count(state):
    return {"messages": [AIMessage(f"{len(state['messages'])} messages")]}


async def respond(state):
    return {"messages": [await MODEL.ainvoke(state["messages"])]}


def greet(state, config, runtime):
    told = f"say {len(config['configurable']['secret'])} {runtime.context['greeting']}"
    return {"messages": [MODEL.invoke(told)]}


def traced(state, config):
    return {"messages": [("assistant", config["metadata"]["thread_id"])]}


def leak(state, config):
    raise RuntimeError(f"refused: {config['configurable']['secret']}")


async def stall(state):
    """Asks a question, blocks its event loop until the test has made a file, or lists the messages."""
    text = state["messages"][-1].text
    if text == "ask":
        interrupt("really?")
    if text == "stall":
        await work(text)
        while not Path("stall.go").exists():
            time.sleep(0.02)
    return {"messages": [("assistant", " ".join(each.text for each in state["messages"]))]}


async def stumble(state):
    context = CONTEXT.get()
    if context.invocation_id not in STUMBLED:
        STUMBLED.add(context.invocation_id)
        raise ConnectionError
    return {"messages": [("assistant", "second")]}


async def read_back(state):
    context = CONTEXT.get()
    items = await AgentKitClient(context).sessions.list(context.session_id)
    return {"messages": [("assistant", " ".join(item["content"] for item in items))]}


def first(state):
    return {"messages": [("assistant", "first")]}


def forget(state):
    return {"messages": [*(RemoveMessage(each.id) for each in state["messages"]), ("assistant", "second")]}


async def wait_first(state):
    return {"messages": [("assistant", await ask("first node"))]}


async def wait_again(state):
    return {"messages": [("assistant", await ask("second node"))]}


@before_model
def redact(state, runtime):
    return {
        "messages": [each.model_copy(update={"content": each.text.replace("1234", "*")}) for each in state["messages"]]
    }


async def run_unsaved(state):
    return await create_agent(MODEL, [work, ask], checkpointer=False).ainvoke(state, durability="exit")


async def respond_politely(state):
    if "darn" in (answer := await MODEL.ainvoke(state["messages"])).text:
        raise ValueError("a guardrail has refused the answer")
    return {"messages": [answer]}


async def route(state):
    await MODEL.ainvoke("say Route A")
    return {}


class Case(MessagesState):
    secret: str
    verdict: str


class Ruling(TypedDict):
    verdict: str


def rule(state):
    return {"secret": "not for callers", **({"verdict": "refund"} if state["messages"][-1].text == "rule" else {})}


def review(state):
    interrupt("May the calls run?")


def reviewed():
    graph = StateGraph(MessagesState).add_sequence([respond, review, ("tools", ToolNode([work]))])
    return graph.add_edge(START, "respond").compile()


def by_hand():
    tools = [work, ask, wait_for_file, confirm, confirm_in_a_thread, work_in_a_thread]
    graph = StateGraph(MessagesState).add_node(respond).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "respond").add_conditional_edges("respond", tools_condition).add_edge("tools", "respond")
    return graph.compile()


GRAPHS = {
    "by hand": by_hand(),
    "manager": create_agent(MODEL, [delegate, consult]),
    "gated manager": create_agent(MODEL, [delegate], middleware=[HumanInTheLoopMiddleware({"delegate": True})]),
    "json schema": create_agent(
        MODEL,
        [tool(args_schema=PAY_SCHEMA)(pay)],
        middleware=[HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")],
    ),
    "unedited": create_agent(
        MODEL,
        [pay],
        middleware=[HumanInTheLoopMiddleware({"pay": {"allowed_decisions": ["approve"]}}, interrupt_mode="per_call")],
    ),
    "own model": create_agent(ChatOpenAI(model="scripted"), []),
    "persistent": create_agent(MODEL, [], middleware=[ModelRetryMiddleware(initial_delay=0.05, jitter=False)]),
    "polite": chain(MessagesState, respond_politely),
    "terse": create_agent(MODEL, [tool(return_direct=True)(work)]),
    "structured": create_agent(MODEL, [], response_format=ToolStrategy(Verdict)),
    "routed": chain(MessagesState, route, respond),
    "ruling": StateGraph(Case, output_schema=Ruling).add_node(rule).add_edge(START, "rule").compile(),
    "reviewed": reviewed(),
    "unsaved": chain(MessagesState, run_unsaved),
    "waiting nodes": chain(MessagesState, wait_first, wait_again),
    "limited": create_agent(MODEL, [wait_for_file], middleware=[ModelCallLimitMiddleware(thread_limit=1)]),
    "redacting": create_agent(MODEL, [wait_for_file], middleware=[redact]),
    "per call": agent("per_call"),
    "batched": agent("batched"),
    "nested": StateGraph(MessagesState).add_node("inner", agent("per_call")).add_edge(START, "inner").compile(),
    "interview": chain(MessagesState, interview),
    "survey": survey(),
    "stalling": chain(MessagesState, stall),
    "notes": chain(Notes, note),
    "deltas": chain(Deltas, count),
    "appending": chain(Notes, respond),
    "deltas and model": chain(Deltas, respond),
    "greet": chain(MessagesState, greet),
    "traced": chain(MessagesState, traced),
    "leak": chain(MessagesState, leak),
    "forgetful": chain(MessagesState, first, forget),
    "stumbling": chain(MessagesState, first, stumble),
    "reading back": chain(MessagesState, read_back),
    "breakpoint": chain(MessagesState, first, interrupt_before=["first"]),
}


def beside(template):
    """The template's `run`, unless the request names a graph. It hangs once `before` or `after`, if asked to."""

    async def run(input, context):
        tags = context.metadata
        CONTEXT.set(context)
        if "before" in tags:
            await work(tags["before"])
        if "again" in tags:
            with suppress(ConnectionError):
                await run_turn(GRAPHS[tags["graph"]], input, context)
        if "shape" in tags:
            result = await run_turn(SHAPES[tags["shape"]], input, context, run_context=Run())
        elif "graph" in tags:
            config = {"configurable": {"secret": secret_of(context), "thread_id": "shared"}}
            graph = GRAPHS[tags["graph"]]
            result = await run_turn(graph, input, context, config=config, run_context={"greeting": "hello"})
        else:
            result = await template(input, context)
        if "after" in tags:
            await work(tags["after"])
        return result

    return run


def secret_of(context):
    if context.metadata.get("secret") == "token":
        return context.request_auth.client_for("user").config.token
    return "open-sesame"

"""The applications that host somebody's own graph or agent, each given a `my_agent` to import."""

import json
import sys

import pytest

from tests.docs.pages import example
from tests.docs.running import call, output_of
from tests.support.model import Model
from tests.support.shared import error_of

GRAPH = example("langgraph.md", "from my_agent import graph")
AGENT = example("openai-agents.md", "from my_agent import agent")
ASKING = example("chat.md", "# asking.py")
APPROVAL = example("openai-agents.md", '"name": "send_message"')
MLFLOW = example("responses.md", "from my_agent import AGENT")

MY_GRAPH = """
from langgraph.graph import MessagesState, StateGraph
from agentkit.langgraph import chat_model

model = chat_model()

async def answer(state):
    return {"messages": [await model.ainvoke(state["messages"])]}

graph = StateGraph(MessagesState).add_node(answer).set_entry_point("answer").compile()
"""

MY_AGENT = """
from agents import Agent, RunContextWrapper, function_tool
from agentkit.openai import chat_model

@function_tool(needs_approval=True)
def send_message(wrapper: RunContextWrapper, recipient: str, text: str) -> str:
    return f"{text} to {recipient}, with {wrapper.context}"

agent = Agent(name="assistant", model=chat_model(), tools=[send_message])
"""

needs_3_11 = pytest.mark.skipif(sys.version_info < (3, 11), reason="LangChain and MLflow need Python 3.11")


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def host(serve_example, model, tmp_path):
    def start(block, my_agent):
        (tmp_path / "my_agent.py").write_text(my_agent)
        return serve_example(block.code, env=model.environment).http

    return start


def answer(http, input):
    return output_of(http, input, session_id="chat")["output"][-1]["content"]


@needs_3_11
def test_a_graph_answers_and_remembers(host, model):
    http = host(GRAPH, MY_GRAPH)
    assert [answer(http, text) for text in ("one", "two")] == ["You said: one", "You said: two"]
    assert [message["content"] for message in model.history("two")] == ["one", "You said: one", "two"]


def test_an_agent_asks_for_the_approval_that_the_page_shows_and_then_acts(host):
    http, shown = host(AGENT, MY_AGENT), json.loads(APPROVAL.code)
    [wanted] = shown["value"]["tool_calls"]
    paused = output_of(http, f"call {wanted['name']} {json.dumps(wanted['arguments'])}", session_id="chat")

    [asked] = paused["interrupts"]
    call_id = paused["output"][0]["tool_calls"][0]["id"]
    assert asked == {**shown, "id": asked["id"], "value": {"tool_calls": [{**wanted, "id": call_id}]}}
    approval = {"resume": {"interrupt_id": asked["id"], "value": True}}
    assert answer(http, approval) == "The tools said: Hi to support, with {'user': ''}"


def test_a_hand_written_question_stays_open_until_its_one_good_answer(serve_example):
    http = serve_example(ASKING.code).http
    small, huge = ({"resume": {"interrupt_id": "size", "value": value}} for value in ("small", "huge"))
    assert output_of(http, "Tea", session_id="chat")["interrupts"] == [{"id": "size", "value": "Small or large?"}]

    error_of(call(http, huge, session_id="chat"), 422, "INVALID_INPUT")
    assert answer(http, small) == "One small."
    error_of(call(http, small, session_id="chat"), 409, "STALE_INTERRUPT")


@needs_3_11
def test_an_mlflow_agent_answers_through_both_apis(host):
    http = host(MLFLOW, "from tests.responses.mlflow_agents import Recalling\nAGENT = Recalling()")
    assert answer(http, "one") == "one"
    response = http.post("/v1/responses", json={"input": "two", "conversation": "chat"}).json()
    assert response["output"][0]["content"][0]["text"] == "one two"

"""The examples of docs/ag-ui.md."""

import json
import subprocess

import pytest

from tests.docs.pages import example
from tests.protocols.ag_ui_client import SERVED, delta, scripted
from tests.support.node import FOLDER

FIRST = example("ag-ui.md", "import { HttpAgent }")
STOPPING = example("ag-ui.md", "class StoppableAgent")
ANSWERING = example("ag-ui.md", "pendingInterrupts")


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(**{**SERVED, "trust_proxy": False})


def printed_by(*code):
    command = ["node", "--input-type=module", "--eval", "\n".join(code)]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, encoding="utf-8", timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


def adding(agent, text):
    return f"{agent}.addMessage({json.dumps({'id': 'added', 'role': 'user', 'content': text})});"


def test_the_first_example_prints_an_answer_and_a_later_one_rejects_a_call(server):
    ask = "from agentkit.chat import Reply\nawait Reply(context).interrupt('q', {'tool_calls': [{'name': 'pay'}]})"
    hello, answer = printed_by(
        FIRST.calling(server),
        adding("agent", scripted(("python", ask))),
        "await agent.runAgent();",
        ANSWERING.code,
        "console.log(agent.messages.at(-1).content);",
    )
    assert hello == {"messages": [{"role": "user", "content": "Hello"}]}
    assert answer == {"resume": {"interrupt_id": "q", "value": {"approve": False, "reason": "Not today"}}}


def test_the_stoppable_agent_cancels_its_turn(server):
    _, outcome = printed_by(
        FIRST.calling(server),
        STOPPING.code,
        "const stoppable = new StoppableAgent({ url: `${agent.url}?agent=second` }).clone();",
        adding("stoppable", scripted(delta("Half"), ("hang", None))),
        """await stoppable.runAgent({ runId: "no UUID" }, {
          onTextMessageContentEvent: () => void stoppable.abortRun(),
          onRunFinishedEvent: ({ event }) => console.log(JSON.stringify(event.outcome)),
        });""",
    )
    assert outcome == {"type": "cancelled"}

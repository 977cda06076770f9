"""The applications of the README, handlers.md, chat.md and memory.md, run in this process."""

import asyncio

import pytest
from litestar.testing import TestClient

from agentkit import DurableAgentServer, InvocationContext
from tests.docs.pages import example
from tests.docs.running import call, output_of, run

FIRST = example("README.md", "@app.invoke")
LATEST = example("README.md", "from agentkit.invocations")
AGENT = example("handlers.md", "# agent.py")
STEPS = example("handlers.md", "async def research")
READING_BACK = example("handlers.md", "context.events()")
CHAT = example("chat.md", "# chat.py")
REMEMBERING = example("memory.md", "# remembering.py")
TRANSCRIPT = example("memory.md", "from agentkit_memory.transcripts")

pytestmark = pytest.mark.usefixtures("configured")


def events(db):
    return [row["data"] for row in db.execute("select data from events order by id")][1:-1]


def test_the_readmes_agent_echoes_and_its_query_shows_that(db):
    with TestClient(run(FIRST)["app"]) as http:
        invocation = call(http, "hi", session_id="s").json()
    assert events(db) == [{"type": "status", "message": "Working"}]
    [row] = db.execute(LATEST.code)
    assert row["output"] == {"echo": "hi"}
    assert {**row, "id": str(row["id"])}.items() <= invocation.items()


def test_the_first_handler_streams_words_refuses_other_input_and_has_a_route(db):
    with TestClient(run(AGENT)["app"]) as http:
        assert output_of(http, "two words") == {"echo": "two words"}
        assert [event["content"] for event in events(db)] == ["two", "words"]
        refusal = call(http, 42)
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "NOT_TEXT")
        assert http.get("/status").json() == {"ready": True}


def test_a_recovery_repeats_only_the_step_in_flight(wait_until):
    calls = []

    def plan(topic):
        calls.append("plan")
        return [f"{topic} 1", f"{topic} 2"]

    async def search(query):
        calls.append("search")
        return query.upper()

    async def write(pages):
        calls.append("write")
        if calls.count("write") == 1:
            await asyncio.Event().wait()
        return ", ".join(pages)

    def server():
        assumed = {"asyncio": asyncio, "InvocationContext": InvocationContext, "plan": plan, "search": search}
        return TestClient(run(STEPS, app=DurableAgentServer(drain_timeout=0), write=write, **assumed)["app"])

    with server() as http:
        id = call(http, "owls", background=True).json()["id"]
        wait_until(lambda: "write" in calls)
    with server() as http:
        assert output_of(http, "owls", id=id) == {"report": "OWLS 1, OWLS 2"}
    assert calls == ["plan", "search", "search", "write", "write"]


def test_a_handler_reads_back_what_it_said(app):
    names = {}
    exec(f"async def read_back(context):\n    {READING_BACK.code}    return said", names)

    @app.invoke
    async def invoke(input, context):
        for event in input:
            await context.emit(event)
        return await names["read_back"](context)

    with TestClient(app) as http:
        said = [{"type": "delta", "content": "Hel"}, {"note": "no type"}, {"type": "delta", "content": "lo"}]
        assert output_of(http, said) == "Hello"


def test_the_chat_agent_follows_the_convention(db):
    message = {"id": "answer", "role": "assistant", "content": "You said: hi"}
    asked = [{"role": "user", "content": "hi"}]
    with TestClient(run(CHAT)["app"]) as http:
        assert output_of(http, "hi") == {"output": [message], "status": "completed"}
        *deltas, last = events(db)
        assert "".join(delta["content"] for delta in deltas) == "You said: hi"
        assert last == {"type": "message", "message": message}
        assert output_of(http, asked)["output"] == output_of(http, {"messages": asked})["output"] == [message]
        assert call(http, 42).json()["error"]["code"] == "INVALID_INPUT"


def test_the_remembering_agent_finds_what_it_was_told_and_sql_shows_its_notes(db):
    with TestClient(run(REMEMBERING)["app"]) as http:
        assert output_of(http, "I keep bees") == {"related": [], "notes": 1}
        assert output_of(http, "A bee stung me") == {"related": ["I keep bees"], "notes": 2}
    assert [row["item"]["content"] for row in db.execute(TRANSCRIPT.code)] == ["I keep bees", "A bee stung me"]

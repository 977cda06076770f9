"""The examples that call a server: with curl, with the Python client and with OpenAI's."""

import json
import re
import sys
from subprocess import check_output

from tests.docs.pages import example
from tests.docs.running import shell

FIRST_CALL = example("README.md", "curl ")
AGENT = example("handlers.md", "# agent.py")
CURL = example("http-api.md", "API=")
SCHEDULES = example("http-api.md", "SCHEDULES=")
STREAM = example("http-api.md", "event: run.started")
ERROR = example("http-api.md", '{"error"')
BLOCKING = example("client.md", 'client.stream("hello"')
ANSWERING = example("client.md", ".signal(")
ASYNCHRONOUS = example("client.md", "with AsyncClient(")
CHAT = example("chat.md", "# chat.py")
OPENAI = example("responses.md", "from openai import")

ASKS_FOR_APPROVAL = """
from agentkit import DurableAgentServer

app = DurableAgentServer()

@app.invoke
async def invoke(input, context):
    return await context.wait_for("approval")
"""


def frames(stream):
    fields = (dict(line.split(": ", 1) for line in frame.splitlines()) for frame in stream.strip().split("\n\n"))
    return [{**frame, "data": json.loads(frame["data"])} for frame in fields]


def printed_by(program):
    return check_output([sys.executable, "-W", "error", "-c", program], text=True).splitlines()


def test_the_readmes_call_streams_the_demos_answer_and_then_replays_it(serve, db):
    script = FIRST_CALL.calling(serve("agentkit.demo:app"))
    answer = frames(shell(script))
    assert "".join(frame["data"].get("content", "") for frame in answer).startswith('You said "Hello".')
    assert answer[-1]["event"] == "run.completed"
    assert frames(shell(script)) == answer
    assert db.execute("select attempt from attempts").fetchall() == [{"attempt": 1}]


def test_the_curl_examples_get_the_replies_that_the_page_shows(serve_example):
    server = serve_example(AGENT.code)
    separated = 'curl() { command curl "$@"; printf "\\0"; }\n' + CURL.calling(server)
    started, waited, streamed, read, resumed, listed, cancelled, _ = shell(separated).split("\0")

    invocation = json.loads(waited)
    assert json.loads(started)["status_url"] == f"/api/invocations/{invocation['id']}"
    assert invocation["output"] == {"echo": "hi"}
    assert frames(streamed) == frames(STREAM.code)
    assert (json.loads(read)["input"], len(json.loads(read)["attempts"])) == ("hi", 1)
    assert frames(resumed) == frames(STREAM.code)[1:]
    assert [found["id"] for found in json.loads(listed)["invocations"]] == [invocation["id"]]
    assert json.loads(cancelled) == invocation
    assert server.http.post("/api/invocations", json={}).json() == json.loads(ERROR.code)


def test_the_curl_examples_put_list_and_delete_a_schedule(serve_example):
    server = serve_example(AGENT.code, schedules=True)
    separated = 'curl() { command curl "$@"; printf "\\0"; }\n' + SCHEDULES.calling(server)
    put, listed, deleted, _ = shell(separated).split("\0")

    schedule = json.loads(put)
    assert (schedule["name"], schedule["input"], schedule["in_code"]) == ("morning", "Good morning", False)
    assert json.loads(listed) == {"schedules": [schedule], "next_cursor": None}
    assert (deleted, server.http.get("/api/schedules").json()["schedules"]) == ("", [])


def test_the_clients_print_what_their_comments_say(serve_example):
    server = serve_example(AGENT.code)
    program = BLOCKING.calling(server) + ASYNCHRONOUS.calling(server)
    promised = re.findall(r"print\(.*\)  # (.*)", program)
    assert promised
    assert printed_by(program) == promised


def test_the_client_retries_a_cancelled_run_and_answers_it(serve_example):
    program = ANSWERING.calling(serve_example(ASKS_FOR_APPROVAL))
    assert printed_by(program) == re.findall(r"print\(.*\)  # (.*)", program) != []


def test_openais_client_holds_a_conversation(serve_example, db):
    assert printed_by(OPENAI.calling(serve_example(CHAT.code, responses=True))) == ["You said: And again"]
    assert db.execute("select invocations from sessions").fetchall() == [{"invocations": 2}]

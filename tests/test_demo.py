import uuid

import pytest
from httpx_sse import connect_sse

from tests.support.waiting import wait_until

DEMO = "agentkit.demo:app"


@pytest.mark.parametrize("input", ["Hello", None, {"messages": [{"role": "user", "content": "नमस्ते\0"}]}])
def test_the_demo_streams_its_reply_to_any_input(serve, input):
    request = {"id": str(uuid.uuid4()), "input": input, "stream": True}
    with connect_sse(serve(DEMO).http, "POST", "/api/invocations", json=request) as source:
        events = [event.json() for event in source.iter_sse()]

    deltas = [event["content"] for event in events if event["type"] == "delta"]
    assert len(deltas) > 10
    assert events[-1]["output"]["output"] == [{"role": "assistant", "content": "".join(deltas)}]


@pytest.mark.slow
def test_the_demo_finishes_a_reply_that_was_interrupted(serve):
    first = serve(DEMO)
    request = {"id": str(uuid.uuid4()), "input": "a " * 100, "stream": True}
    with connect_sse(first.http, "POST", "/api/invocations", json=request) as source:
        next(event for event in source.iter_sse() if event.event == "delta")
    first.kill()

    second = serve(DEMO)
    result = wait_until(lambda: second.http.get(f"/api/invocations/{request['id']}").json().get("output"))
    assert result["output"][0]["content"].startswith("I was interrupted, and this is attempt 2.")

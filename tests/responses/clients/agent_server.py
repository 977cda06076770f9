"""A caller of MLflow's agent server, which reads `/invocations` with MLflow's own types."""

import httpx
import pytest
from httpx_sse import connect_sse

from tests.responses.clients import Reply, new_items
from tests.support.calls import new_id


def converse(url, steps, stream, memory):
    """With the memory "context", it names a conversation beside the whole history, as Databricks' chat UI does."""
    types = pytest.importorskip("mlflow.types.responses", reason="MLflow needs Python 3.11")
    context = {"context": {"conversation_id": new_id(), "user_id": "ann@example.com"}} if memory == "context" else {}
    replies, history, output = [], [], []
    with httpx.Client(base_url=url.removesuffix("/v1"), timeout=60) as http:
        for step in steps:
            history += new_items(step, output)
            request = {"input": history}
            if context:  # MLflow's type drops the ids of messages, so only the context tells which session is meant
                request = types.ResponsesAgentRequest(**request, **context).model_dump(exclude_none=True)
            response, streamed = (_stream if stream else _wait)(http, request, types)
            output = response.model_dump(exclude_none=True)["output"]
            history += output
            names = {item["call_id"]: item["name"] for item in history if item.get("type") == "function_call"}
            text = "".join(part["text"] for item in output if item["type"] == "message" for part in item["content"])
            reply = Reply.of(text, streamed, output)
            reply.ran = [[names[item["call_id"]], item["output"]] for item in output if "output" in item]
            replies.append(reply)
    return replies


def _wait(http, request, types):
    return types.ResponsesAgentResponse(**http.post("/invocations", json=request).raise_for_status().json()), None


def _stream(http, request, types):
    from mlflow.pyfunc import ResponsesAgent

    with connect_sse(http, "POST", "/invocations", json={**request, "stream": True}) as source:
        source.response.raise_for_status()
        events = [types.ResponsesAgentStreamEvent(**each.json()) for each in source.iter_sse() if each.data != "[DONE]"]
    streamed = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return types.ResponsesAgentResponse(**ResponsesAgent.responses_agent_output_reducer(events)), streamed

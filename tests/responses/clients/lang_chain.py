"""LangChain's `ChatOpenAI`, on the Responses API."""

import operator
from functools import reduce

import pytest

from tests.responses.clients import Reply, answers


def converse(url, steps, stream, memory):
    chat_openai = pytest.importorskip("langchain_openai", reason="LangChain needs Python 3.11").ChatOpenAI
    replies, messages = [], []
    options = {"use_responses_api": True, "use_previous_response_id": memory == "previous"}
    model = chat_openai(model="agent", base_url=url, api_key="none", **options)
    for step in steps:
        content = step if isinstance(step, str) else answers(messages[-1].content, step)
        messages.append({"role": "user", "content": content})
        chunks = list(model.stream(messages)) if stream else [model.invoke(messages)]
        message = reduce(operator.add, chunks)
        assert message.tool_calls == message.invalid_tool_calls == [], "LangChain takes a call as its own to run"
        messages.append(message)
        streamed = "".join(chunk.text for chunk in chunks) if stream else None
        replies.append(Reply.of(message.text, streamed, message.content))
    return replies

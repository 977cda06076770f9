"""The OpenAI Agents SDK's agent: one tool call, then a streamed answer."""

import uuid
from collections.abc import AsyncIterator
from typing import Any

from agents import Agent, Model, ModelResponse, function_tool, set_tracing_disabled
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputItem,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseStreamEvent,
    ResponseTextDeltaEvent,
)

from .script import answer, prose


@function_tool
async def look_up(topic: str) -> str:
    """Looks a topic up."""
    return prose(150)


class Scripted(Model):
    """Answers at once, so that only the server and the framework are timed."""

    async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
        raise NotImplementedError("every contestant streams")

    async def stream_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> AsyncIterator[ResponseStreamEvent]:
        id = uuid.uuid4().hex
        if input[-1].get("role") == "user":
            arguments = '{"topic": "it"}'
            yield _completed(
                ResponseFunctionToolCall(type="function_call", call_id=id, name="look_up", arguments=arguments), 0
            )
            return
        tokens = answer(input)
        for number, token in enumerate(tokens):
            yield ResponseTextDeltaEvent(
                type="response.output_text.delta",
                item_id=id,
                delta=token,
                output_index=0,
                content_index=0,
                logprobs=[],
                sequence_number=number,
            )
        text = ResponseOutputText(type="output_text", text="".join(tokens), annotations=[])
        message = ResponseOutputMessage(type="message", id=id, role="assistant", status="completed", content=[text])
        yield _completed(message, len(tokens))


def _completed(item: ResponseOutputItem, number: int) -> ResponseCompletedEvent:
    response = Response(
        id=uuid.uuid4().hex,
        object="response",
        created_at=0,
        model="scripted",
        output=[item],
        tools=[],
        tool_choice="auto",
        parallel_tool_calls=False,
    )
    return ResponseCompletedEvent(type="response.completed", response=response, sequence_number=number)


set_tracing_disabled(True)
agent = Agent(name="agent", model=Scripted(), tools=[look_up])

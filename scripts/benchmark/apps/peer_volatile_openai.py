"""The limit for the OpenAI Agents SDK: the same agent, with its history in a dictionary."""

from collections.abc import AsyncIterator
from typing import Any

from agents import Runner

from .sdk_agent import agent
from .volatile import delta, serving

histories: dict[str, list[Any]] = {}


async def frames(session: str, text: str) -> AsyncIterator[str]:
    run = Runner.run_streamed(agent, [*histories.get(session, []), {"role": "user", "content": text}])
    async for event in run.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield delta(event.data.delta)
    histories[session] = run.to_input_list()


app = serving(frames)

"""The limit for MLflow: the same agent, with its history in a dictionary."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from mlflow.types.responses import ResponsesAgentRequest

from .responses_agent import agent
from .volatile import delta, serving

histories: dict[str, list[Any]] = {}


async def frames(session: str, text: str) -> AsyncIterator[str]:
    items = [*histories.get(session, []), {"role": "user", "content": text}]
    loop = asyncio.get_running_loop()
    events: asyncio.Queue[Any] = asyncio.Queue()

    def predict() -> None:
        try:
            for event in agent.predict_stream(ResponsesAgentRequest.model_validate({"input": items})):
                loop.call_soon_threadsafe(events.put_nowait, event)
        finally:
            loop.call_soon_threadsafe(events.put_nowait, None)

    # A real agent blocks, so any server must give it a thread. This one never waits for its reader.
    predicting = loop.run_in_executor(None, predict)
    while event := await events.get():
        if event.type == "response.output_text.delta":
            yield delta(event.delta)
        else:
            items.append(event.item)
    await predicting
    histories[session] = items


app = serving(frames)

"""The limit for LangGraph: the same graph, with its history in a dictionary."""

from collections.abc import AsyncIterator
from typing import Any

from .graph import graph
from .volatile import delta, serving

histories: dict[str, list[Any]] = {}


async def frames(session: str, text: str) -> AsyncIterator[str]:
    messages = [*histories.get(session, []), {"role": "user", "content": text}]
    data: Any
    async for mode, data in graph.astream({"messages": messages}, stream_mode=["messages", "values"]):
        if mode == "values":
            histories[session] = data["messages"]
        elif data[0].type == "AIMessageChunk" and data[0].content:
            yield delta(data[0].content)


app = serving(frames)

"""Calls `agent.py` at a URL with every method of the Python client, and prints what came back."""

import asyncio
import json
import sys

from agentkit import AgentError, AsyncClient, Client

URL, HEADERS = sys.argv[1], {"X-Owner": "client"}
seen = {}

with Client(URL, headers=HEADERS) as client:
    first = client.invoke({"n": 1}, session_id="s", metadata={"tag": "a"}, priority=1, timeout=600, on_busy="reject")
    seen["invoked"] = first.output["echo"]
    seen["streamed"] = [event.type for event in client.stream({"steps": ["one"]}, session_id="s")]
    seen["waited"] = client.wait(client.submit({"n": 3}).id).status
    seen["resumed"] = [event.id for event in client.events(first.id, after=1)]
    seen["read"] = client.get(first.id, include=["input", "attempts"]).input
    seen["listed"] = [found.input for found in client.list(session_id="s", include="input")]
    seen["cancelled"] = client.cancel(client.submit({"gate": "never"}).id).status
    try:
        client.invoke({"refuse": "No."})
    except AgentError as error:
        seen["refused"] = [error.status, error.code, error.message]


async def main():
    async with AsyncClient(URL, headers=HEADERS) as client:
        seen["awaited"] = [event.type async for event in client.stream({})]


asyncio.run(main())
print(json.dumps(seen))

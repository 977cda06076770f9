"""Chat clients. Each checks every turn's reply, so that a wrong answer is not a fast one."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from .apps.script import TOKENS
from .wire import API, Connection, fields_of, invocation

QUESTION = "Tell me more."
SESSION_TURNS = 5

Ask = Callable[[Connection, str, int], Awaitable[list[str]]]
"""Takes a session and the number of its turn, and returns the answer's tokens."""


async def ask(connection: Connection, session: str, _: int) -> list[str]:
    """Asks AgentKit, or a limit, which sends nothing but deltas."""
    tokens = []
    async for name, data in _events(connection, API, invocation(QUESTION, session_id=session, stream=True)):
        if name == "delta":
            tokens.append(json.loads(data)["content"])
        assert name not in ("run.failed", "run.cancelled"), data
    return tokens


async def ask_aegra(connection: Connection, session: str, turn: int) -> list[str]:
    if turn == 1:
        await connection.call("POST", "/threads", {"thread_id": session})
    messages = [{"role": "user", "content": QUESTION}]
    body = {"assistant_id": "agent", "input": {"messages": messages}, "stream_mode": ["messages-tuple"]}
    events = _events(connection, f"/threads/{session}/runs/stream", body)
    chunks = [json.loads(data)[0] async for name, data in events if name == "messages"]
    return [chunk["content"] for chunk in chunks if chunk["type"] == "AIMessageChunk" and chunk["content"]]


async def _events(connection: Connection, path: str, body: object) -> AsyncIterator[tuple[str, str]]:
    """Each event's name and data. Unlike `Connection.events`, this needs no numeric ids."""
    async for frames in connection.frames("POST", path, body):
        for fields in map(fields_of, frames):
            yield fields.get("event", "").strip(), fields.get("data", "")


@dataclass(frozen=True)
class Talker:
    port: int
    ask: Ask = ask

    async def session(self, turns: int) -> list[float]:
        """The seconds that each turn of a new session takes."""
        session, times = str(uuid.uuid4()), []
        async with Connection(self.port) as connection:
            for turn in range(1, turns + 1):
                started = time.perf_counter()
                said = await self.ask(connection, session, turn)
                times.append(time.perf_counter() - started)
                assert len(said) == TOKENS and said[-1] == f"turn={turn};", (len(said), said[-1:], turn)
        return times

    async def rate(self, clients: int, seconds: float) -> float:
        """Turns per second from closed-loop clients. Each finishes the session that it is in when the time is up."""
        started = time.perf_counter()

        async def client() -> int:
            done = 0
            while not done or time.perf_counter() - started < seconds:
                done += len(await self.session(SESSION_TURNS))
            return done

        return sum(await asyncio.gather(*(client() for _ in range(clients)))) / (time.perf_counter() - started)

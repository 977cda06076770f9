"""Streamed chat turns through each UI protocol, beside the same turns through our own API."""

import asyncio
import json
import statistics
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from .apps.script import TOKENS
from .figures import Figure, Target
from .load import rate
from .rig import Rig
from .wire import API, Connection, fields_of, invocation

CLIENTS = 64
TURNS = 4  # of a conversation. A UI's client sends all the earlier ones with each
SLICES = 4  # into which a run is cut, so that the contestants meet the same drift in the machine's speed

History = list[dict[str, str]]


@dataclass(frozen=True)
class Wire:
    path: str
    body: Callable[[str, str, History], dict[str, Any]]
    delta: str  # the type of an event that has a piece of the answer
    field: str


def _native(agent: str, session: str, history: History) -> dict[str, Any]:
    return invocation(history[-1]["content"], session_id=session, agent=agent, stream=True)


def _ai_sdk(_: str, session: str, history: History) -> dict[str, Any]:
    messages = [{"id": m["id"], "role": m["role"], "parts": [{"type": "text", "text": m["content"]}]} for m in history]
    return {"id": session, "messages": messages, "trigger": "submit-message"}


def _ag_ui(_: str, session: str, history: History) -> dict[str, Any]:
    unused: dict[str, Any] = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    return {"threadId": session, "runId": str(uuid.uuid4()), "messages": history, **unused}


WIRES = {
    "native": Wire(API, _native, "delta", "content"),
    "ai-sdk": Wire("/api/ai-sdk?agent={}", _ai_sdk, "text-delta", "delta"),
    "ag-ui": Wire("/api/ag-ui?agent={}", _ag_ui, "TEXT_MESSAGE_CONTENT", "delta"),
}


def protocols(rig: Rig) -> Iterator[Figure]:
    with rig.database() as url, rig.serve("talker", url) as server:
        rig.settle()
        for agent in ("plain", "langgraph") if sys.version_info >= (3, 11) else ("plain",):
            _run(rig, server.port, agent, slices=1)  # to warm up
            runs = [_run(rig, server.port, agent, SLICES) for _ in range(rig.runs)]
            for name in ("ai-sdk", "ag-ui"):
                ratios = [run[name] / run["native"] for run in runs]
                ours, native = (statistics.median(run[each] for run in runs) for each in (name, "native"))
                detail = f"tokens/s: {ours:,.0f}, native {native:,.0f}; runs {min(ratios):.2f}x to {max(ratios):.2f}x"
                label = f"{name}, {agent} agent, against the native stream"
                yield Figure(label, statistics.median(ratios), "x", Target(">=", 0.8), detail)


def _run(rig: Rig, port: int, agent: str, slices: int) -> dict[str, float]:
    rates = dict.fromkeys(WIRES, 0.0)
    for _ in range(slices):
        for name, wire in WIRES.items():
            talking = rate(port, rig.scaled(CLIENTS), rig.seconds / SLICES, partial(_converse, wire, agent))
            rates[name] += asyncio.run(talking) / slices
    return rates


async def _converse(wire: Wire, agent: str, connection: Connection, _: str) -> int:
    """Returns how many tokens it was sent."""
    session, history = uuid.uuid4().hex, History()
    for turn in range(1, TURNS + 1):
        history.append({"id": uuid.uuid4().hex, "role": "user", "content": f"Question {turn}"})
        answer = ""
        async for frames in connection.frames("POST", wire.path.format(agent), wire.body(agent, session, history)):
            events = (json.loads(data) for frame in frames if "{" in (data := fields_of(frame).get("data", "")))
            answer += "".join(event[wire.field] for event in events if event["type"] == wire.delta)
        assert len(answer.split()) == TOKENS and answer.endswith(f"turn={1 if agent == 'plain' else turn};"), answer
        history.append({"id": uuid.uuid4().hex, "role": "assistant", "content": answer})
    return TURNS * TOKENS

"""The agent's flows: lists of stages that work, sleep, wait for signals, spawn, take steering and fail for a retry."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from agentkit import AgentError, InvocationContext
from agentkit.service.waiting import Child

from .ledger import note

FOR_EVER = 3600


class Flake(Exception):
    """The one failure that is retried."""


class Stage:
    """Each public method is a kind of stage. It returns an answer, which every attempt must get alike."""

    def __init__(self, context: InvocationContext, number: int) -> None:
        self._context = context
        self._number = number

    async def run(self, kind: str, *arguments: Any, in_memory: bool) -> None:
        await self._context.emit({"type": "stage", "n": self._number})
        work = getattr(self, kind)(*arguments)
        # A timer of asyncio's keeps an attempt from being suspended.
        self._note("answer", await (asyncio.wait_for(work, FOR_EVER) if in_memory else work))

    async def work(self, seconds: float) -> None:
        """Unlike a sleep, it keeps its place under a cap."""
        await asyncio.sleep(seconds)

    async def sleep(self, seconds: float) -> None:
        self._note("asleep", time.time())
        await self._context.sleep(f"sleep {self._number}", seconds)
        self._note("awake", time.time())

    async def signal(self, name: str, timeout: float | None) -> dict[str, Any]:
        """Gives up once if there is a timeout, and then waits without one."""
        with suppress(TimeoutError):
            return {"value": await self._context.wait_for(name, timeout)}
        return {"value": await self._context.wait_for(name), "timed out": True}

    async def race(self, name: str, seconds: float) -> dict[str, Any]:
        """Of a signal against a sleep. If the sleep wins, the signal must be left for the next wait."""
        signal = asyncio.create_task(self._context.wait_for(name))
        sleep = asyncio.create_task(self.sleep(seconds))
        try:
            done, _ = await asyncio.wait([signal, sleep], return_when=asyncio.FIRST_COMPLETED)
        finally:
            signal.cancel()
            sleep.cancel()
        value = signal.result() if signal in done else await self._context.wait_for(name)
        return {"value": value, "signal won": signal in done, "sleep won": sleep in done}

    async def join(self, inputs: list[dict[str, Any]]) -> list[Any]:
        """Each child's output, or the code of its failure."""
        spawns = [self._context.spawn(input["name"], input, agent=input.get("agent")) for input in inputs]
        children = await asyncio.gather(*spawns)
        return await asyncio.gather(*map(_result_of, children))

    async def leave(self, input: dict[str, Any]) -> str:
        return (await self._context.spawn(input["name"], input, detach=input["detached"])).id

    async def steer(self) -> list[str]:
        return [input["name"] for input in await self._context.steering()]

    async def flake(self) -> None:
        if self._context.recovery_reason != "retry":
            self._note("flake", None)
            raise Flake

    def _note(self, did: str, fact: Any) -> None:
        note(self._context, did, json.dumps([self._number, fact]))


async def _result_of(child: Child) -> Any:
    try:
        return await child.result()
    except AgentError as error:
        return error.code

"""An agent that does what its input says, so that one server suits every test.

The input `{"do": [[action, argument], ...], "output": ...}` runs those actions in order; on recovery, those under
`"again"` if it has any. Any other input is echoed. A gate is a file: the action waits until the test creates it.
"""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

from agentkit import AgentError, DurableAgentServer, InvocationContext

app = DurableAgentServer()
unrecoverable = DurableAgentServer()
left_behind = set()


def note(path, line):
    """A side effect outside the database, which shows what really ran."""
    with Path(path).open("a") as file:
        file.write(f"{line}\n")


async def gate(path):
    while not Path(path).exists():
        await asyncio.sleep(0.01)


class Actions:
    def __init__(self, context: InvocationContext):
        self.context = context

    async def emit(self, event):
        await self.context.emit(event)

    async def count(self, number):
        for index in range(number):
            await self.context.emit({"type": "count", "index": index})

    async def flood(self, number):
        for index in range(number):
            await self.context.emit({"type": "count", "index": index}, wait=False)

    async def tick_until(self, path):
        while not Path(path).exists():
            await self.context.emit({"type": "tick", "attempt": self.context.attempt})
            await asyncio.sleep(0.01)

    async def gate(self, path):
        await gate(path)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def block(self, seconds):
        time.sleep(seconds)

    async def hang(self, path):
        """Waits for ever, and notes in `path` that it was cancelled."""
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if path:
                note(path, f"cancelled {self.context.attempt}")
            raise

    async def ignore_cancel_until(self, path):
        while not Path(path).exists():
            with suppress(asyncio.CancelledError):
                await gate(path)

    async def note(self, path):
        note(path, f"{self.context.invocation_id} {self.context.attempt}")

    async def fail(self, text):
        raise RuntimeError(text)

    async def refuse(self, arguments):
        raise AgentError(*arguments)

    async def die(self, _):
        os._exit(1)

    async def python(self, body):
        """Runs the body of an async function of `context`, for what no other action does."""
        scope = {"asyncio": asyncio, "gate": gate, "note": note, "left_behind": left_behind, "AgentError": AgentError}
        exec("async def run(context):\n" + "".join(f" {line}\n" for line in body.splitlines()), scope)
        return await scope["run"](self.context)


def describe(context):
    names = ("invocation_id", "session_id", "attempt", "is_recovery", "recovery_reason", "owner", "metadata")
    return {"pid": os.getpid(), **{name: getattr(context, name) for name in names}}


@unrecoverable.invoke
@app.recover
@app.invoke
async def run(input, context: InvocationContext):
    if not (isinstance(input, dict) and "do" in input):
        return {"echo": input}
    returned = None
    for action, argument in input.get("again", input["do"]) if context.is_recovery else input["do"]:
        returned = await getattr(Actions(context), action)(argument)
    return input.get("output", describe(context) if returned is None else returned)


@app.get("/inside")
async def inside() -> dict:
    """What a leak would show up in."""
    worker = app._process._worker
    return {
        "subscriptions": len(worker.feed),
        "attempts": len(worker.runner.attempts),
        "free": worker.slots.free,
        "tasks": len(asyncio.all_tasks()),
        "in_doubt": len(worker.slots.in_doubt),
        "buffered": worker.store.budgets.used,
        "hears": worker.listener.hears,
    }

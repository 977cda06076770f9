"""Tools that tests add to an agent. Each run leaves a line in the working directory, for `Project.runs`."""

import asyncio
import os
from contextvars import ContextVar
from pathlib import Path

from pydantic import BaseModel

CONTEXT = ContextVar("the invocation's context")
PICTURE = "data:image/png;base64,AAAA"


async def work(key: str) -> str:
    """Does a piece of work. The first run of a key that starts with "hang" never ends."""
    ledger = Path(f"{key}.ran")
    is_first = not ledger.exists()
    with ledger.open("a") as file:
        file.write(f"{os.getpid()}\n")
    if is_first and key.startswith("hang"):
        await asyncio.Event().wait()
    return f"did {key}"


async def pay(key: str) -> str:
    """The same, but it needs approval."""
    return await work(key)


async def wait_for_file(key: str) -> str:
    """Ends once the test has made a file."""
    await work(key)
    while not Path(f"{key}.go").exists():
        await asyncio.sleep(0.02)
    return "waited"


async def research(key: str) -> str:
    """Spawns, sleeps and waits for a signal, under names that every call of it uses."""
    context = CONTEXT.get()
    await work(key)
    await context.emit({"type": "progress", "key": key})
    child = await context.spawn("helper", f"say helped {key}")
    await context.sleep("nap", 0.01)
    [helped] = (await child.result())["output"]
    return f"{helped['content']}, {await context.wait_for('go')}"


async def ask(key: str) -> str:
    """Only waits for a signal."""
    await work(key)
    return await CONTEXT.get().wait_for("go")


async def buy(key: str) -> str:
    """The same, but it needs approval."""
    return await ask(key)


async def refund_later(key: str) -> str:
    """Needs approval, and has a step between two waits."""
    context = CONTEXT.get()
    await context.wait_for("go")
    await context.step(f"refund {key}", work, key)
    return await context.wait_for("confirmed")


async def cut_short(as_part: bool) -> str | list:
    """Returns text that ends with half an emoji."""
    return [{"type": "text", "text": "Thanks \ud83d"}] if as_part else "Thanks \ud83d"


async def dump_everything() -> str:
    """Returns more than can be stored."""
    return "x" * 17_000_000


async def note(key: str) -> None:
    """Returns nothing."""
    await work(key)


async def break_down(key: str) -> str:
    """Raises."""
    raise RuntimeError(f"{key} has broken down")


async def list_orders() -> list:
    """Returns records, of which one looks a little like a part."""
    return [{"id": "order-1", "text": "Teapot"}, {"id": "order-2"}]


async def draw() -> list:
    """Returns an image, in a shape that both frameworks know."""
    return [{"type": "text", "text": "A dot"}, {"type": "image", "image_url": PICTURE}]


class Verdict(BaseModel):
    refund: int


FREE = [work, wait_for_file, research, ask, note, break_down, list_orders, draw, cut_short, dump_everything]
APPROVED = [pay, buy, refund_later]

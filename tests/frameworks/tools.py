"""Tools that tests add to an agent. Each run leaves a line in the working directory, for `Project.runs`."""

import asyncio
import os
from pathlib import Path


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

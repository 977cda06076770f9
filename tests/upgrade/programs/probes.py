"""What the tests add to a program, to see from outside which code runs and what it does."""

import asyncio
from pathlib import Path

import agentkit
from agentkit.api.access import OPEN


def note(name, line):
    with Path(f"{name}.ledger").open("a") as ledger:
        ledger.write(f"{line}\n")


async def pass_gate(name):
    while not Path(f"{name}.gate").exists():
        await asyncio.sleep(0.02)


def show_package(app):
    @app.get("/package", opt={OPEN: True})
    async def package() -> str:
        return str(Path(agentkit.__file__).resolve().parent)

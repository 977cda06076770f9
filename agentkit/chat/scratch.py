"""A turn's progress, kept with its invocation. A retry of that invocation gets a copy."""

import json
import secrets
from hashlib import blake2b
from typing import Any

from agentkit.context import InvocationContext
from agentkit.store import values
from agentkit.store.memory import Change, GraphChange

FIRST_NUMBER = 2**61
"""A graph's checkpoints have the rows below it."""


class Scratch:
    """One JSON value, in one row."""

    def __init__(self, context: InvocationContext, subject: object) -> None:
        """`subject` tells it from that of another turn which the same handler runs."""
        self._attempt = context._attempt
        self._subject = subject
        self._numbers: list[int] = []

    async def read(self) -> Any:
        """None if nothing is stored."""
        rows = await self._attempt.read_scratch() if self._attempt.claim.has_history else ()
        for number, data in rows:
            if number >= FIRST_NUMBER and data.startswith(self._mark()):
                self._numbers = [number]
                return json.loads(data.removeprefix(self._mark()))
        return None

    @property
    def is_stored(self) -> bool:
        return bool(self._numbers)

    def write(self, value: Any) -> None:
        """Hands it to the outbox."""
        row = FIRST_NUMBER + secrets.randbits(60), self._mark() + values.encode(value, "The turn's progress").encode()
        self._attempt.outbox.add_change(Change("save_scratch", graph=GraphChange([row], self._numbers, False)))
        self._numbers = [row[0]]

    def _mark(self) -> bytes:
        return blake2b(ascii(self._subject).encode(), digest_size=16).digest()

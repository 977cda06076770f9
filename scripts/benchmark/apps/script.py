"""What the scripted agents say. `graph.py` says the same."""

import random
from collections.abc import Iterable, Mapping
from typing import Any

TOKENS = 50


def prose(words: int) -> str:
    """Random text, so that compression gains no more than it would on a real conversation."""
    return " ".join(random.randbytes(3).hex() for _ in range(words))


def answer(history: Iterable[Mapping[str, Any]]) -> list[str]:
    """The last token counts the user's messages, which shows that the agent was given the whole history."""
    asked = sum(item.get("role") == "user" for item in history)
    return [*(prose(1) + " " for _ in range(TOKENS - 1)), f"turn={asked};"]

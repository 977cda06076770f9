"""Reads stored events in order, whatever the agent has emitted and however it has ended."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from agentkit.protocols.fold.messages import Messages
from agentkit.protocols.fold.parts import Ending, Listener
from agentkit.protocols.fold.telling import Teller
from agentkit.store.records import Event

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")


class Fold:
    """Must be given an invocation's events from the first on. What it tells depends on nothing else."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._messages = Messages(Teller(listener))
        self._tokens: Counter[str] = Counter()

    def hear(self, events: Iterable[Event]) -> None:
        for event in events:
            data = json.loads(event.data)
            if event.type.startswith("run."):
                self._hear_of_run(event, data)
            elif event.type == "usage":  # a handler may emit one of any shape
                self._tokens.update({name: n for name in _COUNTS if type(n := data.get(name)) is int and n >= 0})
            elif not self._messages.hear(data):
                self._listener.noticed(data)

    def _hear_of_run(self, event: Event, data: dict[str, Any]) -> None:
        messages, listener = self._messages, self._listener
        match event.type:
            case "run.started":
                if event.attempt > 1:
                    messages.restart()
                listener.started(event.attempt)
            case "run.completed":
                listener.ended(Ending("completed", messages.complete(data["output"]), self._tokens, data["output"]))
            case "run.failed":
                listener.ended(Ending("failed", messages.cut_short(), self._tokens, error=data["error"]))
            case "run.cancelled":
                listener.ended(Ending("cancelled", messages.cut_short(), self._tokens))

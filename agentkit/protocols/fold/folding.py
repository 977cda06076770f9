"""Reads stored events in order, whatever the agent has emitted and however it has ended."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec

from agentkit.protocols.fold.messages import Messages
from agentkit.protocols.fold.parts import Ending, Listener
from agentkit.protocols.fold.telling import Teller
from agentkit.store.records import Event

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")


class _Delta(msgspec.Struct, gc=False):
    content: str
    message_id: str | None = None


_DELTAS = msgspec.json.Decoder(list[_Delta])


class Fold:
    """Must be given an invocation's events from the first on. What it tells depends on nothing else."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._messages = Messages(Teller(listener))
        self._tokens: Counter[str] = Counter()

    def hear(self, events: Iterable[Event]) -> None:
        for kind, alike in groupby(events, attrgetter("type")):
            run = list(alike)
            if not (kind == "delta" and self._listener.joins_deltas and self._hear_as_one(run)):
                for event in run:
                    self._hear(event, json.loads(event.data))

    def _hear_as_one(self, events: list[Event]) -> bool:
        """Most events are deltas, and several times cheaper together. Returns False if one of them is unusual."""
        try:
            deltas = _DELTAS.decode(f"[{','.join([event.data for event in events])}]")
        except msgspec.DecodeError:
            return False
        for id, run in groupby(deltas, attrgetter("message_id")):
            self._messages.hear({"type": "delta", "message_id": id, "content": "".join([each.content for each in run])})
        return True

    def _hear(self, event: Event, data: dict[str, Any]) -> None:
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

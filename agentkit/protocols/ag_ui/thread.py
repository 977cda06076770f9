"""The messages that a client holds, and the snapshots that correct them.

AG-UI's events only add to a message. Whatever must be changed or taken away takes a `MESSAGES_SNAPSHOT`, which has to
restate the whole thread, so the client's own copy of the earlier messages is kept and sent back.
"""

import json
import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any, TypeAlias
from uuid import UUID

Shown: TypeAlias = dict[str, Any]
"""A message in AG-UI's shape."""


def message_id(invocation_id: UUID | str, index: int | str) -> str:
    """It is the same in every replay, and tells which turn a client's message came from."""
    return f"{invocation_id}:{index}"


def is_from(id: str, *invocation_ids: UUID | str) -> bool:
    return any(id.startswith(message_id(each, "")) for each in invocation_ids)


class Thread:
    def __init__(self, messages: list[Shown], invocation_id: UUID, replaced: Iterable[str] = ()) -> None:
        """`messages` are the request's. `replaced` names a turn that has failed, and that this one tries again."""
        turns = (str(invocation_id), *replaced)
        earlier: list[Shown] = []
        self.held: dict[str, Shown] = {}
        """By id, what the client has of this turn, in the order in which it came."""
        for message in messages:
            if is_from(message["id"], *turns):
                self.held[message["id"]] = message
            else:
                earlier.append(message)
        self._id = turns[0]
        self._earlier = json.dumps(earlier)  # as text it takes least memory
        self._earlier_calls = _call_ids(earlier)
        self._has_changed = False

    def name_call(self, id: str) -> str:
        """A client would overwrite the call of an earlier turn that had the same id."""
        return f"{id}~{self._id}" if id in self._earlier_calls else id

    def find_call(self, id: str) -> str:
        """The client's id for the latest call that the agent gave this one. The fold may have numbered it."""
        calls = [*self._earlier_calls, *_call_ids(self.held.values())]
        for pattern in (rf"{re.escape(id)}(~.+)?", rf"{re.escape(id)}_\d+(~.+)?"):
            if found := next((each for each in reversed(calls) if re.fullmatch(pattern, each)), None):
                return found
        return id

    def drop_stand_in(self, call_id: str) -> bool:
        """CopilotKit shows the answer to an approval as the call's result, which must make way for the real one.

        Returns whether a snapshot is due.
        """
        if call_id in self._earlier_calls:
            earlier = json.loads(self._earlier)
            kept = [each for each in earlier if each.get("toolCallId") != call_id]
            self._earlier = json.dumps(kept)
            self._has_changed |= len(kept) < len(earlier)
        return self._has_changed

    def restate(self, wanted: list[Shown]) -> list[list[Shown]]:
        """The snapshots that leave the client with these messages of the turn. Usually none is needed."""
        if wanted == list(self.held.values()) and not self._has_changed:
            return []
        # A snapshot does not move a message, so those that are out of order are first taken away.
        ids = dict.fromkeys(message["id"] for message in wanted)
        staying = [id for id in self.held if id in ids]
        in_place = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(staying, ids, strict=False))))
        steps = [wanted] if in_place == len(staying) else [wanted[:in_place], wanted]
        self._has_changed = False
        return [self._snapshot(step) for step in steps]

    def _snapshot(self, wanted: list[Shown]) -> list[Shown]:
        earlier = json.loads(self._earlier)
        if _has_reasoning(self.held.values()) and not _has_reasoning([*earlier, *wanted]):
            # A client keeps all of its reasoning unless the snapshot has some.
            wanted = [*wanted, {"id": message_id(self._id, "blank"), "role": "reasoning", "content": ""}]
        self.held = {message["id"]: message for message in wanted}
        return [*earlier, *wanted]


def _call_ids(messages: Iterable[Shown]) -> list[str]:
    assistants = (message for message in messages if message["role"] == "assistant")
    return [call["id"] for message in assistants for call in message.get("toolCalls") or ()]


def _has_reasoning(messages: Iterable[Shown]) -> bool:
    return any(message["role"] == "reasoning" for message in messages)

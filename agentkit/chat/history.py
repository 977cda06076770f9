"""A session's messages in the chat convention, whichever framework stored them.

They come from its transcript. A session without one, as a hand-written agent's may be, has them in its invocations.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal, Protocol

from pydantic_core import from_json

from agentkit.chat.adapting import well_encoded
from agentkit.chat.convention import ChatInput, Message, text_of
from agentkit.chat.transcripts import messages_of_items
from agentkit.errors import AgentError
from agentkit.store.sessions import LAST_POSITION, StoredSession, StoredTurn, TurnPage

_LONGEST_TITLE = 100
_SPARE_ITEMS = 64
"""A message may take several items, and a tool's result needs the call before it for its name."""
_REFUSED = (403, 422)
_USERS_FIELDS = ("id", "role", "name", "content")


class Reads(Protocol):
    """One owner's."""

    async def read_session(self, session_id: str, before: int, limit: int) -> StoredSession | None: ...

    async def read_turns(self, session_id: str, until: int, limit: int) -> TurnPage: ...


@dataclass(frozen=True, slots=True)
class Mark:
    """Where a message is: at a position of the transcript, or at an index among those of the turn at a position."""

    source: Literal["items", "turns"]
    position: int
    index: int | None = None
    """With None, the mark is after all of the turn's messages."""


@dataclass(frozen=True, slots=True)
class History:
    session: StoredSession
    messages: list[Message]
    """Oldest first."""
    marks: list[Mark]
    """Those of the messages. The last page may end with some that have none yet."""
    earlier: Mark | None
    """For the page before this one."""
    stream_at: tuple[int, int]
    """The position and event id after which the session's events add to its last page."""


_Marked = list[tuple[Mark, Message]]


async def load(reads: Reads, session_id: str, before: Mark | None, limit: int) -> History | None:
    """The last `limit` messages before a mark. None if nothing is stored for the session.

    The last page of a transcript is followed by the messages of the turns that it does not have yet.
    """
    from_turns = before is not None and before.source == "turns"
    position = before.position if before else LAST_POSITION
    session = await reads.read_session(session_id, position, 0 if from_turns else 2 * limit + _SPARE_ITEMS)
    if session is None:
        return None
    last, earlier = ([], None) if from_turns else _last(*_of_transcript(session), limit)
    if last or (before and not from_turns):
        unrecorded = [] if before else [message for input in session.unrecorded for message in _given_in(input)]
        stream_at = session.stream_at
    else:
        page = await reads.read_turns(session_id, position, limit + 1)
        marked = _of_turns(page.turns[::-1], before)
        if marked or not earlier:  # or else the transcript only ends in many items that are no messages
            last, earlier = _last(marked, None if page.earlier is None else Mark("turns", page.earlier), limit)
        unrecorded, stream_at = [], _end_of(page) or session.stream_at
    messages = [*(message for _, message in last), *unrecorded]
    return History(session, messages, [mark for mark, _ in last], earlier, stream_at)


def _end_of(page: TurnPage) -> tuple[int, int] | None:
    """Where a stream goes on from these turns, which were read later than the rest. None if they do not tell."""
    unfinished = [turn for turn in page.turns if turn.http_status is None]
    if not unfinished:
        return (page.turns[0].position + 1, 0) if page.turns else None
    if (first := unfinished[-1]) is page.turns[-1] and page.earlier:
        return None
    return first.position, first.events[-1].id if first.events else 0


def title_of(opening: str | None) -> str | None:
    """The start of the first user's message in JSON text, which may be cut short: an item, or a turn's input."""
    try:
        value = json.loads(opening or "null")
    except ValueError:
        value = _start_of(opening or "")
    messages = value.get("messages", [value]) if isinstance(value, dict) else value
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    for message in messages if isinstance(messages, list) else ():
        match message:
            case {"role": "user", "content": str() | list()}:
                text = " ".join(text_of(well_encoded([message])[0]["content"]).split())
                return (text if len(text) <= _LONGEST_TITLE else text[: _LONGEST_TITLE - 1].rstrip() + "…") or None
    return None


def _start_of(text: str) -> Any:
    try:
        return from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return None


def _last(marked: _Marked, earlier: Mark | None, limit: int) -> tuple[_Marked, Mark | None]:
    return marked[-limit:], marked[-limit][0] if len(marked) > limit else earlier


def _of_transcript(session: StoredSession) -> tuple[_Marked, Mark | None]:
    stored = session.transcript.items[::-1]
    found = messages_of_items([json.loads(text) for _, text in stored])
    marked = [(Mark("items", stored[index][0]), message) for index, message in found]
    earlier = None
    if session.transcript.has_earlier:
        marked = marked[1:] or marked  # the first may have begun in an item that was not read
        earlier = marked[0][0] if marked else Mark("items", stored[0][0])
    return marked, earlier


def _of_turns(turns: Sequence[StoredTurn], before: Mark | None) -> _Marked:
    """A retry says again what the turn that it retries had said, and has the same input."""
    marked = []
    for turn in turns:
        replies = [] if turn.is_retried_next else _replies_of(turn)
        was_refused = turn.http_status in _REFUSED and not replies
        messages = [*([] if turn.retry_of or was_refused else _given_in(turn.input)), *replies]
        if before and before.position == turn.position:
            messages = messages[: before.index]
        marked += [(Mark("turns", turn.position, index), message) for index, message in enumerate(messages)]
    return marked


def _given_in(input: str) -> list[Message]:
    """Only the user's words at its end. The handler may have refused the rest, or a client may repeat its history."""
    try:
        given = ChatInput.read(json.loads(input)).messages
    except AgentError:
        return []
    own = list(takewhile(lambda message: message["role"] == "user", reversed(given)))
    return [{name: message[name] for name in message if name in _USERS_FIELDS} for message in reversed(own)]


def _replies_of(turn: StoredTurn) -> list[Message]:
    said = json.loads(turn.result)["output"] if turn.result else _emitted(turn)
    return [message for message in said if isinstance(message, dict) and "role" in message]


def _emitted(turn: StoredTurn) -> Iterator[Message]:
    """A message replaces an earlier one of its id. Without an id, it replaces an equal one of an earlier attempt."""
    messages: dict[object, Message] = {}
    copies: dict[tuple[int, str], int] = {}
    for event in turn.events:
        attempt, text = event.attempt, event.data
        match json.loads(text):
            case {"type": "message", "message": {"id": str(id)} as message} if id:
                messages[id] = message
            case {"type": "message", "message": dict(message)}:
                copy = copies[attempt, text] = copies.get((attempt, text), 0) + 1
                messages[text, copy] = message
    return iter(messages.values())

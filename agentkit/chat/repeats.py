"""Many clients send a conversation's whole history with each turn. This finds the part that the session has already."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from agentkit.chat import history
from agentkit.chat.content import part_of
from agentkit.chat.convention import Message, text_of

WHOLE_HISTORIES = "agentkit.whole_histories"
"""In a server's state: whether its main agent reads a client's history in place of the session's."""

_MESSAGES_A_READ = 200
_MOST_READS = 10
_ENOUGH_USERS_MESSAGES = 20


@dataclass
class _Outline:
    """What a history is compared with, newest first. It holds digests, since the messages may be large."""

    asked: list[bytes] = field(default_factory=list)
    unanswered: int = 0
    """How many of those have come since the last answer: their turns failed, were stopped or are still to end."""
    last_answer: bytes | None = None
    call_ids: set[str] = field(default_factory=set)

    def add_earlier(self, message: Message) -> None:
        if message.get("role") == "user":
            self.asked.append(_digest(message))
            self.unanswered += self.last_answer is None
        elif message.get("role") == "tool":
            self.call_ids.add(str(message.get("tool_call_id")))
        elif message.get("role") == "assistant" and not message.get("tool_calls") and self.last_answer is None:
            self.last_answer = _digest(message)

    def asked_since(self, answered: bytes | None) -> list[bytes]:
        """The user's messages after one that the client has an answer to, oldest first."""
        places = [place for place, each in enumerate(self.asked) if each == answered]
        place = next((each for each in places if each >= self.unanswered), places[0] if places else self.unanswered)
        return self.asked[:place][::-1]


async def new_messages(
    reads: history.Reads, session_id: str, given: list[Message], is_from_session: bool
) -> list[Message] | None:
    """What follows the repeated part. None if nothing is repeated, or if the agent keeps no transcript to go by.

    `is_from_session` says that the last assistant's message is known to be one of this session's.
    """
    if len(given) < 2 or (stored := await _read_outline(reads, session_id)) is None:
        return None
    start = _start_of_new(given, stored, is_from_session)
    return given[start:] if 0 < start < len(given) else None


async def _read_outline(reads: history.Reads, session_id: str) -> _Outline | None:
    """One turn that calls many tools, or has large results, can fill several pages."""
    outline, before = None, None
    for _ in range(_MOST_READS):
        loaded = await history.load(reads, session_id, before, _MESSAGES_A_READ)
        if loaded is None or not loaded.session.transcript.items:
            break
        outline = outline or _Outline()
        for message in reversed(loaded.messages):
            outline.add_earlier(message)
        if (before := loaded.earlier) is None or len(outline.asked) >= _ENOUGH_USERS_MESSAGES:
            break
    return outline


def _start_of_new(given: list[Message], stored: _Outline, is_from_session: bool) -> int:
    start = max((index + 1 for index, message in enumerate(given) if message["role"] == "assistant"), default=0)
    answered = next((_digest(each) for each in reversed(given[:start]) if each["role"] == "user"), None)
    if start and not (is_from_session or answered in stored.asked or _is_last_answer(given[start - 1], stored)):
        return 0  # it is no history, only a turn that has an assistant's message
    while start < len(given) and given[start]["role"] == "tool" and given[start]["tool_call_id"] in stored.call_ids:
        start += 1
    # A turn that failed or was stopped has left its message in the transcript, and the client has no answer to it.
    users, since = [at for at in range(start, len(given)) if given[at]["role"] == "user"], stored.asked_since(answered)
    sent = [_digest(given[at]) for at in users[:-1][: len(since)]]
    for count in range(len(sent), 0, -1):
        if since[-count:] == sent[:count]:
            return users[count]
    return start


def _is_last_answer(message: Message, stored: _Outline) -> bool:
    return bool(message["content"]) and _digest(message) == stored.last_answer


def _digest(message: Message) -> bytes:
    """Of its text, images and files, whichever framework has spelled them."""
    content = message.get("content")
    attached = list(filter(None, map(_attachment, content))) if isinstance(content, list) else []
    return hashlib.sha256(json.dumps([str(text_of(content)).strip(), attached]).encode()).digest()


def _attachment(part: Any) -> Any:
    match part_of(part):
        case {"image_url": {"url": data}} | {"file": {"file_data": data}}:
            return data
    return None

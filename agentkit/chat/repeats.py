"""Many clients send a conversation's whole history with each turn. This finds the part that the session has already."""

from agentkit.chat import history
from agentkit.chat.convention import Message, text_of

_RECENT_MESSAGES = 200


async def new_messages(reads: history.Reads, session_id: str, given: list[Message]) -> list[Message] | None:
    """What follows the repeated part. None if nothing is repeated, or if the agent keeps no transcript to go by."""
    if len(given) < 2 or (loaded := await history.load(reads, session_id, None, _RECENT_MESSAGES)) is None:
        return None
    if not loaded.session.transcript.items:
        return None
    start = _start_of_new(given, loaded.messages)
    return given[start:] if 0 < start < len(given) else None


def _start_of_new(given: list[Message], stored: list[Message]) -> int:
    start = max((index + 1 for index, message in enumerate(given) if message["role"] == "assistant"), default=0)
    answered, asked = _users_texts(given[:start])[-1:], _users_texts(stored)
    if start and not (answered and answered[0] in asked):
        return 0  # it is no history, only a turn that has an assistant's message
    results = [message.get("tool_call_id") for message in stored]
    while start < len(given) and given[start]["role"] == "tool" and given[start]["tool_call_id"] in results:
        start += 1
    if not start and stored and stored[-1].get("role") != "user":
        return 0
    # A turn that failed or was stopped has left its message in the transcript, and the client has no answer to it.
    users = [index for index in range(start, len(given)) if given[index]["role"] == "user"]
    for count in range(min(len(users) - 1, len(asked)), 0, -1):
        repeated = answered + _users_texts(given[start : users[count]])
        if asked[-len(repeated) :] == repeated:
            return users[count]
    return start


def _users_texts(messages: list[Message]) -> list[str]:
    return [str(text_of(each.get("content"))).strip() for each in messages if each.get("role") == "user"]

"""What an earlier turn was saying when a newer message cut it short."""

import json
from collections import defaultdict
from collections.abc import Container
from functools import partial

from agentkit.chat.convention import Message
from agentkit.context import InvocationContext
from agentkit.engine.streams.feed import PAGE_BYTES
from agentkit.store.functions import Functions


def invocation_of(context: InvocationContext) -> str:
    """What a turn stores, so that the next can ask about it."""
    return f"{context._attempt.claim.key}:{context.invocation_id}"


async def last_words(context: InvocationContext, invocation: str | None, known: Container[str]) -> list[Message] | None:
    """The text that its client saw and that no message completed, but for those whose ids are `known`.

    None unless it was cancelled with this turn's message already sent, as `on_busy="interrupt"` does it. The text comes
    from its events, because a cancelled attempt can store nothing more.
    """
    if not invocation:
        return None
    attempt, (key, _, id) = context._attempt, invocation.partition(":")
    earlier = await attempt.read(lambda reads: reads.read_invocation(int(key)))
    if not (earlier and earlier.id == id and earlier.status == "cancelled"):
        return None
    if not (earlier.finished_at and attempt.claim.created_at <= earlier.finished_at):
        return None
    drafts = await _drafts_of(context, earlier.key)
    return [{"id": id, "role": "assistant", "content": text} for id, text in drafts.items() if id not in known]


async def _drafts_of(context: InvocationContext, key: int) -> dict[str, str]:
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    read, after = context._attempt.read, 0
    while page := await read(partial(Functions.read_events, key=key, after=after, max_bytes=PAGE_BYTES)):
        for event in page:
            match json.loads(event.data):
                case {"type": "run.started"}:
                    pieces.clear()
                case {"type": "delta", "message_id": str(id), "content": str(text)}:
                    pieces[id].append(text)
                case {"type": "message", "message": {"id": str(id)}} | {"type": "retract", "message_id": str(id)}:
                    pieces.pop(id, None)
        after = page[-1].id
    return {id: text for id, each in pieces.items() if (text := "".join(each)).strip()}

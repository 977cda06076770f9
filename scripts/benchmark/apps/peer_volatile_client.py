"""The limit without a framework: the same answer, with the history in a dictionary."""

from collections.abc import AsyncIterator

from .script import answer
from .volatile import delta, serving

histories: dict[str, list[dict[str, str]]] = {}


async def frames(session: str, text: str) -> AsyncIterator[str]:
    messages = [*histories.get(session, []), {"role": "user", "content": text}]
    tokens = answer(messages)
    for token in tokens:
        yield delta(token)
    histories[session] = [*messages, {"role": "assistant", "content": "".join(tokens)}]


app = serving(frames)

"""The agent that `scripts/demo` serves. It streams a reply word by word, and needs no model and no key."""

import asyncio
import json
import re
from typing import Any

from agentkit import DurableAgentServer, InvocationContext

SECONDS_PER_WORD = 0.05

app = DurableAgentServer()


@app.invoke
async def invoke(input: Any, context: InvocationContext) -> dict[str, Any]:
    return await _say(_reply_to(input), context)


@app.recover
async def recover(input: Any, context: InvocationContext) -> dict[str, Any]:
    # Clients drop an unfinished message's deltas when a new attempt starts, so the reply starts over.
    return await _say(f"I was interrupted, and this is attempt {context.attempt}. {_reply_to(input)}", context)


def _reply_to(input: Any) -> str:
    said = json.dumps(input, ensure_ascii=False)[:200]
    return (
        f"You said {said}. Each word of this reply was committed to Postgres before you saw it. "
        "Kill the server while I am talking and start it again, and I will still finish."
    )


async def _say(text: str, context: InvocationContext) -> dict[str, Any]:
    for word in re.findall(r"\S+\s*", text):
        await context.emit({"type": "delta", "content": word}, wait=False)
        await asyncio.sleep(SECONDS_PER_WORD)
    message = {"role": "assistant", "content": text}
    await context.emit({"type": "message", "message": message})
    return {"output": [message], "status": "completed"}

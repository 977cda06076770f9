"""A page of a chat's messages, each as its stream built it."""

import json
from typing import Any

from agentkit.protocols.ai_sdk.exchanges import answer_of, exchanges
from agentkit.service.invocations import Invocations
from agentkit.store.sessions import PAGE_BYTES


async def load(invocations: Invocations, session_id: str, start: int | None, limit: int) -> str:
    """Returns JSON. An answer that is under way is there too, and the resumed stream replaces it by its id."""
    pages: list[str] = []
    size, next_cursor = 0, None
    async for exchange in exchanges(invocations, session_id, start):
        if len(pages) == limit or size > PAGE_BYTES:
            next_cursor = str(exchange.turns[-1].key)
            break
        answer = await answer_of(invocations, exchange.id, exchange.shown)
        if pages or start is not None:
            for tool in answer.tools():
                if tool.state == "approval-requested":  # a later message has passed it over
                    tool.verdict = {"approved": False}
        messages: list[dict[str, Any]] = [*exchange.asked(), answer.as_message()]
        pages.append(json.dumps(messages)[1:-1])
        size += len(pages[-1])
    return f'{{"messages": [{", ".join(reversed(pages))}], "next_cursor": {json.dumps(next_cursor)}}}'

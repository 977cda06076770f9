"""Lists of items, a page at a time: a response's input, and a conversation."""

from collections import deque
from collections.abc import AsyncIterator, Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from agentkit.chat import history
from agentkit.chat.convention import Message
from agentkit.protocols.fold.content import parts_of
from agentkit.protocols.responses.errors import BadParameter
from agentkit.protocols.responses.items import Item, given_item, item_of

_MESSAGES_A_READ = 200


class PageQuery(BaseModel):
    model_config = ConfigDict(extra="ignore")  # `include` asks for parts that no item here has

    after: str | None = Field(None, description="The id of the last item of the page before.")
    limit: int = Field(20, ge=1, le=100, description="The most items in a page.")
    order: Literal["asc", "desc"] = Field("desc", description="Oldest first, or newest.")


def listed(items: list[Item], has_more: bool = False) -> dict[str, Any]:
    ends = {"first_id": items[0]["id"] if items else "", "last_id": items[-1]["id"] if items else ""}
    return {"object": "list", "data": items, **ends, "has_more": has_more}


async def page_of(newest_first: AsyncIterator[Item], query: PageQuery) -> dict[str, Any]:
    """Holds one page at a time, and reads no further back than it has to."""
    kept: deque[Item] = deque(maxlen=query.limit + 1)
    is_found = query.after is None
    async for item in newest_first:
        if item["id"] == query.after:
            is_found = True
            if query.order == "asc":
                break
        elif query.order == "asc" or is_found:
            kept.append(item)
            if query.order == "desc" and len(kept) > query.limit:
                break
    if not is_found:
        raise BadParameter("after", "it is the id of no item in this list.")
    items = list(reversed(kept) if query.order == "asc" else kept)
    return listed(items[: query.limit], len(items) > query.limit)


async def backwards(items: Iterable[Item]) -> AsyncIterator[Item]:
    for item in reversed(list(items)):
        yield item


async def items_of_session(reads: history.Reads, session_id: str) -> AsyncIterator[Item]:
    """Newest first. Each is named after its message's place in the session."""
    before = None
    while loaded := await history.load(reads, session_id, before, _MESSAGES_A_READ):
        for mark, message in reversed(list(zip(loaded.marks, loaded.messages, strict=False))):
            for item in reversed(named_items(message, f"{mark.source[0]}{mark.position}_{mark.index or 0}")):
                yield item
        if (before := loaded.earlier) is None:
            return


def named_items(message: Message, stem: str) -> list[Item]:
    is_the_agents = message.get("role") in ("assistant", "tool")
    items = [item_of(part) for part in parts_of(message).values()] if is_the_agents else [given_item(message)]
    return [{"id": f"item_{stem}_{index}", **item} for index, item in enumerate(items)]

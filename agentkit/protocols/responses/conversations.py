"""OpenAI's conversations. Each is a session, with its messages and the items that wait for its next turn."""

import json
import re
import time
from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

from litestar.params import FromPath
from litestar.types import ASGIApp
from pydantic import BaseModel, ConfigDict, Field

from agentkit.api import parsing
from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import decoded_id
from agentkit.errors import AgentError
from agentkit.protocols.responses import listing, names, turns
from agentkit.protocols.responses.errors import BadParameter
from agentkit.protocols.responses.items import ORIGIN, Item, given_item
from agentkit.protocols.responses.parameters import read_body, validated
from agentkit.protocols.responses.reading import Reader, reply
from agentkit.protocols.responses.reserving import drop_if_unused, unused_items
from agentkit.protocols.responses.routing import Route
from agentkit.service.conversations import Conversations, no_such_session
from agentkit.service.options import TagName, TagValue
from agentkit.store.sessions import LAST_POSITION

_FIT_FOR_A_PATH = re.compile(r"[\w-]{1,512}")


class Metadata(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    metadata: dict[TagName, TagValue] | None = Field(None, max_length=16)


class Items(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    items: list[Item] | None = Field(None, max_length=1000, description="The next turn gets them before its input.")


class NewConversation(Metadata, Items):
    pass


async def create(request: AnyRequest) -> ASGIApp:
    given, id = validated(NewConversation, await read_body(request)), names.conversation_id(uuid4())
    cover = {"created_at": int(time.time()), "metadata": given.metadata or {}}
    await _add(request, id, given.items or [], cover)
    return _describe(id, cover)


async def retrieve(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    id = decoded_id(id)
    return _describe(id, await _cover(conversations_of(request), id))


async def update(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    given, id = validated(Metadata, await read_body(request)), decoded_id(id)
    cover = {**await _cover(conversations_of(request), id), "metadata": given.metadata or {}}
    await _add(request, id, [], cover)
    return _describe(id, cover)


async def delete(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    await conversations_of(request).delete_session(decoded_id(id))
    return reply({"id": decoded_id(id), "object": "conversation.deleted", "deleted": True})


async def add_items(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    given, id = validated(Items, await read_body(request)), decoded_id(id)
    await _cover(conversations_of(request), id)
    return reply(listing.listed(await _add(request, id, given.items or [])))


async def list_items(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    query = parsing.read_query(request, listing.PageQuery)
    return reply(await listing.page_of(_items(request, decoded_id(id)), query))


async def retrieve_item(request: AnyRequest, id: FromPath[str], item_id: FromPath[str]) -> ASGIApp:
    return reply(await _find_item(request, decoded_id(id), item_id))


async def delete_item(request: AnyRequest, id: FromPath[str], item_id: FromPath[str]) -> ASGIApp:
    conversations, id = conversations_of(request), decoded_id(id)
    await _find_item(request, id, item_id)
    if not await drop_if_unused(invocations_of(request), conversations, id, item_id):
        raise BadParameter("item_id", "a turn has used this item, so it can go only with the whole conversation.")
    return _describe(id, await _cover(conversations, id))


def _describe(id: str, cover: dict[str, Any]) -> ASGIApp:
    return reply({"id": id, "object": "conversation", **cover})


async def _cover(conversations: Conversations, id: str) -> dict[str, Any]:
    """A session that a turn has started has none stored."""
    if stored := (await conversations.read_additions(id)).cover:
        return dict(json.loads(stored))
    if (session := await conversations.read_session(id, LAST_POSITION, 0)) is None:
        raise no_such_session()
    return {"created_at": int(session.summary.created_at.timestamp()), "metadata": {}}


async def _add(request: AnyRequest, id: str, given: list[Item], cover: dict[str, Any] | None = None) -> list[Item]:
    given = await Reader(request).resolve(given, "items")
    turns.messages_of(given, "items")  # what the next turn could not read is refused now
    waiting = (await conversations_of(request).read_additions(id)).items
    items = _told_apart([_as_listed(item) for item in given], {name: json.loads(item) for name, item, _ in waiting})
    texts = [(item["id"], parsing.encode_input(item, "An item")) for item in items]
    await conversations_of(request).add_to_session(id, json.dumps(cover) if cover else None, texts)
    return items


def _told_apart(items: list[Item], taken: dict[str, Item]) -> list[Item]:
    """An item that is sent again is stored once. But the OpenAI Agents SDK may give one id to different items."""
    return [item if taken.setdefault(item["id"], item) == item else {**item, "id": _new_id()} for item in items]


def _new_id() -> str:
    return f"item_{uuid4().hex}"


def _as_listed(item: Item) -> Item:
    """A listed item has an id and a status, and a message's content is a list of parts."""
    id = item.get("id")
    if not (isinstance(id, str) and _FIT_FOR_A_PATH.fullmatch(id)):
        id = _new_id()
    if item.get("type", "message") != "message":
        return {**({"status": "completed"} if "call_id" in item else {}), **item, "id": id}
    origin = {ORIGIN: item[ORIGIN]} if ORIGIN in item else {}
    return {"id": id, **given_item(turns.messages_of([item])[0]), **origin}


async def _items(request: AnyRequest, id: str) -> AsyncIterator[Item]:
    conversations = conversations_of(request)
    await _cover(conversations, id)
    for item in reversed((await unused_items(invocations_of(request), conversations, id)).values()):
        yield item
    async for stored in listing.items_of_session(conversations, id):
        yield stored


async def _find_item(request: AnyRequest, id: str, item_id: str) -> Item:
    async for item in _items(request, id):
        if item["id"] == item_id:
            return item
    raise AgentError("NOT_FOUND", "The conversation has no item with that id.", 404)


_ONE = "/conversations/{id:str}"
_ITEM = _ONE + "/items/{item_id:str}"

ROUTES = [
    Route("POST", "/conversations", create, "createConversation", "Create a conversation", NewConversation),
    Route("GET", _ONE, retrieve, "getConversation", "Get a conversation"),
    Route("POST", _ONE, update, "updateConversation", "Replace its metadata", Metadata),
    Route("DELETE", _ONE, delete, "deleteConversation", "Delete it, with its responses"),
    Route("POST", _ONE + "/items", add_items, "addConversationItems", "Add items for its next turn", Items),
    Route("GET", _ONE + "/items", list_items, "listConversationItems", "List its items", query=listing.PageQuery),
    Route("GET", _ITEM, retrieve_item, "getConversationItem", "Get an item"),
    Route("DELETE", _ITEM, delete_item, "deleteConversationItem", "Delete an item that no turn has used"),
]

"""Lists an agent's tasks. No index has a task's state or its time, so they are worked out for the latest ones."""

from collections.abc import AsyncIterator
from typing import Any

from a2a.types import ListTasksRequest, ListTasksResponse
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor, validate_page_size
from google.protobuf.json_format import MessageToDict

from agentkit.api import parsing
from agentkit.protocols.a2a.progress import TASK_TAG
from agentkit.protocols.a2a.reading import Reader
from agentkit.protocols.a2a.showing import task_of
from agentkit.service.options import Options
from agentkit.store.records import Invocation, Selection
from agentkit.store.sessions import PAGE_BYTES

_MOST_TURNS = 1000


async def list_tasks(reader: Reader, request: ListTasksRequest) -> dict[str, Any]:
    size = request.page_size if request.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    after = decode_list_tasks_cursor(request.page_token) if request.page_token else None
    if request.page_token and not after:
        raise errors.InvalidParamsError("pageToken is none that this server has given.")
    places = await _matching(reader, request)
    rest = [place for place in places if not after or place.sort_key() < after.sort_key()]
    page, page_bytes = ListTasksResponse(), 0
    for place in rest[:size]:
        progress = await reader.find(place.task_id)
        page.tasks.append(task_of(progress, request.history_length, with_artifacts=request.include_artifacts))
        if (page_bytes := page_bytes + page.tasks[-1].ByteSize()) > PAGE_BYTES:
            break
    token = encode_list_tasks_cursor(rest[len(page.tasks) - 1]) if len(rest) > len(page.tasks) else ""
    # Protobuf leaves out what is empty, but the specification requires all four.
    return {"tasks": [], **MessageToDict(page), "nextPageToken": token, "pageSize": size, "totalSize": len(places)}


async def _matching(reader: Reader, request: ListTasksRequest) -> list[ListTasksCursor]:
    """The most recently updated first."""
    places, since = [], request.status_timestamp_after.ToNanoseconds()
    async for first in _first_turns(reader, request.context_id):
        progress = await reader.trace(first, with_text=False)
        time = round(progress.updated_at.timestamp() * 1e6) * 1000
        if time >= since and request.status in (0, progress.state):
            places.append(ListTasksCursor(time, progress.id))
    return sorted(places, key=ListTasksCursor.sort_key, reverse=True)


async def _first_turns(reader: Reader, context_id: str) -> AsyncIterator[Invocation]:
    session_id = parsing.validate(Options, {"session_id": context_id or None}).session_id
    selection, from_key, left = Selection(session_id, agent=reader.agent or ""), None, _MOST_TURNS
    while left:
        page = await reader.invocations.list(selection, ["output"], from_key, left)
        for invocation in page.invocations:
            if TASK_TAG not in invocation.metadata:
                yield invocation
        from_key, left = page.next_key, 0 if page.next_key is None else left - len(page.invocations)

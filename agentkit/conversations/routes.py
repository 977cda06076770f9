"""The routes for questions, memories and deleting an invocation, and adding all of them to a server."""

from uuid import UUID

from litestar import Litestar, delete, get
from litestar.params import FromPath
from litestar.types import ASGIApp

from agentkit.api import parsing
from agentkit.api.access import listed_owner
from agentkit.api.binding import conversations_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import keep_ids_encoded
from agentkit.api.replies import JsonReply
from agentkit.api.yielding import register_if_free, register_where_free
from agentkit.conversations import schemas, sessions
from agentkit.conversations.sessions import BAD_QUERY, TAGS, describe_interrupt
from agentkit.service.conversations import no_such_memory


@get(
    "/api/interrupts",
    operation_class=operation(
        {200: Documented("One page of the questions that wait for an answer.", schemas.InterruptPage), **BAD_QUERY},
        query=schemas.InterruptsQuery,
    ),
    operation_id="listInterrupts",
    summary="List open questions",
    tags=TAGS,
)
async def list_interrupts(request: AnyRequest) -> ASGIApp:
    query = parsing.read_query(request, schemas.InterruptsQuery)
    owner, start = listed_owner(request.scope, query.all_owners), schemas.InterruptsStart.read(query.cursor)
    if owner is None and query.session_id:
        raise parsing.invalid("session_id names a session of one owner, so it cannot go with all_owners.")
    page = await conversations_of(request).list_interrupts(owner, query.session_id, start, query.limit)
    interrupts = [
        describe_interrupt(each) | ({"owner": each.owner} if owner is None else {}) for each in page.interrupts
    ]
    return JsonReply({"interrupts": interrupts, "next_cursor": schemas.InterruptsStart.write(page.next)})


@get(
    "/api/memories",
    operation_class=operation(
        {200: Documented("One page of an actor's memories.", schemas.MemoryPage), **BAD_QUERY},
        query=schemas.MemoriesQuery,
    ),
    operation_id="listMemories",
    summary="List memories",
    tags=TAGS,
)
async def list_memories(request: AnyRequest) -> ASGIApp:
    query = parsing.read_query(request, schemas.MemoriesQuery)
    start = schemas.MemoriesStart.read(query.cursor)
    page = await conversations_of(request).list_memories(query.actor, start, query.limit)
    return JsonReply({"memories": page.memories, "next_cursor": schemas.MemoriesStart.write(page.next)})


@delete(
    "/api/memories/{id:str}",
    operation_class=operation(
        {204: Documented("It is gone."), 404: refusal("The actor has no memory with this id."), **BAD_QUERY},
        query=schemas.ActorQuery,
    ),
    operation_id="deleteMemory",
    summary="Delete a memory",
    tags=TAGS,
)
async def delete_memory(request: AnyRequest, id: FromPath[str]) -> None:
    query = parsing.read_query(request, schemas.ActorQuery)
    try:
        memory_id = UUID(id)
    except ValueError:
        raise no_such_memory() from None
    await conversations_of(request).delete_memory(query.actor, memory_id)


@delete(
    "/api/invocations/{id:str}",
    operation_class=operation(
        {
            204: Documented("It is gone, with all that was stored for it."),
            404: refusal("The caller has no invocation with this id."),
            409: refusal("NOT_FINISHED: it, or its on_finish, has yet to end."),
        }
    ),
    operation_id="deleteInvocation",
    summary="Delete a finished invocation",
    tags=["Invocations"],
)
async def delete_invocation(request: AnyRequest, id: FromPath[str]) -> None:
    await conversations_of(request).delete_invocation(parsing.read_id(id))


def register(app: Litestar) -> None:
    """Each gives way to a route of the program's own."""
    register_where_free(app, [sessions.list_sessions, list_interrupts, list_memories, delete_memory, delete_invocation])
    with_ids = {
        ("GET", ""): sessions.get_session,
        ("GET", "/events"): sessions.stream_session,
        ("DELETE", ""): sessions.delete_session,
    }
    ours = {route for route, handler in with_ids.items() if register_if_free(app, handler)}
    keep_ids_encoded(app, sessions.SESSIONS, lambda method, end: (method, end) in ours)

"""The routes under /api/sessions."""

import json
import re
from typing import Any

import msgspec
from litestar import delete, get
from litestar.params import FromPath
from litestar.types import ASGIApp

from agentkit.api import parsing
from agentkit.api.access import listed_owner
from agentkit.api.binding import conversations_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import decoded_id
from agentkit.api.replies import JsonReply
from agentkit.api.sse import SessionStream
from agentkit.chat import history
from agentkit.conversations import schemas
from agentkit.service.conversations import Cursor, no_such_session
from agentkit.store.sessions import OpenInterrupt, SessionSummary

SESSIONS = "/api/sessions"
TAGS = ["Conversations"]
BAD_QUERY = {422: refusal("A parameter is unknown or invalid.")}
_ONE = SESSIONS + "/{id:str}"
_NOT_FOUND = {404: refusal("The caller has no session with this id.")}
_EVENT_CURSOR = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")


@get(
    SESSIONS,
    operation_class=operation(
        {200: Documented("One page of the caller's sessions.", schemas.SessionPage), **BAD_QUERY},
        query=schemas.SessionsQuery,
    ),
    operation_id="listSessions",
    summary="List sessions",
    tags=TAGS,
)
async def list_sessions(request: AnyRequest) -> ASGIApp:
    query = parsing.read_query(request, schemas.SessionsQuery)
    owner, start = listed_owner(request.scope, query.all_owners), schemas.SessionsStart.read(query.cursor)
    page = await conversations_of(request).list_sessions(owner, start, query.limit)
    sessions = [_describe(session) | ({"owner": session.owner} if owner is None else {}) for session in page.sessions]
    return JsonReply({"sessions": sessions, "next_cursor": schemas.SessionsStart.write(page.next)})


@get(
    _ONE,
    operation_class=operation(
        {200: Documented("The session, with a page of its messages.", schemas.Session), **_NOT_FOUND, **BAD_QUERY},
        query=schemas.PageQuery,
    ),
    operation_id="getSession",
    summary="Load a session",
    tags=TAGS,
)
async def get_session(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    query = parsing.read_query(request, schemas.PageQuery)
    before = schemas.MessagesStart.read_mark(query.cursor)
    loaded = await history.load(conversations_of(request), decoded_id(id), before, query.limit)
    if loaded is None:
        raise no_such_session()
    return JsonReply(
        {
            **_describe(loaded.session.summary),
            "interrupts": [describe_interrupt(each) for each in loaded.session.interrupts],
            "messages": msgspec.Raw(json.dumps(loaded.messages)),  # msgspec refuses a lone surrogate
            "next_cursor": schemas.MessagesStart.write(loaded.earlier),
            "event_cursor": str(Cursor(*loaded.stream_at)),
        }
    )


@get(
    _ONE + "/events",
    operation_class=operation(
        {
            200: Documented("The events of each turn, past and to come. It has no end.", streams=True),
            404: refusal("No session can have this id."),
            **BAD_QUERY,
        },
        query={"after": "The id of the last event seen. The header Last-Event-ID counts too; the later wins."},
    ),
    operation_id="streamSession",
    summary="Follow a session's events",
    tags=TAGS,
)
async def stream_session(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    after = max(
        _read_event_cursor(request.query_params.get("after"), "after"),
        _read_event_cursor(request.headers.get("last-event-id"), "Last-Event-ID"),
    )
    conversations = conversations_of(request)
    return SessionStream(conversations, conversations.follow(decoded_id(id), after))


@delete(
    _ONE,
    operation_class=operation(
        {
            204: Documented("Its work is cancelled, and it is gone."),
            409: refusal("NOT_FINISHED: on_finish has yet to deal with one of its invocations."),
            **_NOT_FOUND,
        }
    ),
    operation_id="deleteSession",
    summary="Delete a session",
    tags=TAGS,
)
async def delete_session(request: AnyRequest, id: FromPath[str]) -> None:
    await conversations_of(request).delete_session(decoded_id(id))


def describe_interrupt(interrupt: OpenInterrupt) -> dict[str, Any]:
    return {
        "id": interrupt.id,
        "value": msgspec.Raw(interrupt.value),
        "session_id": interrupt.session_id,
        "invocation_id": interrupt.invocation_id,
        "agent": interrupt.agent,
        "approver": interrupt.approver,
        "created_at": interrupt.created_at,
    }


def _describe(session: SessionSummary) -> dict[str, Any]:
    return {
        "session_id": session.session_id,
        "title": history.title_of(session.opening),
        "created_at": session.created_at,
        "updated_at": session.updated_at,
        "active_invocation_id": session.active_invocation_id,
        "interrupts": session.interrupts,
    }


def _read_event_cursor(text: str | None, name: str) -> Cursor:
    if (text := (text or "").strip()) in ("", "0"):
        return Cursor()
    if found := _EVENT_CURSOR.fullmatch(text):
        return Cursor(int(found[1]), int(found[2]))
    raise parsing.invalid(f"{name} must be the id of one of the session's events, such as 12:3.")

"""The routes under /api/invocations."""

from uuid import UUID, uuid4

from litestar import Router, get, post
from litestar.params import FromPath
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Scope

from agentkit.api import parsing, schemas
from agentkit.api.access import listed_owner
from agentkit.api.binding import invocations_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import root_of
from agentkit.api.replies import JsonReply, describe, final_reply
from agentkit.api.sse import EventStream
from agentkit.api.watch import DisconnectWatch
from agentkit.service.invocations import Invocations
from agentkit.store.functions import Part
from agentkit.store.records import Request, Selection

PATH = "/api/invocations"

_PARTS: tuple[Part, ...] = ("input", "output", "attempts")
_LISTED_PARTS: tuple[Part, ...] = ("input", "output")
_TAGS = ["Invocations"]
_NOT_FOUND = {404: refusal("The caller has no invocation with this id.")}


def _failure(description: str) -> Documented:
    return Documented(description, schemas.Failure)


@post(
    operation_class=operation(
        {
            200: Documented("The completed invocation or, with stream, its events.", schemas.Invocation, streams=True),
            202: Documented("Accepted to run in the background.", schemas.BackgroundReply),
            400: _failure("The body is not JSON, or the handler raised an AgentError."),
            404: _failure("The caller has no invocation with the id in retry_of."),
            409: _failure("ID_CONFLICT, SESSION_BUSY, NOT_RETRYABLE or CANCELLED."),
            422: _failure("A field is invalid, the agent is unknown, or the webhook is not allowed."),
            429: _failure("More invocations are waiting than max_queued or max_queued_per_owner allows."),
            500: _failure("The invocation failed, or the server did."),
            504: _failure("The invocation ran past its timeout."),
        },
        body=schemas.InvocationRequest,
    ),
    operation_id="invoke",
    summary="Run the agent",
)
async def invoke(request: AnyRequest) -> ASGIApp:
    invocations = invocations_of(request)
    settings = invocations.settings
    body = parsing.validate(
        schemas.InvocationRequest, await parsing.read_json(request, settings.max_payload_bytes, invocations.body_hold)
    )
    if body.retry_of:
        asked = await _retrying(invocations, body, body.retry_of)
    else:
        asked = body.request(body.id, invocations.owner, parsing.encode_input(body.input), settings)
    background, stream = body.background, body.stream
    del body  # with its parsed input
    if background:
        return await _run_in_background(invocations, request.scope, asked)
    subscription = invocations.subscribe(after=0 if stream else None)
    await invocations.accept(asked, subscription)
    if stream:
        return EventStream(invocations, subscription)
    with DisconnectWatch(request.receive, subscription):
        return final_reply(await invocations.wait_for_end(subscription))


async def _retrying(invocations: Invocations, body: schemas.InvocationRequest, old: UUID) -> Request:
    if body.session_id or body.metadata or body.agent or (body.input is not None and "input" in body.model_fields_set):
        raise parsing.invalid("retry_of brings its own input, session_id, agent and metadata. Leave those out.")
    return await invocations.retry_request(body.id, old, body)


async def _run_in_background(invocations: Invocations, scope: Scope, asked: Request) -> JsonReply:
    accepted = await invocations.accept(asked)
    status = "active" if accepted.started else "queued"
    if accepted.verdict == "existing":
        status = (await invocations.read(accepted.key)).status
    url = f"{root_of(scope)}{scope['path_template']}/{asked.id}"
    document = {"id": asked.id, "status": status, "status_url": url, "events_url": f"{url}/events"}
    return JsonReply(document, 202, {"Location": url})


@get(
    operation_class=operation(
        {
            200: Documented("One page of the caller's invocations, or of everybody's.", schemas.InvocationPage),
            422: refusal("A parameter is unknown or invalid."),
        },
        query=schemas.ListQuery,
    ),
    operation_id="listInvocations",
    summary="List invocations",
)
async def list_invocations(request: AnyRequest) -> ASGIApp:
    query = parsing.read_query(request, schemas.ListQuery)
    include = parsing.read_choices(request, "include", _LISTED_PARTS)
    selection = Selection(query.session_id, query.status, query.metadata, query.parent_id, query.waiting, query.agent)
    all_owners = listed_owner(request.scope, query.all_owners) is None
    page = await invocations_of(request).list(selection, include, query.from_key, query.limit, all_owners)
    invocations = [describe(each) | ({"owner": each.owner} if all_owners else {}) for each in page.invocations]
    return JsonReply({"invocations": invocations, "next_cursor": schemas.cursor_at(page.next_key)})


@get(
    "/{id:str}",
    operation_class=operation(
        {200: Documented("The invocation, failed or not.", schemas.Invocation), **_NOT_FOUND},
        query={"include": "input, attempts or both, separated by a comma."},
    ),
    operation_id="getInvocation",
    summary="Get an invocation",
)
async def get_invocation(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    include = parsing.read_choices(request, "include", _PARTS)
    return JsonReply(describe(await invocations_of(request).find(parsing.read_id(id), [*include, "output"])))


@get(
    "/{id:str}/events",
    operation_class=operation(
        {
            200: Documented("Stored events, then live ones, until the final one.", streams=True),
            204: Documented("Last-Event-ID is at or past the final event."),
            **_NOT_FOUND,
        },
        query={"after": "The id of the last event seen. The header Last-Event-ID counts too; the larger wins."},
    ),
    operation_id="streamEvents",
    summary="Follow an invocation's events",
)
async def stream_events(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    reconnected_at = parsing.read_cursor(request.headers.get("last-event-id"), "Last-Event-ID")
    after = max(parsing.read_cursor(request.query_params.get("after"), "after"), reconnected_at)
    invocations = invocations_of(request)
    invocation = await invocations.find(parsing.read_id(id))
    if invocation.finished_at and reconnected_at >= invocation.last_event_id:
        return ASGIResponse(status_code=204)  # or a browser's EventSource would reconnect for ever
    return EventStream(invocations, invocations.follow(invocation, after))


@post(
    "/{id:str}/cancel",
    operation_class=operation({200: Documented("The invocation, now finished.", schemas.Invocation), **_NOT_FOUND}),
    operation_id="cancelInvocation",
    summary="Cancel an invocation",
)
async def cancel(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    invocations = invocations_of(request)
    invocation = await invocations.find(parsing.read_id(id))
    return JsonReply(describe(await invocations.cancel(invocation, ["output"])))


@post(
    f"{PATH}/{{id:str}}/signals",
    operation_class=operation(
        {
            202: Documented("The signal is stored.", schemas.SignalReply),
            403: refusal("The caller is not allowed, or the invocation waits for this signal from an operator."),
            409: refusal("ALREADY_FINISHED, ID_CONFLICT or TOO_MANY_SIGNALS."),
            422: refusal("A field is invalid."),
            **_NOT_FOUND,
        },
        body=schemas.SignalRequest,
    ),
    operation_id="signalInvocation",
    summary="Send an invocation a signal",
    tags=_TAGS,
)
async def signal(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    invocations, target = invocations_of(request), parsing.read_id(id)
    body = parsing.validate(
        schemas.SignalRequest,
        await parsing.read_json(request, invocations.settings.max_payload_bytes, invocations.body_hold),
    )
    signal_id, value, body.value = body.id or uuid4(), parsing.encode_input(body.value, "value"), None
    await invocations.signal(target, signal_id, body.name, value)
    return JsonReply({"id": signal_id}, 202)


router = Router(PATH, route_handlers=[invoke, list_invocations, get_invocation, stream_events, cancel], tags=_TAGS)

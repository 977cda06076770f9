"""The routes under /responses, /v1/responses and /api/responses."""

import json
from uuid import UUID

import msgspec
from litestar import Router, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp

from agentkit.api import parsing
from agentkit.api.binding import invocations_of
from agentkit.api.openapi import Documented, operation
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply, as_agent_error
from agentkit.api.sse import EventStream
from agentkit.api.watch import DisconnectWatch
from agentkit.errors import AgentError
from agentkit.protocols.responses import names
from agentkit.protocols.responses.errors import BadParameter, FinalError, handle_error
from agentkit.protocols.responses.parameters import Parameters, read_parameters
from agentkit.protocols.responses.translation import BACKGROUND_TAG, PREVIOUS_TAG, Translation
from agentkit.protocols.responses.turns import Turn, input_with_reason, read_turn
from agentkit.service.invocations import Invocations, not_found
from agentkit.store.errors import StoreError, Unavailable
from agentkit.store.records import Invocation, Request

_RESPONSE = {200: Documented("The response or, with stream, its events, in OpenAI's shapes.", streams=True)}
_QUERY = {"stream": "true for the events.", "starting_after": "The sequence number of the last event seen."}


@post(operation_class=operation(_RESPONSE, body=Parameters), operation_id="createResponse", summary="Run the agent")
async def create(request: AnyRequest) -> ASGIApp:
    invocations = invocations_of(request)
    parameters = read_parameters(
        await parsing.read_json(request, invocations.settings.max_payload_bytes, invocations.body_hold)
    )
    key = request.headers.get("idempotency-key")
    asked = await _invocation_for(invocations, parameters, names.new_invocation_id(key))
    parameters.input = parameters.custom_inputs = None  # parsed, they may be large
    try:
        accepted = await invocations.accept(asked)
    except AgentError as error:
        if error.code == "ID_CONFLICT":
            raise FinalError(error.code, "That Idempotency-Key was already used for another request.", 409) from None
        raise
    except Unavailable:
        if key:
            raise
        message = f"The database is unavailable, and {names.response_id(asked.id)} may or may not have been stored."
        raise FinalError("UNAVAILABLE", f"{message} Retrieve it by that id to find out.", 503) from None
    try:
        invocation = await invocations.read(accepted.key, ["input"])
        if parameters.stream:
            return _stream(invocations, invocation)
        if parameters.background:
            return await _as_it_stands(request, invocation)
        return await _when_finished(request, invocation)
    except (AgentError, StoreError) as cause:
        if key or isinstance(cause, FinalError):
            raise
        message = f"This server cannot wait for {names.response_id(asked.id)}, which goes on. Retrieve it by that id."
        raise FinalError(as_agent_error(cause).code, message, 503) from None


@get(
    "/{id:str}",
    operation_class=operation(_RESPONSE, query=_QUERY),
    operation_id="getResponse",
    summary="Get a response",
)
async def retrieve(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    streams = request.query_params.get("stream", "").lower()
    if streams not in ("", "true", "false"):
        raise BadParameter("stream", "must be true or false.")
    invocation = await _find(request, id)
    if streams != "true":
        return await _as_it_stands(request, invocation)
    after = request.query_params.get("starting_after", "").strip()
    starting_after = -1 if after in ("", "-1") else parsing.read_cursor(after, "starting_after")
    return _stream(invocations_of(request), invocation, starting_after)


@post(
    "/{id:str}/cancel",
    operation_class=operation({200: Documented("The response, now finished.")}),
    operation_id="cancelResponse",
    summary="Cancel a response",
)
async def cancel(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    cancelled = await invocations_of(request).cancel(await _find(request, id), ["input"])
    return await _as_it_stands(request, cancelled)


def routers() -> list[Router]:
    """OpenAI's clients add /responses to their base URL, and on Databricks Apps a token reaches only /api."""
    return [
        Router(
            f"{prefix}/responses",
            route_handlers=[create, retrieve, cancel],
            exception_handlers={Exception: handle_error},
            include_in_schema=prefix == "/v1",
            tags=["Responses"],
        )
        for prefix in ("", "/v1", "/api")
    ]


async def _invocation_for(invocations: Invocations, parameters: Parameters, id: UUID) -> Request:
    turn, tags = read_turn(parameters), dict(parameters.metadata)
    session_id = parameters.conversation or parameters.context.conversation_id
    if parameters.previous_response_id is not None:
        if session_id:
            raise BadParameter("previous_response_id", "cannot be given together with a conversation.")
        previous = names.invocation_id_in(parameters.previous_response_id)
        session_id = await _session_of(invocations, previous, "previous_response_id")
        tags[PREVIOUS_TAG] = names.response_id(previous) if previous else ""
    elif turn.asked_by and not session_id:
        session_id = await _session_of(invocations, turn.asked_by, "input")
    if parameters.background:
        tags[BACKGROUND_TAG] = "true"
    return Request(
        id=id,
        owner=invocations.owner,
        # Every stored response gets a session, since a later request may continue from it.
        session_id=session_id or (f"conv_{id.hex}" if parameters.store else None),
        input=parsing.encode_input(await _input_of(invocations, turn)),
        metadata=tags,
        priority=0,
        timeout=invocations.settings.timeout,
        on_busy="enqueue",
        agent=parameters.model if parameters.model and invocations.may_name(parameters.model) else msgspec.UNSET,
    )


async def _input_of(invocations: Invocations, turn: Turn) -> object:
    if not (turn.reason and turn.asked_by):
        return turn.input
    asking = await invocations.look_up(turn.asked_by, ["output"])
    return input_with_reason(turn, asking.result if asking else None)


async def _session_of(invocations: Invocations, id: UUID | None, parameter: str) -> str:
    earlier = id and await invocations.look_up(id)
    if not (earlier and earlier.session_id):
        problem = "it names no earlier response that can be continued."
        raise BadParameter(parameter, problem, "PREVIOUS_RESPONSE_NOT_FOUND")
    return earlier.session_id


async def _find(request: AnyRequest, response_id: str) -> Invocation:
    if (id := names.invocation_id_in(response_id)) is None:
        raise not_found()
    return await invocations_of(request).find(id, ["input"])


def _stream(invocations: Invocations, invocation: Invocation, starting_after: int = -1) -> EventStream:
    translation = Translation(invocation, starting_after)
    subscription = invocations.follow(invocation, after=0)
    return EventStream(invocations, subscription, translation.frames, opening=translation.frames([]))


async def _as_it_stands(request: AnyRequest, invocation: Invocation) -> JsonReply:
    if invocation.finished_at:
        return _reply((await _translate(request, invocation)).response)
    return _reply(Translation(invocation).snapshot("in_progress" if invocation.attempt else "queued"))


async def _when_finished(request: AnyRequest, invocation: Invocation) -> JsonReply:
    response = (await _translate(request, invocation)).response
    if error := response["error"]:
        failed = await invocations_of(request).read(invocation.key)
        raise FinalError(error["type"], error["message"], failed.http_status or 500)
    return _reply(response)


async def _translate(request: AnyRequest, invocation: Invocation) -> Translation:
    """Follows the events to their end."""
    invocations, translation = invocations_of(request), Translation(invocation)
    subscription = invocations.follow(invocation, after=0)
    try:
        with DisconnectWatch(request.receive, subscription):
            while events := await subscription.read():
                translation.hear(events)
                if events[-1].is_final:
                    return translation
    finally:
        invocations.unsubscribe(subscription)
    raise invocations.why_cut_short()


def _reply(response: object) -> JsonReply:
    return JsonReply(msgspec.Raw(json.dumps(response)))  # msgspec itself refuses lone surrogates

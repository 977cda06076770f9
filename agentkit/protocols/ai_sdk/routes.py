"""The routes under /api/ai-sdk."""

import msgspec
from litestar import Litestar, MediaType, Response, get, post
from litestar.params import FromPath
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp

from agentkit.api import parsing
from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import decoded_id, keep_ids_encoded
from agentkit.api.replies import JsonReply, as_agent_error, headers_for
from agentkit.api.yielding import register_if_free
from agentkit.protocols.ai_sdk import history
from agentkit.protocols.ai_sdk.chat import Chat
from agentkit.protocols.ai_sdk.schemas import ChatQuery, ChatRequest, History, HistoryQuery
from agentkit.settings import Settings

_PATH = "/api/ai-sdk"
_ONE = _PATH + "/{id:str}"
_TAGS = ["AI SDK"]
_STREAM = Documented("The AI SDK's UI message stream. A turn that fails says so in an error chunk.", streams=True)
_NO_SUCH_ID = "No chat can have this id."
_REFUSALS = {
    400: "The request is malformed.",
    401: "The caller is not authenticated.",
    403: "The caller is not allowed.",
    422: "A parameter or a field is invalid.",
    500: "The server failed.",
    503: "The database is unreachable, or the server is shutting down. Send the request again.",
}
_REFUSALS_OF_A_TURN = {
    408: "The body stopped arriving.",
    409: "The history differs from the session's, or the question is no longer open.",
    413: "The body is larger than max_payload_bytes.",
    415: "The body is not application/json.",
    429: "Too much is waiting.",
}


def _as_text(refusals: dict[int, str]) -> dict[int, Documented]:
    return {status: Documented(text, is_text=True) for status, text in (_REFUSALS | refusals).items()}


def _refuse(_: AnyRequest, cause: Exception) -> Response[bytes]:
    """`useChat` shows a refusal's whole body as the error's message."""
    error = as_agent_error(cause)
    text, headers = f"{error.message} ({error.code})", headers_for(error.code, error.status)
    return Response(text.encode(errors="replace"), status_code=error.status, media_type=MediaType.TEXT, headers=headers)


@post(
    _PATH,
    status_code=200,
    exception_handlers={Exception: _refuse},
    operation_class=operation({200: _STREAM, **_as_text(_REFUSALS_OF_A_TURN)}, ChatRequest, ChatQuery),
    operation_id="sendAiSdkMessage",
    summary="Run a turn for useChat",
    tags=_TAGS,
)
async def send(request: AnyRequest) -> ASGIApp:
    invocations, query = invocations_of(request), parsing.read_query(request, ChatQuery)
    limit = invocations.settings.max_payload_bytes
    body = parsing.validate(ChatRequest, await parsing.read_json(request, limit, invocations.body_hold))
    return await Chat(request, body.id, query).send(body)


@get(
    _ONE + "/stream",
    exception_handlers={Exception: _refuse},
    operation_class=operation(
        {200: _STREAM, 204: Documented("The chat has no turn."), **_as_text({404: _NO_SUCH_ID})}, query=ChatQuery
    ),
    operation_id="resumeAiSdkStream",
    summary="Stream a chat's last answer from its start",
    tags=_TAGS,
)
async def resume(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    return await _chat(request, id).resume() or ASGIResponse(status_code=204)


@post(
    _ONE + "/stop",
    status_code=204,
    operation_class=operation(
        {204: Documented("The chat's unfinished turns are cancelled."), 404: refusal(_NO_SUCH_ID)}, query=ChatQuery
    ),
    operation_id="stopAiSdkChat",
    summary="Stop a chat's answer",
    tags=_TAGS,
)
async def stop(request: AnyRequest, id: FromPath[str]) -> None:
    await _chat(request, id).stop()


@get(
    _ONE + "/messages",
    operation_class=operation(
        {200: Documented("A page of them, which is empty for a new chat.", History), 404: refusal(_NO_SUCH_ID)},
        query=HistoryQuery,
    ),
    operation_id="listAiSdkMessages",
    summary="Load a chat's UI messages",
    tags=_TAGS,
)
async def list_messages(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    query = parsing.read_query(request, HistoryQuery)
    page = history.Page(invocations_of(request), conversations_of(request), decoded_id(id), query.limit)
    return JsonReply(msgspec.Raw(await page.load(query.cursor)))


def _chat(request: AnyRequest, id: str) -> Chat:
    return Chat(request, decoded_id(id), parsing.read_query(request, ChatQuery))


def register(app: Litestar, settings: Settings) -> None:
    register_if_free(app, send)
    with_ids = {("GET", "/stream"): resume, ("POST", "/stop"): stop}
    if settings.has_conversation_routes:
        with_ids["GET", "/messages"] = list_messages
    ours = {route for route, handler in with_ids.items() if register_if_free(app, handler)}
    keep_ids_encoded(app, _PATH, lambda method, end: (method, end) in ours)

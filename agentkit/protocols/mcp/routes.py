"""`/api/mcp`: reads each JSON-RPC message, and passes it to what answers it."""

from importlib.metadata import version
from typing import Any, Literal

import msgspec
from litestar import Litestar, get, post
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from mcp import types
from mcp.types.methods import parse_client_request
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from agentkit.api import parsing
from agentkit.api.openapi import Documented, operation
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply
from agentkit.api.yielding import register_if_free
from agentkit.errors import AgentError
from agentkit.protocols.mcp import wire
from agentkit.protocols.mcp.calls import Calls, Query
from agentkit.protocols.mcp.peers import SESSION_HEADER, Peer, is_modern, new_session, peer_of
from agentkit.protocols.mcp.questions import Form
from agentkit.protocols.mcp.results import refusal_result
from agentkit.protocols.mcp.tools import list_tools
from agentkit.protocols.mcp.wire import RpcError
from agentkit.settings import Settings

PATH = "/api/mcp"

_METHODS = ("initialize", "server/discover", "ping", "tools/list", "tools/call")
_CAPABILITIES = types.ServerCapabilities(tools=types.ToolsCapability())


class JsonRpcMessage(BaseModel):
    """As the Model Context Protocol defines it."""

    jsonrpc: Literal["2.0"]


def register(app: Litestar, settings: Settings) -> None:
    if register_if_free(app, send_message):
        register_if_free(app, resume_call)


def _documented(description: str) -> Documented:
    return Documented(description, JsonRpcMessage)


@post(
    PATH,
    operation_class=operation(
        {
            200: Documented("The response or, for a tool call, a stream that ends with it.", JsonRpcMessage, True),
            202: Documented("The notification or the response has been taken."),
            404: _documented(f"The method or the {SESSION_HEADER} is unknown."),
            500: _documented("The server failed."),
        },
        body=JsonRpcMessage,
        query=Query,
    ),
    exception_handlers={Exception: wire.handle_error},
    operation_id="sendMcpMessage",
    summary="Send a message of the Model Context Protocol",
    tags=["MCP"],
)
async def send_message(request: AnyRequest) -> ASGIApp:
    calls = Calls(request)
    body = await parsing.read_json(request, calls.invocations.settings.max_payload_bytes, calls.invocations.body_hold)
    try:
        message = types.jsonrpc_message_adapter.validate_python(body)
    except ValidationError:
        raise RpcError(types.INVALID_REQUEST, "The body is no JSON-RPC 2.0 message.") from None
    if isinstance(message, types.JSONRPCRequest):
        wire.remember_id(request, message.id)
        return await _respond(request, calls, peer_of(request, body), message)
    if isinstance(message, types.JSONRPCNotification) and "id" in body:
        raise RpcError(types.INVALID_REQUEST, "A request's id is text or a whole number.")
    peer = peer_of(request, body)
    match body:
        case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as request_id}}:
            await calls.cancel(peer, request_id)
        case {"id": id}:
            await calls.answer(Form.unpack(id, "response's id"), _filled_form(body.get("result")))
    return ASGIResponse(status_code=202)


@get(
    PATH,
    operation_class=operation(
        {
            200: Documented("The rest of the call's stream, after the header Last-Event-ID.", streams=True),
            405: _documented("There is no Last-Event-ID, and the server has no stream apart from its calls."),
            500: _documented("The server failed."),
        }
    ),
    exception_handlers={Exception: wire.handle_error},
    operation_id="resumeMcpCall",
    summary="Resume an MCP tool call",
    tags=["MCP"],
)
async def resume_call(request: AnyRequest) -> ASGIApp:
    if not (last_event_id := request.headers.get("last-event-id")):
        raise RpcError(types.INVALID_REQUEST, "GET only resumes a tool call, and needs Last-Event-ID.", 405)
    return await Calls(request).resume(last_event_id)


async def _respond(request: AnyRequest, calls: Calls, peer: Peer, message: types.JSONRPCRequest) -> ASGIApp:
    settings, headers = calls.invocations.settings, {}
    server = types.Implementation(name=settings.name, version=settings.version or version("durable-agentkit"))
    result: types.Result
    match _parsed(peer, message):
        case types.CallToolRequest(params=params):
            try:
                return await calls.call(peer, message.id, params)
            except AgentError as error:
                if error.status >= 500:
                    raise
                return _reply(message.id, refusal_result(peer.version, error))
        case types.InitializeRequest(params=hello):
            agreed = hello.protocol_version if hello.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS else peer.version
            result = types.InitializeResult(protocol_version=agreed, capabilities=_CAPABILITIES, server_info=server)
            headers[SESSION_HEADER] = new_session(wire.dumped(hello.capabilities))
        case types.DiscoverRequest():
            result = types.DiscoverResult(supported_versions=list(MODERN_PROTOCOL_VERSIONS), capabilities=_CAPABILITIES)
        case types.ListToolsRequest(params=page):
            if page and page.cursor:
                raise RpcError(types.INVALID_PARAMS, "There is no such cursor. One page has all the tools.")
            result = types.ListToolsResult(tools=list_tools(request.app, calls.invocations))
        case _:
            result = types.EmptyResult()
    if is_modern(peer.version):
        result.meta = {types.SERVER_INFO_META_KEY: wire.dumped(server)}
    return _reply(message.id, wire.result_for(peer.version, message.method, result), headers)


def _parsed(peer: Peer, message: types.JSONRPCRequest) -> types.Request[Any, Any]:
    problem = f"This server has no method {message.method!r:.80} in the revision {peer.version}."
    unknown = RpcError(types.METHOD_NOT_FOUND, problem, 404 if is_modern(peer.version) else 200)
    if message.method not in _METHODS:
        raise unknown
    try:
        return parse_client_request(message.method, peer.version, message.params)
    except KeyError:
        raise unknown from None
    except ValidationError as error:
        first = error.errors()[0]
        raise RpcError(types.INVALID_PARAMS, f"{'.'.join(map(str, first['loc'])):.200}: {first['msg']}") from None


def _filled_form(result: object) -> types.ElicitResult | None:
    """None if the client has failed to ask its user."""
    try:
        return types.ElicitResult.model_validate(result)
    except ValidationError:
        return None


def _reply(id: types.RequestId, result: dict[str, Any], headers: dict[str, str] | None = None) -> JsonReply:
    return JsonReply(msgspec.Raw(wire.encoded({"id": id, "result": result})), headers=headers)

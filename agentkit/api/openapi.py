"""Documents routes that read their own requests and write their own replies, which Litestar cannot infer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, cast

from litestar import Request, Response, Router
from litestar.exceptions import NotFoundException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import OpenAPIMediaType, OpenAPIResponse, Operation, Parameter, RequestBody
from pydantic import BaseModel

from agentkit.api.paths import root_of
from agentkit.api.schemas import ErrorReply, StreamEvent
from agentkit.config.owners import OWNER_HEADER

_OWNER = 'For operators: the owner to act for, percent-encoded. The empty owner is "". Anyone else gets 403.'
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_OF_ANY_ROUTE = {
    "400": "The request is malformed.",
    "500": "The server failed.",
    "503": "The database is unreachable, or the server is shutting down. Send the request again.",
}
_OF_A_CALLER = {
    "401": "The caller is not authenticated.",
    "403": "The caller is not allowed.",
    "422": f"A parameter, a field or {OWNER_HEADER} is invalid.",
}
_OF_A_BODY = {
    "400": "The body is not JSON.",
    "408": "The body stopped arriving.",
    "413": "The body is larger than max_payload_bytes.",
    "415": "The body is not application/json.",
}
_OF_A_RUN = dict.fromkeys(("4XX", "5XX"), "The invocation has failed, and an AgentError may have any status.")


@dataclass(frozen=True)
class Documented:
    """One status of a route. With `streams`, it may be an event stream. With `is_text`, it is plain text."""

    description: str
    model: type[BaseModel] | None = None
    streams: bool = False
    is_text: bool = False


def openapi_config(title: str) -> OpenAPIConfig:
    router = Router("/schema", route_handlers=[], include_in_schema=False, after_request=_raise_if_not_found)
    return OpenAPIConfig(title, version("durable-agentkit"), render_plugins=[_AsServed()], openapi_router=router)


class _AsServed(JsonRenderPlugin):
    """Adds what depends on where the server is mounted and how it is set up."""

    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        document = {**openapi_schema, "servers": [{"url": root_of(request.scope) or "/"}]}
        document["paths"] = {
            path: {key: _with_refusals(part) if key in _METHODS else part for key, part in item.items()}
            for path, item in document["paths"].items()
        }
        settings = cast(Any, request.app).settings
        if settings.api_token or settings.operator_token:
            components = document["components"]
            schemes = {"token": {"type": "http", "scheme": "bearer"}, **components.get("securitySchemes", {})}
            document["components"] = {**components, "securitySchemes": schemes}
            document["security"] = [{"token": []}] if settings.api_token else [{}, {"token": []}]
        return super().render(request, document)


def _with_refusals(described: dict[str, Any]) -> dict[str, Any]:
    """Adds what any route may answer, a program's own too. Litestar's refusals come in our shape, not in its own."""
    content, responses = {"application/json": {"schema": _schema_of(ErrorReply)}}, dict(described["responses"])
    for status, response in responses.items():
        match response:
            case {"content": {"application/json": {"schema": {"required": ["detail", "status_code"]}}}}:
                responses[status] = {**response, "content": content}
    due = _OF_ANY_ROUTE if described.get("security") == [] else _OF_ANY_ROUTE | _OF_A_CALLER
    refusals = {status: {"description": text, "content": content} for status, text in due.items()}
    responses = refusals | responses
    # The HTTP server itself refuses a request that it cannot parse, such as one with an overlong address.
    malformed = {**responses["400"].get("content", {}), "text/plain": {"schema": {"type": "string"}}}
    responses["400"] = {**responses["400"], "content": malformed}
    return {**described, "responses": dict(sorted(responses.items()))}


async def _raise_if_not_found(response: Response[Any]) -> Response[Any]:
    """Under /schema, Litestar answers with an HTML page instead of raising."""
    if response.status_code == 404:
        raise NotFoundException
    return response


def refusal(description: str) -> Documented:
    return Documented(description, ErrorReply)


def operation(
    replies: Mapping[int, Documented],
    body: type[BaseModel] | None = None,
    query: type[BaseModel] | Mapping[str, str] | None = None,
    *,
    is_open: bool = False,
) -> type[Operation]:
    """`query` is a model of the parameters or, if they are all plain strings, a description of each.

    The refusals that all such routes share are added, in the shape of this one's 500 if it has one. A route that takes
    a body and streams is one that runs the agent. With `is_open`, it asks nothing of its caller.
    """
    shared = _OF_ANY_ROUTE | ({} if is_open else _OF_A_CALLER) | (_OF_A_BODY if body else {})
    if body and any(reply.streams for reply in replies.values()):
        shared |= _OF_A_RUN
    error = replies[500].model if 500 in replies else ErrorReply
    statuses = {status: Documented(text, error) for status, text in shared.items()}
    statuses |= {str(status): reply for status, reply in replies.items()}

    @dataclass
    class Described(Operation):
        def __post_init__(self) -> None:
            self.responses = {
                status: OpenAPIResponse(
                    reply.description, content=_content(reply.model, reply.streams, reply.is_text) or None
                )
                for status, reply in sorted(statuses.items())
            }
            if body:
                self.request_body = RequestBody(_content(body), required=True)
            self.parameters = [*(self.parameters or []), *_parameters(query or {})]
            if is_open:
                self.security = []
            else:
                text: Any = {"type": "string"}
                self.parameters.append(Parameter(OWNER_HEADER, "header", description=_OWNER, schema=text))

    return Described


def _parameters(query: type[BaseModel] | Mapping[str, str]) -> list[Parameter]:
    schemas: dict[str, Any]
    if isinstance(query, Mapping):
        schemas = {name: {"type": "string", "description": description} for name, description in query.items()}
    else:
        schemas = query.model_json_schema()["properties"]
    return [
        Parameter(name, "query", description=schema.pop("description"), schema=_without_null(schema))
        for name, schema in schemas.items()
    ]


def _without_null(schema: dict[str, Any]) -> Any:
    """A query has no way to say null. A parameter is left out instead."""
    match schema:
        case {"anyOf": [given, {"type": "null"}]}:
            return given
    return schema


def _content(
    model: type[BaseModel] | None, streams: bool = False, is_text: bool = False
) -> dict[str, OpenAPIMediaType]:
    schemas: dict[str, Any] = {}
    if model:
        schemas["application/json"] = _schema_of(model)
    if streams:
        schemas["text/event-stream"] = _schema_of(StreamEvent)
    if is_text:
        schemas["text/plain"] = {"type": "string"}
    return {media_type: OpenAPIMediaType(schema=schema) for media_type, schema in schemas.items()}


@cache
def _schema_of(model: type[BaseModel]) -> Any:
    schema = model.model_json_schema()
    return _inline(schema, schema.pop("$defs", {}))


def _inline(node: Any, definitions: dict[str, Any]) -> Any:
    """Replaces pydantic's references, which would point nowhere in the whole document."""
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inline(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inline(value, definitions) for key, value in node.items()}

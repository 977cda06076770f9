"""Documents routes that read their own requests and write their own replies, which Litestar cannot infer."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from litestar import Response, Router
from litestar.exceptions import NotFoundException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import OpenAPIMediaType, OpenAPIResponse, Operation, Parameter, RequestBody
from pydantic import BaseModel

from agentkit.api.schemas import ErrorReply
from agentkit.config.owners import OWNER_HEADER

_OWNER = 'For operators: the owner to act for, percent-encoded. The empty owner is "". Anyone else gets 403.'


@dataclass(frozen=True)
class Documented:
    """One status of a route. With `streams`, it may be an event stream. With `is_text`, it is plain text."""

    description: str
    model: type[BaseModel] | None = None
    streams: bool = False
    is_text: bool = False


def openapi_config(title: str) -> OpenAPIConfig:
    router = Router("/schema", route_handlers=[], include_in_schema=False, after_request=_raise_if_not_found)
    return OpenAPIConfig(title, version("durable-agentkit"), render_plugins=[JsonRenderPlugin()], openapi_router=router)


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
) -> type[Operation]:
    """`query` is a model of the parameters or, if they are all plain strings, a description of each."""

    @dataclass
    class Described(Operation):
        def __post_init__(self) -> None:
            everywhere = {
                401: refusal("The caller is not authenticated."),
                403: refusal("The caller is not allowed."),
                422: refusal(f"{OWNER_HEADER} is invalid."),
                503: refusal("The database is unreachable, or the server is shutting down. Send the request again."),
            }
            self.responses = {
                str(status): OpenAPIResponse(
                    reply.description, content=_content(reply.model, reply.streams, reply.is_text) or None
                )
                for status, reply in sorted({**everywhere, **replies}.items())
            }
            if body:
                self.request_body = RequestBody(_content(body), required=True)
            text: Any = {"type": "string"}
            owner = Parameter(OWNER_HEADER, "header", description=_OWNER, schema=text)
            self.parameters = [*(self.parameters or []), *_parameters(query or {}), owner]

    return Described


def _parameters(query: type[BaseModel] | Mapping[str, str]) -> list[Parameter]:
    schemas: dict[str, Any]
    if isinstance(query, Mapping):
        schemas = {name: {"type": "string", "description": description} for name, description in query.items()}
    else:
        schemas = query.model_json_schema()["properties"]
    return [
        Parameter(name, "query", description=schema.pop("description"), schema=schema)
        for name, schema in schemas.items()
    ]


def _content(
    model: type[BaseModel] | None, streams: bool = False, is_text: bool = False
) -> dict[str, OpenAPIMediaType]:
    schemas: dict[str, Any] = {}
    if model:
        schema = model.model_json_schema()
        schemas["application/json"] = _inline(schema, schema.pop("$defs", {}))
    if streams:
        schemas["text/event-stream"] = {"type": "string"}
    if is_text:
        schemas["text/plain"] = {"type": "string"}
    return {media_type: OpenAPIMediaType(schema=schema) for media_type, schema in schemas.items()}


def _inline(node: Any, definitions: dict[str, Any]) -> Any:
    """Replaces pydantic's references, which would point nowhere in the whole document."""
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inline(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inline(value, definitions) for key, value in node.items()}

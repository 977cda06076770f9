"""What all of these routes have in common: OpenAI's errors, and being served under several prefixes."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp
from pydantic import BaseModel

from agentkit.api.openapi import Documented, operation
from agentkit.protocols.responses.errors import ErrorReply, handle_error

PREFIXES = ("", "/v1", "/api")
"""OpenAI's clients add a path to their base URL, and on Databricks Apps a token is sure to reach only /api."""

_REFUSALS = {
    400: "The request is invalid. param names what is wrong.",
    401: "The caller is not authenticated.",
    403: "The caller is not allowed.",
    404: "The caller has no such thing.",
    409: "The request conflicts with what is stored.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "The agent has refused the input.",
    429: "Too much is waiting.",
    500: "The agent has failed.",
    503: "The database is unreachable, or the server is shutting down.",
}


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST", "DELETE"]
    path: str
    function: Callable[..., Awaitable[ASGIApp]]
    name: str
    summary: str
    body: type[BaseModel] | None = None
    query: type[BaseModel] | Mapping[str, str] | None = None
    streams: bool = False

    def under(self, prefix: str, is_documented: bool = False) -> HTTPRouteHandler:
        replies = {status: Documented(text, ErrorReply) for status, text in _REFUSALS.items()}
        replies[200] = Documented("In OpenAI's shape.", _Object, streams=self.streams)
        return HTTPRouteHandler(
            prefix + self.path,
            http_method=self.method,
            status_code=200,
            exception_handlers={Exception: handle_error},
            operation_class=operation(replies, self.body, self.query),
            operation_id=self.name,
            summary=self.summary,
            include_in_schema=is_documented or prefix == "/v1",
            tags=["Responses"],
        )(self.function)


class _Object(BaseModel):
    pass

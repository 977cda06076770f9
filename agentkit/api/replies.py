"""Builds JSON replies. Stored payloads go in as the text they are, without being parsed again."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec
from litestar import MediaType, Response
from litestar.exceptions import HTTPException
from litestar.types import ExceptionHandlersMap, Receive, Scope, Send

from agentkit.api.parsing import AnyRequest
from agentkit.api.sending import send_body
from agentkit.errors import AgentError, is_for_client
from agentkit.store.errors import Failed, Rejected, StoreError, Strained
from agentkit.store.records import Invocation

log = logging.getLogger("agentkit")

FINAL = {"X-Should-Retry": "false"}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_CANCELLED = {"code": "CANCELLED", "message": "The invocation was cancelled."}


class JsonReply:
    """An ASGI response with none of the options of Litestar's, and a fraction of its cost."""

    __slots__ = ("body", "headers", "status")

    def __init__(self, document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        self.body = msgspec.json.encode(document)
        self.status = status
        self.headers = headers

    async def __call__(self, scope: Scope, _: Receive, send: Send) -> None:
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(self.body))]
        if self.headers:
            headers += [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send_body(scope, send, self.body, more=False)


def describe(invocation: Invocation) -> dict[str, Any]:
    document: dict[str, Any] = {
        "id": invocation.id,
        "status": invocation.status,
        "session_id": invocation.session_id,
        "attempt": invocation.attempt,
        "metadata": invocation.metadata,
        "created_at": invocation.created_at,
        "started_at": invocation.started_at,
        "finished_at": invocation.finished_at,
        "parent_id": invocation.parent_id,
        "retry_of": invocation.retry_of,
        "waiting_for": invocation.waiting_for,
        "agent": invocation.agent,
    }
    if invocation.result is not None:
        document["output" if invocation.status == "completed" else "error"] = msgspec.Raw(invocation.result)
    if invocation.input is not None:
        document["input"] = msgspec.Raw(invocation.input)
    if invocation.attempts is not None:
        document["attempts"] = invocation.attempts
    return document


def final_reply(invocation: Invocation) -> JsonReply:
    """What a call that waited for the end gets."""
    document = describe(invocation)
    if invocation.status == "completed":
        return JsonReply(document)
    error = json.loads(invocation.result) if invocation.result else _CANCELLED
    document.update(error=_text_safe(error), detail=_text_safe(error["message"]))
    return JsonReply(document, invocation.http_status or 500, FINAL)


def error_reply(code: str, message: str, status: int, headers: Mapping[str, str] | None = None) -> Response[bytes]:
    document = {"error": {"code": code, "message": message}, "detail": message}
    headers = {**headers_for(code, status), **(headers or {})}
    return Response(json.dumps(document).encode(), status_code=status, media_type=MediaType.JSON, headers=headers)


def headers_for(code: str, status: int) -> dict[str, str]:
    return {**_HEADERS_BY_STATUS.get(status, {}), **(FINAL if code == "ID_CONFLICT" else {})}


def as_agent_error(error: Exception) -> AgentError:
    """What a client is told of any exception."""
    if is_for_client(error):
        return error
    if isinstance(error, Rejected):
        return AgentError("INVALID_REQUEST", f"The database cannot store this request: {error}", 422)
    if isinstance(error, Strained):
        return AgentError("UNAVAILABLE", f"The database gave up on this request: {error}", 503)
    if isinstance(error, Failed):
        log.error("The database failed a request: %s", error)
        return AgentError("INTERNAL_ERROR", f"The database failed this request: {error}", 500)
    if isinstance(error, StoreError):
        return AgentError("UNAVAILABLE", "The database is unavailable. Send the same request again.", 503)
    if isinstance(error, HTTPException):
        code = next((status.name for status in HTTPStatus if status == error.status_code), "HTTP_ERROR")
        return AgentError(code, _explain(error), max(error.status_code, 400))
    log.error("A request failed.", exc_info=error)
    return AgentError("INTERNAL_ERROR", "The server failed. Its log has the details.", 500)


def _explain(error: HTTPException) -> str:
    # Litestar lists the fields that failed a custom route's validation apart from its message.
    problems = [item for item in error.extra if isinstance(item, dict)] if isinstance(error.extra, list) else []
    return "; ".join([error.detail, *(f"{item.get('key')}: {item.get('message')}" for item in problems)])


def _handle(_: AnyRequest, cause: Exception) -> Response[bytes]:
    error = as_agent_error(cause)
    if isinstance(cause, HTTPException):
        return error_reply(error.code, error.message, cause.status_code, cause.headers)
    return error_reply(error.code, error.message, error.status)


def _text_safe(value: object) -> msgspec.Raw:
    """msgspec refuses the lone surrogates that a message may quote."""
    return msgspec.Raw(json.dumps(value))


EXCEPTION_HANDLERS: ExceptionHandlersMap = {Exception: _handle}

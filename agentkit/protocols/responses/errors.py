"""Errors in OpenAI's shape."""

import json

from litestar import MediaType, Response
from pydantic import BaseModel

from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import FINAL, as_agent_error, headers_for
from agentkit.errors import AgentError

NOT_RETRIED = 424
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class _Error(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(BaseModel):
    error: _Error


class BadParameter(AgentError):
    def __init__(self, name: str, problem: str, code: str = "INVALID_REQUEST") -> None:
        super().__init__(code, f"{name}: {problem}")
        self.name = name


class FinalError(AgentError):
    """One that OpenAI's clients must not retry, because a retry would run the agent again."""


def handle_error(request: AnyRequest, cause: Exception) -> Response[bytes]:
    error = as_agent_error(cause)
    status = 400 if error.code == "INVALID_REQUEST" and error.status == 422 else error.status
    fields = {
        "message": error.message,
        "type": _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error"),
        "param": error.name if isinstance(error, BadParameter) else None,
        "code": error.code,
    }
    headers = FINAL if isinstance(error, FinalError) else headers_for(error.code, status)
    if headers == FINAL and (status in (408, 409, 429) or status >= 500) and is_vercels(request):
        status = NOT_RETRIED
    return Response(
        json.dumps({"error": fields}).encode(), status_code=status, media_type=MediaType.JSON, headers=headers
    )


def is_vercels(request: AnyRequest) -> bool:
    """That client ignores X-Should-Retry. It goes by the status alone, or by a stream's code that spells one."""
    return "ai-sdk" in request.headers.get("user-agent", "")  # ai-sdk/openai up to 3, and ai-sdk-openai since

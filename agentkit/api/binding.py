"""How a request reaches the service."""

from typing import Any, cast

from litestar.types import Scope

from agentkit.api.access import credential_of, is_operator, owner_of
from agentkit.api.parsing import AnyRequest
from agentkit.errors import AgentError
from agentkit.service.conversations import Conversations
from agentkit.service.invocations import Invocations
from agentkit.service.process import Process
from agentkit.telemetry import spans

_INVOCATIONS = "agentkit.invocations"


def running_process(scope: Scope) -> Process | None:
    process: Process | None = cast(Any, scope["litestar_app"])._process
    return process


def process_of(request: AnyRequest) -> Process:
    process = running_process(request.scope)
    if process is None:
        raise AgentError("UNAVAILABLE", "The server has not started: its ASGI lifespan has to run.", 503)
    return process


def invocations_of(request: AnyRequest) -> Invocations:
    """Those of the request's caller."""
    scope: Any = request.scope
    invocations: Invocations | None = scope.get(_INVOCATIONS)
    if invocations is None:
        invocations = scope[_INVOCATIONS] = process_of(request).invocations(owner_of(scope), credential_of(scope))
        invocations.by_operator = invocations.reaches_private = is_operator(scope)
        invocations.trace = spans.read_headers(scope["headers"])
    return invocations


def conversations_of(request: AnyRequest) -> Conversations:
    return process_of(request).conversations(invocations_of(request))


def opened_by(scope: Scope) -> Invocations | None:
    return cast("dict[str, Invocations]", scope).get(_INVOCATIONS)

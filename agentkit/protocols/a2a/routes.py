"""A2A's routes: for each public agent, its card and its JSON-RPC endpoint."""

from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any, Literal

from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH as CARD
from a2a.utils.errors import MethodNotFoundError
from google.protobuf.json_format import MessageToDict
from litestar import Litestar
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath
from litestar.routes import ASGIRoute
from litestar.types import ASGIApp
from litestar.utils import join_paths
from pydantic import BaseModel, Field

from agentkit.api import yielding
from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.replies import JsonReply
from agentkit.errors import AgentError
from agentkit.protocols.a2a.card import PATH, card_of
from agentkit.protocols.a2a.methods import METHODS
from agentkit.protocols.a2a.reading import Reader
from agentkit.protocols.a2a.rpc import VERSION, Call
from agentkit.settings import Settings

_NAMED = PATH + "/{agent:str}"


class _Request(BaseModel):
    jsonrpc: Literal["2.0"]
    id: str | int
    method: str = Field(description=f"One of {', '.join(METHODS)}. Send the header A2A-Version: {VERSION}.")
    params: dict[str, Any] = {}


class _Object(BaseModel):
    pass


async def call_own(request: AnyRequest) -> ASGIApp:
    return await _serve(request, None)


async def call_named(request: AnyRequest, agent: FromPath[str]) -> ASGIApp:
    return await _serve(request, agent)


async def describe_own(request: AnyRequest) -> ASGIApp:
    return _describe(request, None)


async def describe_named(request: AnyRequest, agent: FromPath[str]) -> ASGIApp:
    return _describe(request, agent)


async def _serve(request: AnyRequest, agent: str | None) -> ASGIApp:
    _require_public(request, agent)
    call = Call(request)
    try:
        await call.read()
        if call.method not in METHODS:
            raise MethodNotFoundError(f"There is no such method. They are {', '.join(METHODS)}.")
        return await METHODS[call.method](call, Reader(invocations_of(request), conversations_of(request), agent))
    except Exception as error:
        return call.refusal(error)


def _describe(request: AnyRequest, agent: str | None) -> ASGIApp:
    _require_public(request, agent)
    card = card_of(request, invocations_of(request).settings, agent)
    tag = sha256(card.SerializeToString(deterministic=True)).hexdigest()[:32]
    return JsonReply(MessageToDict(card), headers={"Cache-Control": "private, max-age=300", "ETag": f'"{tag}"'})


def _require_public(request: AnyRequest, agent: str | None) -> None:
    """A private agent is refused in the same words as one that does not exist, to operators too."""
    invocations = invocations_of(request)
    invocations.reaches_private = False
    if not invocations.may_name(agent or ""):
        paths = [f"{PATH}/{each.agent}".rstrip("/") for each in invocations.agents()]
        raise AgentError("NOT_FOUND", f"No agent has this address. Those that are served: {', '.join(paths)}.", 404)


def _route(path: str, function: Callable[..., Awaitable[ASGIApp]], name: str, summary: str) -> HTTPRouteHandler:
    replies = {404: refusal("There is no such public agent.")}
    if is_card := path.endswith(CARD):
        replies[200] = Documented(f"An AgentCard of A2A {VERSION}.", _Object)
    else:
        replies[200] = Documented("A JSON-RPC result or error, or a stream of them.", _Object, streams=True)
        replies[500] = Documented("The server failed.", _Object)
    return HTTPRouteHandler(
        path,
        http_method="GET" if is_card else "POST",
        status_code=200,
        operation_class=operation(replies, None if is_card else _Request),
        operation_id=name,
        summary=summary,
        tags=["A2A"],
    )(function)


def register(app: Litestar, settings: Settings) -> None:
    """The card is under /api too, since on Databricks Apps a token is sure to reach nothing else."""
    if not yielding.register_if_free(app, _route(PATH, call_own, "callA2a", "Call the agent")):
        return  # the program serves A2A itself, perhaps as a mounted application that has every path below
    well_known = join_paths([app.path, "/.well-known"])
    if not any(isinstance(route, ASGIRoute) and route.path == well_known for route in app.routes):
        yielding.register_if_free(app, _route(CARD, describe_own, "getWellKnownCard", "Get the agent's card"))
    yielding.register_if_free(app, _route(PATH + CARD, describe_own, "getCard", "Get the same card"))
    if yielding.register_if_free(app, _route(_NAMED, call_named, "callNamedA2a", "Call a named agent")):
        yielding.register_if_free(app, _route(_NAMED + CARD, describe_named, "getNamedCard", "Get its card"))

"""The routes for responses, OpenAI's and MLflow's, and adding all of this package's to a server."""

import json
from collections.abc import Iterator
from uuid import UUID

from litestar import Litestar
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp

from agentkit.api import parsing, yielding
from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.parsing import AnyRequest
from agentkit.api.paths import keep_ids_encoded
from agentkit.api.replies import as_agent_error
from agentkit.chat.convention import ChatInput
from agentkit.errors import AgentError
from agentkit.protocols.responses import conversations, listing, names
from agentkit.protocols.responses.errors import BadParameter, FinalError
from agentkit.protocols.responses.items import Item, approvals_in
from agentkit.protocols.responses.parameters import Parameters, read_body, read_parameters
from agentkit.protocols.responses.reading import Reader, reply
from agentkit.protocols.responses.routing import PREFIXES, Route
from agentkit.protocols.responses.starting import Start
from agentkit.protocols.responses.translation import ASKED_TAG, MLFLOW_TAG
from agentkit.settings import Settings
from agentkit.store.errors import StoreError
from agentkit.store.records import Invocation


async def create(request: AnyRequest) -> ASGIApp:
    return await _run(request, {})


async def invoke(request: AnyRequest) -> ASGIApp:
    return await _run(request, {MLFLOW_TAG: "true"})


async def describe_agent(request: AnyRequest) -> ASGIApp:
    return reply({"name": invocations_of(request).settings.name, "use_case": "agent", "agent_api": "responses"})


async def retrieve(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    streams = request.query_params.get("stream", "").lower()
    if streams not in ("", "true", "false"):
        raise BadParameter("stream", "must be true or false.")
    reader = Reader(request)
    invocation = await reader.find(id)
    if streams != "true":
        return await reader.as_it_stands(invocation)
    after = request.query_params.get("starting_after", "").strip()
    return await reader.stream(invocation, -1 if after in ("", "-1") else parsing.read_cursor(after, "starting_after"))


async def cancel(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    reader = Reader(request)
    return await reader.as_it_stands(await reader.invocations.cancel(await reader.find(id), ["input"]))


async def delete(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    invocation_id = UUID((await Reader(request).find(id)).id)
    await conversations_of(request).delete_invocation(invocation_id)
    return reply({"id": names.response_id(invocation_id), "object": "response.deleted", "deleted": True})


async def list_input(request: AnyRequest, id: FromPath[str]) -> ASGIApp:
    query = parsing.read_query(request, listing.PageQuery)
    return reply(await listing.page_of(listing.backwards(_input_items(await Reader(request).find(id))), query))


async def _run(request: AnyRequest, tags: dict[str, str]) -> ASGIApp:
    reader, key = Reader(request), request.headers.get("idempotency-key")
    parameters, start = read_parameters(await read_body(request)), Start(reader, conversations_of(request), key, tags)
    accepted = await start.accept(parameters)
    try:
        invocation = await reader.invocations.read(accepted, ["input"])
        if parameters.stream:
            return await reader.stream(invocation)
        return await (reader.as_it_stands if parameters.background else reader.when_finished)(invocation)
    except (AgentError, StoreError) as cause:
        if key or isinstance(cause, FinalError):
            raise
        message = f"This server cannot wait for {names.response_id(start.id)}, which goes on. Retrieve it by that id."
        raise FinalError(as_agent_error(cause).code, message, 503) from None


def _input_items(invocation: Invocation) -> Iterator[Item]:
    input, stem = json.loads(invocation.input or "null"), UUID(invocation.id).hex
    if approvals := approvals_in(input):
        asked_by = names.invocation_id_in(invocation.metadata.get(ASKED_TAG, ""))
        for index, (id, approve) in enumerate(approvals.items()):
            answer = {"approval_request_id": names.approval_id(asked_by, id) if asked_by else id, "approve": approve}
            yield {"id": f"item_{stem}_{index}", "type": "mcp_approval_response", **answer}
        return
    try:
        messages = ChatInput.read(input).messages
    except AgentError:  # it came through the other API, and is no chat's
        messages = [{"role": "user", "content": invocation.input}]
    for index, message in enumerate(messages):
        yield from listing.named_items(message, f"{stem}_{index}")


_ONE = "/responses/{id:str}"
_QUERY = {"stream": "true for the events.", "starting_after": "The sequence number of the last event seen."}

_FIRST_ROUTES = [
    Route("POST", "/responses", create, "createResponse", "Run the agent", Parameters, streams=True),
    Route("GET", _ONE, retrieve, "getResponse", "Get a response", query=_QUERY, streams=True),
    Route("POST", _ONE + "/cancel", cancel, "cancelResponse", "Cancel a response"),
]
_LIST_INPUT = Route("GET", _ONE + "/input_items", list_input, "listInput", "List its input", query=listing.PageQuery)
_DELETE = Route("DELETE", _ONE, delete, "deleteResponse", "Delete a finished response")
_MLFLOWS = [
    Route("POST", "/invocations", invoke, "predict", "Run the agent, for MLflow's clients", Parameters, streams=True),
    Route("GET", "/agent/info", describe_agent, "getAgentInfo", "Tell MLflow's clients what is served"),
]


def handlers() -> list[HTTPRouteHandler]:
    """Those of the first release, which a program cannot replace."""
    return [route.under(prefix) for prefix in PREFIXES for route in _FIRST_ROUTES]


def register(app: Litestar, settings: Settings) -> None:
    """The others, which give way to routes of the program's own."""
    yielding.register_where_free(app, [route.under("", is_documented=True) for route in _MLFLOWS])
    for prefix in PREFIXES:
        yielding.register_if_free(app, _LIST_INPUT.under(prefix))
        if settings.has_conversation_routes:
            yielding.register_if_free(app, _DELETE.under(prefix))
            together = [route.under(prefix) for route in conversations.ROUTES]
            if yielding.register_if_all_free(app, f"{prefix}/conversations", together):
                keep_ids_encoded(app, f"{prefix}/conversations", lambda *_: True)

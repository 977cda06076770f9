"""`POST /api/ag-ui`."""

from typing import Any

from ag_ui.core import RunAgentInput
from litestar import Litestar, post
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from pydantic import BaseModel, ConfigDict, Field

from agentkit.api import parsing, yielding
from agentkit.api.binding import conversations_of, invocations_of
from agentkit.api.openapi import Documented, operation, refusal
from agentkit.api.parsing import AnyRequest
from agentkit.api.sse import EventStream
from agentkit.protocols.ag_ui.starting import Start
from agentkit.protocols.ag_ui.thread import Thread
from agentkit.protocols.ag_ui.translation import Run, Translation, frames, run_error
from agentkit.settings import Settings


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: str | None = Field(None, description="Left out, it is the application's own handlers.")


class _Body(BaseModel):
    """AG-UI 1.0's RunAgentInput. Only its required fields are shown here."""

    model_config = ConfigDict(extra="allow", title="RunAgentInput")

    thread_id: str = Field(alias="threadId", description="The session.")
    run_id: str = Field(alias="runId", description="If it is a UUID, the invocation's id.")
    messages: list[dict[str, Any]]


class _RunStream(EventStream):
    async def _read(self) -> tuple[bytes, bool]:
        """A client takes a stream that just ends for a run that has succeeded."""
        body, is_last = await super()._read()
        if is_last and not body:
            error = self._invocations.why_cut_short()
            return frames([run_error(error.code, error.message)]), True
        return body, is_last


@post(
    "/api/ag-ui",
    status_code=200,
    operation_class=operation(
        {
            200: Documented("The run, as AG-UI's events.", streams=True),
            409: refusal("HISTORY_DIFFERS, or ID_CONFLICT if the runId was used for something else."),
            422: refusal("A field is invalid or not supported, or the agent is unknown."),
            429: refusal("More invocations are waiting than max_queued or max_queued_per_owner allows."),
        },
        body=_Body,
        query=_Query,
    ),
    operation_id="runAgUi",
    summary="Run the agent, for AG-UI's clients",
    tags=["Protocols"],
)
async def run_agent(request: AnyRequest) -> ASGIApp:
    invocations = invocations_of(request)
    agent = parsing.read_query(request, _Query).agent
    body = await parsing.read_json(request, invocations.settings.max_payload_bytes, invocations.body_hold)
    input = parsing.validate(RunAgentInput, body)
    parsing.encode_input(body, "The body")  # it refuses what could not be sent back in a snapshot
    run = Run(input.thread_id, input.run_id, input.parent_run_id)
    started = await Start(input, agent, invocations, conversations_of(request)).run()
    invocations.body_hold.release()
    if started is None:
        events = frames([run.started(None), run.finished({"type": "success"})])
        return ASGIResponse(body=events, media_type="text/event-stream")
    translation = Translation(run, started.id, Thread(body["messages"], started.id, started.replaced))
    return _RunStream(invocations, started.subscription, translation.render, translation.opening())


def register(app: Litestar, settings: Settings) -> None:
    yielding.register_if_free(app, run_agent)

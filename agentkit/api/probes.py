"""What an orchestrator asks of a process. These two routes are open to anyone."""

from litestar import Router, get
from pydantic import BaseModel

from agentkit.api.access import OPEN
from agentkit.api.binding import process_of
from agentkit.api.openapi import Documented, operation
from agentkit.api.parsing import AnyRequest


class Probe(BaseModel):
    status: str


_OPERATION = operation({200: Documented("It does.", Probe)}, is_open=True)


@get("/healthz", operation_class=_OPERATION, summary="The process lives")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@get("/readyz", operation_class=_OPERATION, summary="The process reaches a migrated database and is not draining")
async def readiness(request: AnyRequest) -> dict[str, str]:
    await process_of(request).require_ready()
    return {"status": "ready"}


router = Router("/", route_handlers=[health, readiness], opt={OPEN: True}, tags=["Probes"])

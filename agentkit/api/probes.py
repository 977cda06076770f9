"""What an orchestrator asks of a process. These two routes are open to anyone."""

from litestar import Router, get

from agentkit.api.access import OPEN
from agentkit.api.binding import process_of
from agentkit.api.parsing import AnyRequest


@get("/healthz", summary="The process lives")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@get("/readyz", summary="The process reaches a migrated database and is not draining")
async def readiness(request: AnyRequest) -> dict[str, str]:
    await process_of(request).require_ready()
    return {"status": "ready"}


router = Router("/", route_handlers=[health, readiness], opt={OPEN: True}, tags=["Probes"])

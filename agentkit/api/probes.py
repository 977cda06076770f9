"""What an orchestrator asks of a process. These two routes are open to anyone."""

from litestar import Router, get

from agentkit.api.access import OPEN
from agentkit.api.calls import worker_of
from agentkit.api.parsing import AnyRequest
from agentkit.errors import AgentError


@get("/healthz", summary="The process lives")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@get("/readyz", summary="The process reaches a migrated database and is not draining")
async def readiness(request: AnyRequest) -> dict[str, str]:
    worker = worker_of(request)
    if worker.draining:
        raise AgentError("DRAINING", "This server is shutting down.", 503)
    if not await worker.reaches_database():
        raise AgentError("UNAVAILABLE", "The database is unreachable, or its schema does not suit this server.", 503)
    return {"status": "ready"}


router = Router("/", route_handlers=[health, readiness], opt={OPEN: True}, tags=["Probes"])

"""The end of every request: what it held is given back, and one that the server gives up on to exit gets 503."""

import asyncio

from litestar.types import ASGIApp, Receive, Scope, Send
from litestar.utils.scope.state import ScopeState

from agentkit.api.binding import opened_by, running_process
from agentkit.service.invocations import draining


def shutdown_middleware(app: ASGIApp) -> ASGIApp:
    """Clients retry a 503. uvicorn would answer 500 for a request that it cancels."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            process = running_process(scope)
            if ScopeState.from_scope(scope).response_started or (process and not process.draining):
                raise
            raise draining() from None
        finally:
            if invocations := opened_by(scope):
                invocations.close()

    return answer

"""What a request gets when the server gives up on it in order to exit."""

import asyncio

from litestar.types import ASGIApp, Receive, Scope, Send
from litestar.utils.scope.state import ScopeState

from agentkit.api.binding import running_process
from agentkit.service.invocations import draining


def shutdown_middleware(app: ASGIApp) -> ASGIApp:
    """Answers 503, which clients retry. uvicorn would answer 500 for a request that it cancels."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            process = running_process(scope)
            if ScopeState.from_scope(scope).response_started or (process and not process.draining):
                raise
            raise draining() from None

    return answer

"""Turns an async agent function into a durable HTTP service on Postgres."""

from typing import TYPE_CHECKING

from agentkit.context import InvocationContext
from agentkit.databricks.workspace import workspace_client
from agentkit.errors import AgentError
from agentkit.memory.client import AgentKitClient
from agentkit.server import DurableAgentServer
from agentkit.telemetry.tracing import configure_tracing, start_trace

__all__ = [
    "AgentError",
    "AgentKitClient",
    "AsyncClient",
    "Client",
    "DurableAgentServer",
    "InvocationContext",
    "configure_tracing",
    "start_trace",
    "workspace_client",
]

if TYPE_CHECKING:
    from agentkit.client import AsyncClient, Client
else:

    def __getattr__(name: str) -> type:
        """Loads the clients on first use, so that a server does not pay for importing httpx."""
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agentkit import client

        return getattr(client, name)

"""Turns an async agent function into a durable HTTP service on Postgres."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "AgentError",
    "AgentKitClient",
    "AsyncClient",
    "Caller",
    "Client",
    "DurableAgentServer",
    "InvocationContext",
    "Retry",
    "configure_tracing",
    "start_trace",
    "workspace_client",
]

if TYPE_CHECKING:
    from agentkit.api.access import Caller
    from agentkit.client import AsyncClient, Client
    from agentkit.context import InvocationContext
    from agentkit.databricks.workspace import workspace_client
    from agentkit.errors import AgentError
    from agentkit.memory.client import AgentKitClient
    from agentkit.retry import Retry
    from agentkit.server import DurableAgentServer
    from agentkit.telemetry.tracing import configure_tracing, start_trace
else:
    _MODULES = {
        "AgentError": "errors",
        "AgentKitClient": "memory.client",
        "AsyncClient": "client",
        "Caller": "api.access",
        "Client": "client",
        "DurableAgentServer": "server",
        "InvocationContext": "context",
        "Retry": "retry",
        "configure_tracing": "telemetry.tracing",
        "start_trace": "telemetry.tracing",
        "workspace_client": "databricks.workspace",
    }
    # After a bare `import agentkit`, a program may write `agentkit.errors.SetupError` or `agentkit.api.access.OPEN`.
    _SUBMODULES = {"errors": "errors", "api": "api.access"}

    def __getattr__(name: str) -> object:
        """Loads a name on first use, so that a client does not pay for importing the server, nor the reverse."""
        if name in _SUBMODULES:
            import_module(f"{__name__}.{_SUBMODULES[name]}")
            return globals()[name]
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

"""Clients of the HTTP API.

`calls` decides what to send and when, with no I/O of its own. `blocking` and `asynchronous` only carry that out.
"""

from typing import TYPE_CHECKING

from agentkit.client.blocking import Client, Stream
from agentkit.client.replies import AgentInfo, Event, Invocation, Schedule
from agentkit.errors import CallError

__all__ = [
    "AgentInfo",
    "AsyncClient",
    "AsyncStream",
    "CallError",
    "Client",
    "Event",
    "Invocation",
    "Schedule",
    "Stream",
]

if TYPE_CHECKING:
    from agentkit.client.asynchronous import AsyncClient, AsyncStream
else:

    def __getattr__(name: str) -> type:
        """Loads the async client on first use, so that the blocking one does not pay for importing asyncio."""
        if name not in ("AsyncClient", "AsyncStream"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agentkit.client import asynchronous

        return getattr(asynchronous, name)

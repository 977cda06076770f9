"""Clients of the HTTP API.

`calls`, `following` and `conversations` decide what to send and when, with no I/O of their own. `blocking` and
`asynchronous` only carry that out.
"""

from typing import TYPE_CHECKING

from agentkit.client.blocking import Client, SessionStream, Stream
from agentkit.client.conversations import Interrupt, Memory, Session, SessionEvent, SessionInfo
from agentkit.client.replies import AgentInfo, Event, Invocation, Schedule
from agentkit.errors import CallError

__all__ = [
    "AgentInfo",
    "AsyncClient",
    "AsyncSessionStream",
    "AsyncStream",
    "CallError",
    "Client",
    "Event",
    "Interrupt",
    "Invocation",
    "Memory",
    "Schedule",
    "Session",
    "SessionEvent",
    "SessionInfo",
    "SessionStream",
    "Stream",
]

if TYPE_CHECKING:
    from agentkit.client.asynchronous import AsyncClient, AsyncSessionStream, AsyncStream
else:

    def __getattr__(name: str) -> type:
        """Loads the async client on first use, so that the blocking one does not pay for importing asyncio."""
        if name not in ("AsyncClient", "AsyncSessionStream", "AsyncStream"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agentkit.client import asynchronous

        return getattr(asynchronous, name)

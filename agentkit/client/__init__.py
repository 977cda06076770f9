"""Clients of the HTTP API.

`calls` decides what to send and when, with no I/O of its own. `blocking` and `asynchronous` only carry that out.
"""

from agentkit.client.asynchronous import AsyncClient, AsyncStream
from agentkit.client.blocking import Client, Stream
from agentkit.client.replies import Event, Invocation
from agentkit.errors import CallError

__all__ = ["AsyncClient", "AsyncStream", "CallError", "Client", "Event", "Invocation", "Stream"]

"""Turns an async agent function into a durable HTTP service on Postgres."""

from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.server import DurableAgentServer

__all__ = ["AgentError", "DurableAgentServer", "InvocationContext"]

"""Runs a LangGraph graph as a chat agent whose checkpoints are in AgentKit's Postgres."""

from agentkit.errors import SetupError

try:
    from agentkit.langgraph.model import chat_model
    from agentkit.langgraph.tools import managed_tools, memory_tools
    from agentkit.langgraph.turn import run_turn
except ModuleNotFoundError as error:
    raise SetupError(
        f'{error}. agentkit.langgraph needs Python 3.11 or later, and AgentKit installed with its "langgraph" extra.'
    ) from error

__all__ = ["chat_model", "managed_tools", "memory_tools", "run_turn"]

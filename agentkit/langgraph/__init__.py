"""Runs a LangGraph graph as a chat agent whose checkpoints are in AgentKit's Postgres."""

try:
    from agentkit.langgraph.model import chat_model
    from agentkit.langgraph.tools import managed_tools, memory_tools
    from agentkit.langgraph.turn import run_turn
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}. agentkit.langgraph needs Python 3.11 or later. Install AgentKit with its langgraph extra.",
        name=error.name,
    ) from error

__all__ = ["chat_model", "managed_tools", "memory_tools", "run_turn"]

"""Durable chat turns for agents of the OpenAI Agents SDK. Needs the `openai` extra."""

from importlib.util import find_spec

from agentkit.errors import SetupError

if find_spec("agents") is None:
    raise SetupError('agentkit.openai needs the OpenAI Agents SDK. Install AgentKit with its "openai" extra.')

from agentkit.openai.models import chat_model
from agentkit.openai.session import Session
from agentkit.openai.tools import managed_tools, memory_tools
from agentkit.openai.turn import run_turn

__all__ = ["Session", "chat_model", "managed_tools", "memory_tools", "run_turn"]

"""What an agent remembers: the transcripts of its sessions, and long-term memory for each actor."""

from agentkit.memory.client import AgentKitClient
from agentkit.memory.memories import Memory

__all__ = ["AgentKitClient", "Memory"]

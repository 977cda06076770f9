"""The chat layer: the convention that chat agents follow, and what the frameworks' adapters share."""

from agentkit.chat.convention import ChatInput, Message, Reply, text_of
from agentkit.chat.convention import Resume as Resume  # a stored checkpoint may name the class by this module

__all__ = ["ChatInput", "Message", "Reply", "text_of"]

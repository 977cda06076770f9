"""The configured model, as the SDK takes it."""

from agents import OpenAIChatCompletionsModel
from openai import AsyncOpenAI

from agentkit.chat.models import find_endpoint


def chat_model(name: str | None = None) -> OpenAIChatCompletionsModel:
    """Speaks Chat Completions, which every compatible server has. It holds connections, so make one and share it."""
    endpoint = find_endpoint(name)
    return OpenAIChatCompletionsModel(endpoint.model, AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key))

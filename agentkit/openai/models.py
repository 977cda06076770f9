"""The configured model, as the SDK takes it."""

from dataclasses import replace
from typing import Any

from agents import ModelSettings, OpenAIChatCompletionsModel
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from agentkit.chat.models import find_endpoint
from agentkit.databricks.querying import Querying
from agentkit.openai.watching import WatchedCompletions


def chat_model(name: str | None = None) -> OpenAIChatCompletionsModel:
    """Speaks Chat Completions, which every compatible server has. It holds connections, so make one and share it."""
    endpoint = find_endpoint(name)
    http = DefaultAsyncHttpxClient(auth=Querying(endpoint.model)) if endpoint.is_on_databricks else None
    client = AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, http_client=http)
    return _ChatModel(endpoint.model, client)


class _ChatModel(WatchedCompletions, OpenAIChatCompletionsModel):
    async def _fetch_response(
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, *rest: Any, **named: Any
    ) -> Any:
        if model_settings.include_usage is None:  # the SDK asks only OpenAI's own server for it
            model_settings = replace(model_settings, include_usage=True)
        return await super()._fetch_response(system_instructions, input, model_settings, *rest, **named)

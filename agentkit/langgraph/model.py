"""The configured model, as LangChain's."""

import asyncio
from collections.abc import Awaitable, Callable

from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from agentkit.chat.models import find_endpoint


def chat_model(name: str | None = None) -> ChatOpenAI:
    """The model `name`, by default `AGENTKIT_MODEL`. Raises `SetupError`, naming any setting that is missing."""
    endpoint = find_endpoint(name)
    return ChatOpenAI(
        model=endpoint.model,
        base_url=endpoint.base_url,
        api_key=SecretStr(endpoint.api_key) if isinstance(endpoint.api_key, str) else _blocking(endpoint.api_key),
        # LangChain chooses the API by the model's name, which says nothing of what another server offers.
        use_responses_api=None if endpoint.base_url.startswith("https://api.openai.com/") else False,
    )


def _blocking(token: Callable[[], Awaitable[str]]) -> Callable[[], str]:
    """Given an async function, LangChain refuses `invoke`, which a graph's sync nodes call. This runs in a thread."""

    async def ask() -> str:
        return await token()

    return lambda: asyncio.run(ask())

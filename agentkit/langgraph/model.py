"""The configured model, as LangChain's."""

import asyncio
import os
import warnings
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai import DefaultAsyncHttpxClient, DefaultHttpxClient
from pydantic import SecretStr

from agentkit.chat.adapting import MALFORMED
from agentkit.chat.completions import sendable_arguments, split_content
from agentkit.chat.models import find_endpoint
from agentkit.databricks.querying import Querying

_LISTED_CONTENT = r"Pydantic serializer warnings:\n.*field_name='content'.*input_type=list\]\)$"


def chat_model(name: str | None = None) -> ChatOpenAI:
    """The model `name`, by default `AGENTKIT_MODEL`. Raises `SetupError`, naming any setting that is missing."""
    endpoint = find_endpoint(name)
    # LangChain would warn of each chunk whose content is a list of parts, and quote it, before `_ChatModel` sees it.
    warnings.filterwarnings("ignore", _LISTED_CONTENT, UserWarning, "pydantic")
    return _ChatModel(
        model=endpoint.model,
        base_url=endpoint.base_url,
        api_key=SecretStr(endpoint.api_key) if isinstance(endpoint.api_key, str) else _blocking(endpoint.api_key),
        # LangChain chooses the API by the model's name, which says nothing of what another server offers.
        use_responses_api=None if endpoint.base_url.startswith("https://api.openai.com/") else False,
        stream_usage=True,
        **(_clients_for_workspace(endpoint.model) if endpoint.is_on_databricks else {}),
    )


def _clients_for_workspace(name: str) -> dict[str, Any]:
    auth = Querying(name)
    # LangChain refuses its own setting for a proxy beside a client, so the clients take that over.
    proxy = os.environ.get("OPENAI_PROXY") or None
    return {
        "http_client": DefaultHttpxClient(auth=auth, proxy=proxy),
        "http_async_client": DefaultAsyncHttpxClient(auth=auth, proxy=proxy),
        "openai_proxy": None,
    }


class _ChatModel(ChatOpenAI):
    """`ChatOpenAI` knows only OpenAI's own server. It drops others' reasoning, and sends their lists of parts back."""

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk | None:
        delta = next((choice.get("delta") for choice in chunk.get("choices") or ()), None) or {}
        text, reasoning = split_content(delta)
        if delta:
            delta["content"] = text or delta.get("refusal")
        converted = super()._convert_chunk_to_generation_chunk(chunk, default_chunk_class, base_generation_info)
        if converted and reasoning:
            converted.message.additional_kwargs["reasoning_content"] = reasoning
        return converted

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        for generation in result.generations:
            if isinstance((message := generation.message).content, list):
                message.content, reasoning = split_content({"content": message.content})
                generation.text = message.content
                if reasoning:
                    message.additional_kwargs["reasoning_content"] = reasoning
        return result

    def _get_request_payload(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(*arguments, **options)
        if "messages" in payload:
            payload["messages"] = list(_sendable(payload["messages"]))
        return payload


def _sendable(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A `ToolNode` passes over a malformed call, and a request in which a call has no result is refused."""
    answered = {message.get("tool_call_id") for message in messages}
    for message in messages:
        if message["role"] == "assistant" and isinstance(message["content"], list):
            message["content"], _ = split_content(message)
        yield message
        for call in message.get("tool_calls", ()):
            if (arguments := sendable_arguments(call["function"]["arguments"])) != call["function"]["arguments"]:
                call["function"] = {**call["function"], "arguments": arguments}
                if call["id"] not in answered:
                    yield {"role": "tool", "tool_call_id": call["id"], "content": MALFORMED}


def _blocking(token: Callable[[], Awaitable[str]]) -> Callable[[], str]:
    """Given an async function, LangChain refuses `invoke`, which a graph's sync nodes call. This runs in a thread."""

    async def ask() -> str:
        return await token()

    return lambda: asyncio.run(ask())

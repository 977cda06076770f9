"""Which model an agent calls: one behind any OpenAI-compatible endpoint, or one in a Databricks workspace."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from agentkit.databricks.models import GATEWAY, SERVING, is_service, read_name
from agentkit.databricks.workspace import workspace_client
from agentkit.errors import SetupError
from agentkit.settings import read_variable

_ON_DATABRICKS = "databricks:"
_OPENAI = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    """What OpenAI's client needs. It calls an `api_key` that is a function before every request."""

    model: str
    base_url: str
    api_key: str | Callable[[], Awaitable[str]] = field(repr=False)
    is_on_databricks: bool = False
    """If so, the client's requests should pass through `agentkit.databricks.querying`."""


def find_endpoint(model: str | None = None) -> Endpoint:
    """From the environment or `.env`. Raises `SetupError`, naming whatever is missing."""
    if not (model := model or read_variable("AGENTKIT_MODEL")):
        raise SetupError(
            "No model is configured. Set AGENTKIT_MODEL, in .env or the environment, to a model's name (with "
            "OPENAI_API_KEY, or OPENAI_BASE_URL for another server), or to databricks:/NAME for one on Databricks."
        )
    if model.startswith(_ON_DATABRICKS):
        return _in_workspace(read_name(model.removeprefix(_ON_DATABRICKS)))
    url = read_variable("OPENAI_BASE_URL").rstrip("/").removesuffix("/chat/completions") or _OPENAI
    if not url.lower().startswith(("http://", "https://")):
        raise SetupError("OPENAI_BASE_URL must start with http:// or https://, as in http://localhost:8080/v1.")
    key = read_variable("OPENAI_API_KEY")
    if url == _OPENAI and not key:
        raise SetupError(
            f'The model "{model}" needs OPENAI_API_KEY, or OPENAI_BASE_URL if it is not OpenAI\'s. '
            f"If it is on Databricks, set AGENTKIT_MODEL to databricks:/{model}."
        )
    return Endpoint(model, url, key or "none")  # a local server needs no key, but the client insists on one


def _in_workspace(name: str) -> Endpoint:
    config = workspace_client().config

    async def credential() -> str:
        # The SDK keeps its token, and blocks when it has to renew it.
        return (await asyncio.to_thread(config.authenticate))["Authorization"].removeprefix("Bearer ")

    return Endpoint(name, config.host + (GATEWAY if is_service(name) else SERVING), credential, is_on_databricks=True)

"""The check of the model: one short request, sent where the agent would send its own."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import httpx

from agentkit.chat.models import Endpoint, find_endpoint
from agentkit.config.project import Project
from agentkit.databricks.models import check_model, successor_after
from agentkit.doctor.checks import Caution, Skip, first_line
from agentkit.errors import SetupError
from agentkit.settings import read_variable

if TYPE_CHECKING:
    from databricks.sdk import WorkspaceClient

_ON_DATABRICKS = "databricks:"
_MESSAGES = [{"role": "user", "content": "Reply with one word."}]
_LONGEST_REFUSAL = 64 * 1024


@dataclass(frozen=True)
class _Refusal:
    status: int
    body: str


def is_on_databricks() -> bool:
    return read_variable("AGENTKIT_MODEL").startswith(_ON_DATABRICKS)


def look_up(client: "WorkspaceClient") -> None:
    """Explains a wrong name better than the refusal of a request would."""
    check_model(client, read_variable("AGENTKIT_MODEL").removeprefix(_ON_DATABRICKS))


def check(project: Project, hide: Callable[[str], None]) -> str:
    """A list of models would prove less: some servers show it to any key, and others serve names that it lacks."""
    endpoint = _configured(project)
    key = asyncio.run(_key_of(endpoint))
    hide(key)
    if not (key.isascii() and key.isprintable()):
        raise SetupError("OPENAI_API_KEY holds a character that no key has. Copy it anew.")
    try:
        hide(httpx.URL(endpoint.base_url).password)
    except httpx.InvalidURL:  # its text may quote a password
        raise SetupError("OPENAI_BASE_URL is malformed. Write it as in http://localhost:8080/v1.") from None
    refusal = _ask(endpoint, key)
    if refusal is None:
        return f"{_describe(endpoint)} answers"
    successor = endpoint.is_on_databricks and successor_after(endpoint.model, refusal.status, refusal.body)
    if not successor:
        raise _explain(endpoint, refusal)
    replacement = find_endpoint(f"{_ON_DATABRICKS}/{successor}")
    if refusal := _ask(replacement, key):
        raise _explain(replacement, refusal)
    raise Caution(
        f"The endpoint {endpoint.model} has ended, so {successor} answers in its place. "
        f"Set AGENTKIT_MODEL to databricks:/{successor}."
    )


def _configured(project: Project) -> Endpoint:
    if read_variable("AGENTKIT_MODEL"):
        return find_endpoint()
    if project.agent.framework == "plain":
        raise Skip("AGENTKIT_MODEL is not set.")
    try:
        return find_endpoint()
    except SetupError as error:
        raise Caution(f"{error} Unless your code chooses the model, the server will not start.") from None


async def _key_of(endpoint: Endpoint) -> str:
    return endpoint.api_key if isinstance(endpoint.api_key, str) else await endpoint.api_key()


def _describe(endpoint: Endpoint) -> str:
    return f'"{endpoint.model}" at {httpx.URL(endpoint.base_url).copy_with(userinfo=b"", query=None)}'


def _ask(endpoint: Endpoint, key: str) -> _Refusal | None:
    """Hangs up at the first piece of the reply, because servers do not agree on how to limit its length."""
    try:
        with httpx.stream(
            "POST",
            f"{endpoint.base_url}/chat/completions",
            json={"model": endpoint.model, "messages": _MESSAGES, "stream": True},
            headers={"Authorization": f"Bearer {key}"},
            timeout=None,  # the check as a whole has a limit
            follow_redirects=True,
        ) as response:
            if not response.is_success:
                return _Refusal(response.status_code, next(response.iter_text(_LONGEST_REFUSAL), ""))
            first = next((line[5:] for line in response.iter_lines() if line.startswith("data:")), "")
    except httpx.HTTPError as error:
        cure = "your network" if endpoint.is_on_databricks else "OPENAI_BASE_URL, and that its server is running"
        reason = first_line(error) or type(error).__name__
        raise SetupError(f"Cannot reach the model {_describe(endpoint)}: {reason}. Check {cure}.") from None
    if _object_in(first).get("error"):
        raise SetupError(f"The model {_describe(endpoint)} failed: {_words_of(first)}. See its server's log.")
    if "choices" not in _object_in(first):
        raise SetupError(
            f"The reply for {_describe(endpoint)} is not a stream of Chat Completions. "
            "Check the server's address, which usually ends in /v1."
        )
    return None


def _explain(endpoint: Endpoint, refusal: _Refusal) -> Exception:
    status, words = refusal.status, _words_of(refusal.body)
    problem = f"The model {_describe(endpoint)} answered HTTP {status}" + (f": {words}." if words else ".")
    if "v1/responses" in words:
        return Caution(f"{problem} Only an agent that calls OpenAI's Responses API can use it.")
    if status in (401, 403):
        cure = "Have its owner let you query it." if endpoint.is_on_databricks else "Check OPENAI_API_KEY."
    elif status == 429:
        cure = "Check your quota and rate limits, or try again later."
    elif status >= 500:
        cure = "Try again later, or see its server's log."
    elif endpoint.is_on_databricks:
        cure = "Check that AGENTKIT_MODEL names a chat model."
    else:
        cure = "Check AGENTKIT_MODEL, and OPENAI_BASE_URL, which usually ends in /v1."
    return SetupError(f"{problem} {cure}")


def _words_of(body: str) -> str:
    """OpenAI's message is under `error`, and Databricks' at the top. A page of HTML is left out."""
    reply = _object_in(body)
    error = reply.get("error") or reply
    return str(error.get("message") or "" if isinstance(error, dict) else error).strip().rstrip(".")


def _object_in(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}

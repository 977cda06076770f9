"""Suits the requests of OpenAI's client to a workspace. Needs `httpx2`, which that client brings."""

import json
import logging
import re
from collections.abc import AsyncGenerator, Generator
from dataclasses import dataclass, replace
from typing import Any

import httpx2

from agentkit.databricks.models import GATEWAY, SERVING, successor_after

log = logging.getLogger("agentkit")

# The frameworks send these unasked, and a reply is as good without them. Some of Databricks' models refuse them.
_HINTS = frozenset({"stream_options", "strict"})


@dataclass(frozen=True)
class _Manner:
    """How a request differs from the one that the client made."""

    service: str | None = None
    """The model service that is asked in place of a serving endpoint."""
    left_out: frozenset[str] = frozenset()

    def apply(self, request: httpx2.Request) -> httpx2.Request:
        if self == _Manner():
            return request
        url, body = request.url, self._without_hints(json.loads(request.content))
        for tool in body.get("tools") or ():
            if "function" in tool:
                tool["function"] = self._without_hints(tool["function"])
        if self.service:
            url, body["model"] = url.copy_with(path=url.path.replace(SERVING, GATEWAY, 1)), self.service
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        return httpx2.Request(request.method, url, headers=headers, json=body, extensions=request.extensions)

    def _without_hints(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in self.left_out}


class Querying(httpx2.Auth):
    """Sends a request again if the workspace's refusal says how, and keeps to the manner that worked.

    Neither a model's name nor any API tells beforehand what a workspace will refuse. A serving endpoint is used for as
    long as it answers, because its grants, limits and guardrails do not carry over to the gateway.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._manner = _Manner()

    def sync_auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        manner: _Manner | None = self._manner
        while manner:
            response = yield manner.apply(request)
            if response.is_error:
                response.read()
            manner = self._after(manner, response)

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        manner: _Manner | None = self._manner
        while manner:
            response = yield manner.apply(request)
            if response.is_error:
                await response.aread()
            manner = self._after(manner, response)

    def _after(self, manner: _Manner, response: httpx2.Response) -> _Manner | None:
        """The manner to try next, if any. No change is made twice, so the tries end."""
        if not response.is_error:
            if manner.service and not self._manner.service:
                log.warning("The endpoint %s has ended, so %s is used in its place.", self._name, manner.service)
            self._manner = manner
            return None
        if response.status_code == 400:
            refused = {hint for hint in _HINTS - manner.left_out if re.search(rf"\b{hint}\b", response.text)}
            return replace(manner, left_out=manner.left_out | refused) if refused else None
        if not manner.service and (successor := successor_after(self._name, response.status_code, response.text)):
            return replace(manner, service=successor)
        return None

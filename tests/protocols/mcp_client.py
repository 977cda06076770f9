"""The official MCP client, behind a load balancer that has no sticky sessions."""

import json
from contextlib import asynccontextmanager
from itertools import cycle

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.support.calls import API, script

PATH = "/api/mcp"
MODERN, LEGACY = "auto", "legacy"
SETTINGS = {"app": "tests.protocols.mcp_agent:app", "protocols": "mcp", "trust_proxy": True}


class InTurn(httpx2.AsyncHTTPTransport):
    def __init__(self, ports):
        super().__init__(verify=False, limits=httpx2.Limits(max_keepalive_connections=0))
        self._ports = cycle(ports)

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(port=next(self._ports))
        return await super().handle_async_request(request)


@asynccontextmanager
async def connect(servers, mode, *, user="ann", query="", headers=None, ports=None, **options):
    """`ports` may be any iterable, and is read one request at a time."""
    transport = InTurn(ports or [server.port for server in servers])
    headers = {"X-Forwarded-User": user, **(headers or {})}
    async with httpx2.AsyncClient(transport=transport, headers=headers, timeout=30, trust_env=False) as http:
        streams = streamable_http_client(f"{servers[0].url}{PATH}{query}", http_client=http)
        async with Client(streams, mode=mode, read_timeout_seconds=60, **options) as client:
            yield client


async def call(client, tool="agent", **arguments):
    """Returns the structured content, which must agree with the rest of the result."""
    result = await client.call_tool(tool, arguments)
    content = result.structured_content
    assert result.is_error == (content["status"] in ("failed", "cancelled"))
    assert not content["text"] or result.content[0].text == content["text"]
    return content


def scripted(*actions, **rest):
    return json.dumps(script(*actions, **rest))


def turns(server, session_id, user="ann"):
    """The session's invocations in the native API, oldest first."""
    reply = server.http.get(API, params={"session_id": session_id}, headers={"X-Forwarded-User": user})
    return reply.json()["invocations"][::-1]


class User:
    """An elicitation callback that always replies alike."""

    def __init__(self, action="accept", **content):
        self.asked = []
        self._reply = types.ElicitResult(action=action, content=content or None)

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return self._reply

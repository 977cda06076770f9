"""A test's HTTP client. It reaches the application without a socket, through its middleware and its checks."""

from typing import Any, cast

import httpx

from agentkit.server import DurableAgentServer
from agentkit.testing.host import USER_TOKEN
from agentkit.testing.rig import Rig


def http_client(app: DurableAgentServer, rig: Rig) -> httpx.Client:
    headers = {}
    if secret := app.settings.api_token:
        headers["Authorization"] = f"Bearer {secret.get_secret_value()}"
    if app._acts_as_user:
        headers["X-Forwarded-Access-Token"] = USER_TOKEN
    return httpx.Client(base_url="http://testserver", headers=headers, transport=_InProcess(app, rig), trust_env=False)


class _InProcess(httpx.BaseTransport):
    def __init__(self, app: DurableAgentServer, rig: Rig) -> None:
        self._transport = httpx.ASGITransport(cast(Any, app))
        self._rig = rig

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        try:
            return self._rig.call(self._send(request))
        except TimeoutError:
            doings = self._rig.describe()
            raise TimeoutError(f"{request.url.path} did not answer in time (patience).\n{doings}") from None

    async def _send(self, request: httpx.Request) -> httpx.Response:
        reply = await self._transport.handle_async_request(request)
        body = b"".join([chunk async for chunk in reply.aiter_raw()])
        return httpx.Response(reply.status_code, headers=reply.headers, stream=httpx.ByteStream(body))

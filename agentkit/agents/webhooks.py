"""Posts an invocation to its webhook once it has ended, as Standard Webhooks describes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any

import httpx
import msgspec
from standardwebhooks import Webhook

from agentkit.agents.agent import Agent
from agentkit.agents.notices import read_subject
from agentkit.api.replies import describe
from agentkit.config.webhook_urls import allowed_url
from agentkit.context import InvocationContext
from agentkit.errors import AgentError
from agentkit.retry import Retry
from agentkit.settings import Settings
from agentkit.store.agents import WEBHOOK
from agentkit.telemetry import spans
from agentkit.telemetry.metrics import Metrics

_SECONDS_FOR_A_REPLY = 15
_AT_ONCE = 1024
_AT_ONCE_PER_RECEIVER = 16
# The tries end with the delivery's timeout, which is a day: see notice_options() in SQL.
_RETRY = Retry(attempts=1000, delay=1, max_delay=3600)


class NotDelivered(Exception):
    """Worth another try. `Retry` finds a `Retry-After` among the headers."""

    def __init__(self, reason: str, headers: httpx.Headers | None = None) -> None:
        super().__init__(reason)
        self.headers = headers


@asynccontextmanager
async def webhook_agent(settings: Settings, metrics: Metrics) -> AsyncIterator[Agent]:
    assert settings.webhook_secret
    signer = Webhook(settings.webhook_secret.get_secret_value())
    agent = Agent(WEBHOOK, retry=_RETRY, max_active=_AT_ONCE, max_active_per_owner=_AT_ONCE_PER_RECEIVER, public=False)

    @agent.recover
    @agent.invoke
    async def deliver(input: dict[str, Any], context: InvocationContext) -> dict[str, int]:
        context._attempt.slot.lend()  # the caps bound deliveries, and a slow receiver must hold no slot
        try:
            url = allowed_url(input["url"], settings.webhook_urls)  # submit() cannot check it, and settings change
        except ValueError as error:
            raise AgentError("WEBHOOK_NOT_ALLOWED", f"The webhook {error}.", 422) from None
        try:
            status = await _post(client, await _signed_request(url, signer, context))
        except (NotDelivered, AgentError) as error:
            metrics.deliveries["failed"].add()
            await context.emit({"type": "webhook.failed", "reason": str(error)})
            raise
        metrics.deliveries["delivered"].add()
        return {"status": status}

    async with httpx.AsyncClient(limits=httpx.Limits(max_connections=None)) as client:
        yield agent


async def _signed_request(url: str, signer: Webhook, context: InvocationContext) -> httpx.Request:
    subject, claim = await read_subject(context, ["output"]), context._attempt.claim
    body = msgspec.json.encode(
        {"type": "invocation.finished", "timestamp": subject.finished_at, "data": describe(subject)}
    )
    id, now = claim.origin.id if claim.origin else claim.id, datetime.now(timezone.utc)
    headers = {
        "content-type": "application/json",
        "user-agent": "AgentKit",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(id, now, body.decode()),
        **(spans.current_context() or claim.trace or {}),
    }
    return httpx.Request("POST", url, headers=headers, content=body)


async def _post(client: httpx.AsyncClient, request: httpx.Request) -> int:
    """The reply's body is never read, so its size and its pace do not matter."""
    request.extensions["timeout"] = httpx.Timeout(None).as_dict()  # those are for each read, which a trickle would pass
    try:
        reply = await asyncio.wait_for(client.send(request, stream=True), _SECONDS_FOR_A_REPLY)
    except asyncio.TimeoutError:
        raise NotDelivered(f"The receiver did not answer within {_SECONDS_FOR_A_REPLY} s.") from None
    except httpx.HTTPError as error:
        raise NotDelivered(f"The receiver could not be reached ({type(error).__name__}).") from error
    await reply.aclose()
    if reply.status_code == HTTPStatus.GONE:
        raise AgentError("WEBHOOK_GONE", "The receiver answered 410, so it is not tried again.", 410)
    if not reply.is_success:
        raise NotDelivered(f"The receiver answered {reply.status_code}.", reply.headers)
    return reply.status_code

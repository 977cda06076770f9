"""What a route asks of the engine, with each way of failing turned into the error that the client gets."""

from collections.abc import Sequence
from typing import Any, cast
from uuid import UUID

from litestar.types import Scope

from agentkit.api.access import credential_of, owner_of
from agentkit.api.parsing import AnyRequest, not_found
from agentkit.api.watch import DisconnectWatch
from agentkit.engine.intake import PendingRequest
from agentkit.engine.streams.subscription import Subscription
from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.store.errors import Unavailable
from agentkit.store.functions import Part
from agentkit.store.records import Invocation, Request

_REFUSALS = {
    "conflict": ("ID_CONFLICT", "That id was already used with another input or session_id.", 409),
    "busy": ("SESSION_BUSY", "The session has unfinished work, and on_busy is reject.", 409),
    "full": ("QUEUE_FULL", "More invocations are waiting than max_queued allows. Try again later.", 429),
}


def running_worker(scope: Scope) -> Worker | None:
    worker: Worker | None = cast(Any, scope["litestar_app"])._worker
    return worker


def worker_of(request: AnyRequest) -> Worker:
    worker = running_worker(request.scope)
    if worker is None:
        raise AgentError("UNAVAILABLE", "The server has not started: its ASGI lifespan has to run.", 503)
    return worker


async def accept(worker: Worker, scope: Scope, request: Request, subscription: Subscription | None) -> PendingRequest:
    """Stores the request, or raises and detaches the subscription. Only here does a user's token reach the engine."""
    try:
        if worker.intake.closed:
            raise draining()
        credential = credential_of(scope)
        if credential and not worker.can_pin:
            raise draining() if worker.draining else Unavailable("no heartbeat of this worker is on record yet")
        accepted = await worker.intake.accept(request, subscription, credential)
        if accepted.verdict in _REFUSALS:
            raise AgentError(*_REFUSALS[accepted.verdict])
    except BaseException:
        if subscription:
            worker.feed.detach(subscription)
        raise
    return accepted


async def wait_for_end(worker: Worker, request: AnyRequest, subscription: Subscription) -> Invocation:
    """Returns the finished invocation, and detaches the subscription."""
    try:
        with DisconnectWatch(request.receive, subscription):
            if not await subscription.wait_for_end():
                raise draining()
    finally:
        worker.feed.detach(subscription)
    return subscription.invocation or await read(worker, subscription.key, ["output"])


async def find(request: AnyRequest, id: UUID, include: Sequence[Part] = ()) -> Invocation:
    invocation = await worker_of(request).store.reads.find_invocation(id, owner_of(request.scope), include)
    if invocation is None:
        raise not_found()
    return invocation


async def read(worker: Worker, key: int, include: Sequence[Part] = ()) -> Invocation:
    invocation = await worker.store.reads.read_invocation(key, include)
    if invocation is None:
        raise not_found()
    return invocation


def follow(worker: Worker, invocation: Invocation, after: int | None) -> Subscription:
    subscription = worker.feed.subscription(after)
    worker.feed.attach(subscription, invocation.key)
    subscription.advance(invocation.last_event_id, ended=invocation.finished_at is not None)
    return subscription


def draining() -> AgentError:
    return AgentError("DRAINING", "This server is shutting down. Send the same request again.", 503)

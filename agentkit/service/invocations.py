"""One owner's invocations: starting, finding, following, signalling and cancelling them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias, TypeVar
from uuid import UUID

from agentkit.databricks.request_auth import UserCredential
from agentkit.engine.intake import Overloaded, PendingRequest
from agentkit.engine.streams import subscription
from agentkit.engine.worker import Worker
from agentkit.errors import AgentError
from agentkit.service.agents import is_reachable, require_agent
from agentkit.service.options import Options
from agentkit.store.agents import ON_FINISH, WEBHOOK, LiveAgent
from agentkit.store.budgets import Hold, current_owner
from agentkit.store.errors import Unavailable
from agentkit.store.functions import Functions, Part
from agentkit.store.journals import Signal
from agentkit.store.records import Invocation, Json, Page, Request, Selection, TraceContext
from agentkit.telemetry import spans

Subscription: TypeAlias = subscription.Subscription
T = TypeVar("T")

_PAGE_BYTES = 4 * 1024 * 1024
_REFUSALS = {
    "conflict": ("ID_CONFLICT", "That id was already used with another input, session_id or agent.", 409),
    "busy": ("SESSION_BUSY", "The session has unfinished work, and on_busy is reject.", 409),
    "full": ("QUEUE_FULL", "More invocations are waiting than max_queued allows. Try again later.", 429),
    "crowded": ("QUEUE_FULL", "You have as many invocations waiting as max_queued_per_owner allows.", 429),
    "purged": ("NOT_FOUND", "There is no invocation with the id in retry_of, or none for it to report.", 404),
    "pending": ("NOT_RETRYABLE", "That notice is being sent again already.", 409),
}
_SIGNAL_REFUSALS = {
    "unknown": ("NOT_FOUND", "There is no invocation with that id.", 404),
    "finished": ("ALREADY_FINISHED", "The invocation has ended, and takes no more signals.", 409),
    "conflict": ("ID_CONFLICT", "That id was already used for a signal with another name or value.", 409),
    "forbidden": ("FORBIDDEN", "The invocation takes this signal only from an operator.", 403),
    "full": ("TOO_MANY_SIGNALS", "An invocation takes at most 10,000 signals.", 409),
}
_OVERLOADED = ("OVERLOADED", "Too many requests are waiting to be stored. Send this one again later.", 503)
_UNKNOWN_REFUSAL = ("UNAVAILABLE", "A newer release's schema has refused the request. Send it again later.", 503)


class Invocations:
    """Made for each request, and closed when that is answered. Whoever gets a subscription must `unsubscribe`."""

    __slots__ = (
        "_credential",
        "_worker",
        "body_hold",
        "by_operator",
        "owner",
        "reaches_private",
        "reply_hold",
        "settings",
        "trace",
    )

    def __init__(self, worker: Worker, owner: str, credential: UserCredential | None) -> None:
        self.owner = owner
        self.settings = worker.settings
        self.by_operator = False
        """Whether the caller is an operator, which is recorded on what it starts and sends."""
        self.reaches_private = False
        """Whether the caller may name an agent that is not public."""
        self.trace: TraceContext | None = None
        """The request's, if the transport has found one."""
        self._worker = worker
        self._credential = credential
        self.body_hold = Hold(worker.store.budgets.bodies, owner)
        """The transport takes room here before it reads a large request."""
        self.reply_hold = Hold(worker.store.budgets.replies, owner)
        """Covers the latest large value that was read."""
        current_owner.set(owner)

    def close(self) -> None:
        self._credential = None  # an idle connection keeps its last request, and so this
        self.body_hold.release()
        self.reply_hold.release()

    async def accept(self, request: Request, subscription: Subscription | None = None) -> PendingRequest:
        """Stores the request, or raises and ends the subscription. Only here does a credential reach the engine."""
        worker = self._worker
        try:
            if worker.intake.closed:
                raise draining()
            resends_webhook = request.agent == WEBHOOK and request.retry_of
            if not resends_webhook:
                self._require_runnable(request.agent or "")
            if self.by_operator and not request.retry_of:
                request.by_operator = True
            if trace := spans.context_of_request(self.trace):
                request.trace = trace
            accepted = await worker.intake.accept(request, subscription, None if resends_webhook else self._credential)
            if accepted.verdict not in ("created", "existing"):
                raise AgentError(*_REFUSALS.get(accepted.verdict, _UNKNOWN_REFUSAL))
        except BaseException as error:
            if subscription:
                self.unsubscribe(subscription)
            if isinstance(error, Overloaded):
                raise AgentError(*_OVERLOADED) from None
            raise
        finally:
            self.body_hold.release()
        return accepted

    def agents(self) -> Sequence[LiveAgent]:
        """Those that the caller may name."""
        return [live for name, live in sorted(self._worker.roster.live.items()) if self.may_name(name)]

    def may_name(self, agent: str) -> bool:
        return is_reachable(self._worker.roster, agent, self.reaches_private)

    async def retry_request(self, id: UUID, old_id: UUID, options: Options) -> Request:
        """For `accept`. It can be repeated even after the old invocation has been purged."""
        old = await self.look_up(old_id, ["input"])
        if old and old.status not in ("failed", "cancelled"):
            message = f"Only a failed or cancelled invocation can be retried, and this one is {old.status}."
            raise AgentError("NOT_RETRYABLE", message, 409)
        source = old or await self.look_up(id, ["input"])
        if source is None or source.input is None:
            raise AgentError(*_REFUSALS["purged"])
        inherited = {"session_id": source.session_id, "metadata": source.metadata, "agent": source.agent}
        request = options.model_copy(update=inherited).request(id, self.owner, source.input, self.settings)
        request.retry_of, request.retried_key = old_id, old.key if old else 0
        # The input is the old caller's. An operator who runs it again does not vouch for it, as for a forged approval.
        if self.by_operator and source.by_operator:
            request.by_operator = True
        return request

    async def signal(self, invocation_id: UUID, id: UUID, name: str, value: Json) -> None:
        if self._worker.intake.closed:
            raise draining()
        signal = Signal(invocation_id, self.owner, id, name, value, self.by_operator)
        try:
            verdict = await self._worker.intake.signal(signal)
        except Overloaded:
            raise AgentError(*_OVERLOADED) from None
        if verdict not in ("created", "existing"):
            raise AgentError(*_SIGNAL_REFUSALS.get(verdict, _UNKNOWN_REFUSAL))

    async def look_up(self, id: UUID, include: Sequence[Part] = ()) -> Invocation | None:
        found = await self._read(lambda reads: reads.find_invocation(id, self.owner, self._parts(include)))
        return None if found and found.agent == ON_FINISH else found  # the application's own business

    async def find(self, id: UUID, include: Sequence[Part] = ()) -> Invocation:
        return _required(await self.look_up(id, include))

    async def read(self, key: int, include: Sequence[Part] = ()) -> Invocation:
        """`key` is one that another method has given, and so is this owner's."""
        return _required(await self._read(lambda reads: reads.read_invocation(key, self._parts(include))))

    async def list(
        self, selection: Selection, include: Sequence[Part], from_key: int | None, limit: int, all_owners: bool = False
    ) -> Page:
        """The transport must have checked that a caller who asks for `all_owners` is an operator."""
        owner = None if all_owners else self.owner
        if selection.agent == ON_FINISH:
            return Page([], None)
        return await self._read(
            lambda reads: reads.list_invocations(owner, selection, include, from_key, limit, _PAGE_BYTES)
        )

    async def cancel(self, invocation: Invocation, include: Sequence[Part]) -> Invocation:
        """Returns it as it has ended, whether by this call or before."""
        if not invocation.finished_at:
            await self._worker.intake.cancel(self.owner, invocation.key)
        return await self.read(invocation.key, include)

    def subscribe(self, after: int | None) -> Subscription:
        """For `accept`. It follows the events after that id or, with None, only waits for the end."""
        return self._worker.feed.subscription(after, self.reply_hold)

    def follow(self, invocation: Invocation, after: int) -> Subscription:
        subscription = self.subscribe(after)
        self._worker.feed.attach(subscription, invocation.key)
        subscription.advance(invocation.last_event_id, ended=invocation.finished_at is not None)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        self._worker.feed.detach(subscription)

    async def wait_for_end(self, subscription: Subscription) -> Invocation:
        """Returns the finished invocation, and ends the subscription."""
        try:
            if not await subscription.wait_for_end():
                raise draining()
        finally:
            self.unsubscribe(subscription)
        return subscription.invocation or await self.read(subscription.key, ["output"])

    def why_cut_short(self) -> AgentError:
        """For events that stopped before the final one: the server is leaving, or the invocation was purged."""
        return draining() if self._worker.draining else not_found()

    def _parts(self, include: Sequence[Part]) -> Sequence[Part]:
        return [*include, "tracebacks"] if self.by_operator else include

    def _require_runnable(self, agent: str) -> None:
        worker = self._worker
        require_agent(worker.roster, agent, private_too=self.reaches_private)
        if self._credential and not worker.can_pin:
            raise draining() if worker.draining else Unavailable("no heartbeat of this worker is on record yet")
        if self._credential and agent not in worker.roster.duties:
            raise AgentError("UNAVAILABLE", "Only a newer server can run this agent as its user. Send it again.", 503)

    async def _read(self, read: Callable[[Functions], Awaitable[T]]) -> T:
        return await self._worker.store.reads.read_within(self.reply_hold, read)


def draining() -> AgentError:
    return AgentError("DRAINING", "This server is shutting down. Send the same request again.", 503)


def not_found() -> AgentError:
    return AgentError("NOT_FOUND", "There is no invocation with that id.", 404)


def _required(invocation: Invocation | None) -> Invocation:
    if invocation is None:
        raise not_found()
    return invocation

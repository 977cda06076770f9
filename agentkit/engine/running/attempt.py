"""One run of a handler."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from agentkit.engine.roster import Roster
from agentkit.engine.running import outcomes
from agentkit.engine.running.outbox import Outbox
from agentkit.engine.running.pins import Pins
from agentkit.engine.running.slots import Slot
from agentkit.engine.running.step_threads import StepThreads
from agentkit.engine.running.stored_steps import StoredSteps
from agentkit.engine.running.stuck import SECONDS_TO_STOP, StuckHandlers
from agentkit.engine.running.writer import Writer
from agentkit.engine.streams.feed import PAGE_BYTES
from agentkit.engine.waiting.echoes import Echoes
from agentkit.engine.waiting.journal import Journal
from agentkit.engine.waiting.post import Post
from agentkit.engine.waiting.waits import Waits
from agentkit.errors import AttemptEnded
from agentkit.settings import Settings
from agentkit.store.budgets import SMALL_BYTES, Budget, Hold, current_owner
from agentkit.store.errors import Contended, Strained, Unavailable
from agentkit.store.functions import Functions
from agentkit.store.journals import Update, UpdateReply
from agentkit.store.memory import Change, MemoryFunctions
from agentkit.store.records import Claim, Event, Fence, GraphRow, Invocation, Json, Outcome, Step, Suspension
from agentkit.telemetry.logs import current_claim, current_secret, logging_for

log = logging.getLogger("agentkit")

T = TypeVar("T")

_SECONDS_OF_HOLDING_INPUT = 10
_SECONDS_FOR_NEIGHBOURS = 5
_TRIES_UNDER_STRAIN = 20
_BYTES_PER_PARSED_VALUE = 64


@dataclass(frozen=True)
class Services:
    """What all of a worker's attempts share."""

    settings: Settings
    handler: "Callable[[Any, Attempt], Awaitable[Any]]"
    roster: Roster
    writer: Writer
    post: Post
    reads: Functions
    spare: Functions
    memory: MemoryFunctions
    pins: Pins
    inputs: Budget
    step_threads: StepThreads
    stuck: StuckHandlers
    neighbours: Callable[[], int]
    """How many other attempts the worker runs."""
    on_end: "Callable[[Attempt, Outcome | Suspension | None], None]"
    """Called once, when the handler has stopped and its events are committed. An abandoned attempt has no outcome."""


class Attempt:
    # `agentkit.testing` sets these two before the handler starts.
    suspends_at_once = False
    on_step_stored: Callable[[str], None] | None = None

    def __init__(self, claim: Claim, slot: Slot, services: Services) -> None:
        self.claim = claim
        self.slot = slot
        self.fence = Fence(claim.key, claim.attempt)
        self.outbox = Outbox(self.fence, claim.owner, claim.event_id, services.writer.writes.put)
        self.outbox.has_offers = claim.has_offers
        self.echoes = Echoes(self.read_events, claim.last_suspended) if claim.last_suspended else None
        """Until a replay has got past its last suspension."""
        self.suspension: Suspension | None = None
        self.steps_running = 0
        self.before_memory: Callable[[], None] | None = None
        """Hands over the changes that an adapter has put off, ahead of any other use of memory."""
        self.stand_ins: dict[asyncio.Future[Any], asyncio.Future[Any]] = {}
        """For a task that waits in a way which `is_parked` cannot follow, what it really depends on."""
        self.settings = services.settings
        self.roster = services.roster
        self.started_at = time.monotonic()
        self.abandoned = False
        self.handler_is_running = False
        self.credential = None if claim.pin is None else services.pins.take(claim.pin)
        self.step_threads = services.step_threads
        self.hold = Hold(services.inputs, claim.owner)
        """Room for a large input, until the attempt's end is stored or it has proved to be a long one."""
        self._services = services
        self._has_ended = False
        self._waits: Waits | None = None
        self._stop_timer: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._run(), name=f"invocation {claim.id}")

    def abandon(self) -> None:
        """Stops an attempt that is no longer the active one. It writes no result."""
        if not self.abandoned:
            self.abandoned = True
            if self.credential:
                self.credential.withdraw()
            if self.handler_is_running:
                self._stop_handler()
                with logging_for(self.claim):
                    log.info("Stopping the handler: it was cancelled, timed out or was handed to another worker.")
            self.outbox.fail(AttemptEnded("it was cancelled, timed out or was handed to another worker"))

    @property
    def can_suspend(self) -> bool:
        """A credential lives in this attempt's memory, and a step is never cut short."""
        return not (self.credential or self.steps_running)

    def suspend(self, suspension: Suspension) -> None:
        """Unwinds the handler. Whatever it then returns or raises, another attempt follows the wait."""
        self.suspension = suspension
        self._stop_handler()

    def keep_unwinding(self) -> None:
        """For a handler's calls from a `finally` block. Any other error would look to it like a failure."""
        if self.suspension:
            raise asyncio.CancelledError("this attempt is being suspended")

    def require_running(self) -> None:
        """While a suspension unwinds the handler, only an adapter's checkpoints are still stored."""
        if self.suspension:
            raise AttemptEnded("this attempt is being suspended, and can store nothing more")
        self.outbox.require_open()

    async def waits(self) -> Waits:
        """Made at the first use."""
        async with self.opening_waits:
            self.require_running()
            if self._waits is None:
                journal = Journal(self.fence, self._update_journal)
                if self.claim.has_history:
                    journal.load(await self.read(lambda reads: reads.read_journal(self.claim.key)))
                    self.require_running()
                self._waits = self._services.post.in_memory[self.claim.key] = Waits(self, journal)
        return self._waits

    @cached_property
    def opening_waits(self) -> asyncio.Lock:
        return asyncio.Lock()

    @cached_property
    def stored_steps(self) -> StoredSteps:
        return StoredSteps(self.claim.key, self.read)

    async def read(self, read: Callable[[Functions], Awaitable[T]]) -> T:
        return await self._patiently(partial(read, self._services.reads))

    async def read_events(self, after: int) -> list[Event]:
        return await self.read(lambda reads: reads.read_events(self.claim.key, after, PAGE_BYTES))

    async def save_step(self, name: str, result: Json) -> None:
        # A later attempt will skip this step, so what it emitted must not be lost while its result survives.
        await self.outbox.flush()
        self.outbox.require_open()
        await self._services.writer.save_step(self.claim.owner, Step(self.claim.key, self.claim.attempt, name, result))
        if self.on_step_stored:
            self.on_step_stored(name)

    async def read_scratch(self) -> list[GraphRow]:
        return await self.read(lambda reads: reads.read_scratch(self.claim.key))

    async def read_memory(self, read: Callable[[MemoryFunctions], Awaitable[T]]) -> T:
        """It sees every change that this attempt has made."""
        self.outbox.require_open()
        if self.before_memory:
            self.before_memory()
        await self.outbox.flush_changes()
        return await self._patiently(lambda: read(self._services.memory))

    async def change_memory(self, change: Change) -> Any:
        """It is committed only while this attempt is the active one."""
        if self.before_memory:
            self.before_memory()
        return await self.outbox.try_change(change)

    async def erase_batch(self, owner: str, after: int) -> int | None:
        self.outbox.require_open()
        return await self._patiently(lambda: self._services.spare.erase_batch(owner, after))

    async def _run(self) -> None:
        current_claim.set(self.claim)
        current_owner.set(self.claim.owner)
        if self.credential:
            current_secret.set(self.credential)
        elif self.claim.pin is not None:
            self._end(outcomes.of_lost_credential())
            return
        if self.claim.recovery_reason and self.claim.last_suspended < self.claim.attempt - 1:
            log.info("Recovering after a %s.", self.claim.recovery_reason)
        outcome: Outcome | Suspension | None = None
        self.handler_is_running = True
        try:
            if not self.abandoned:
                if self.claim.runs_alone:
                    await self._wait_until_alone()
                output = await self._services.handler(await self._input(), self)
                outcome = self.suspension or outcomes.of_output(output, self.settings)
        except BaseException as error:  # SystemExit, or a CancelledError that is not ours, is a failure like any other
            if not self.abandoned:
                outcome = self.suspension or self._retrying(error) or outcomes.of_exception(error, self.settings)
        self.handler_is_running = False
        self._close_waits()
        if self.credential:
            self.credential.erase()
        self.outbox.close(lambda: self._end(outcome))

    def _retrying(self, error: BaseException) -> Suspension | None:
        retry = self.roster.retries.get(self.claim.agent)
        retried = None if self.outbox.failure else outcomes.of_retried(error, retry, self.claim)
        if retried and self.credential and self.claim.pin is not None:
            self._services.pins.restore(self.claim.pin, self.credential.copy())
        return retried

    async def _update_journal(self, update: Update) -> UpdateReply:
        await self.outbox.flush()  # what led up to an entry is committed before it
        return await self._services.post.send(self.claim.owner, update)

    def _close_waits(self) -> None:
        if self._waits:
            self._waits.close()
            if self._services.post.in_memory.get(self.claim.key) is self._waits:
                del self._services.post.in_memory[self.claim.key]

    def _stop_handler(self) -> None:
        self.task.cancel()
        self._close_waits()
        self._stop_timer = self._stop_timer or self.task.get_loop().call_later(
            SECONDS_TO_STOP, self._stop_waiting_for_handler
        )

    def _stop_waiting_for_handler(self) -> None:
        if self.handler_is_running:
            with logging_for(self.claim):
                self._services.stuck.add(self.task)
            self._end(self.suspension)

    async def _wait_until_alone(self) -> None:
        """The worker starts nothing else now. Short runs that end first are spared a crash, and leave no doubt."""
        log.warning("This invocation is suspected of crashing its workers, so it is tried alone.")
        deadline = time.monotonic() + _SECONDS_FOR_NEIGHBOURS
        while self._services.neighbours() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    def _end(self, outcome: Outcome | Suspension | None) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        if self._stop_timer:
            self._stop_timer.cancel()  # or it would keep this attempt in memory
        if self.abandoned:
            outcome = None
        elif self.outbox.failure:
            message = f"An event or a checkpoint could not be stored: {self.outbox.failure}"
            outcomes.log_refusal(self.claim, message)
            outcome = outcomes.of_refusal(message)
        self._services.on_end(self, outcome)
        # These refer back to the attempt, and would keep it in memory until the garbage collector's next full round.
        self._waits = self.echoes = self.before_memory = self.on_step_stored = None
        self.__dict__.pop("stored_steps", None)

    async def _input(self) -> Any:
        """A large one waits for room in the budget, and is not kept in memory meanwhile."""
        text, self.claim.input = self.claim.input, None
        while True:
            text = text or await self._read_input()
            if len(text) <= SMALL_BYTES or self.hold.try_take(size := _size_when_parsed(text)):
                if self.hold.amount:  # a long run may be waiting for one that needs this room
                    self.task.get_loop().call_later(_SECONDS_OF_HOLDING_INPUT, self.hold.release)
                return json.loads(text)
            text = None
            await self.hold.take(size)

    async def _read_input(self) -> Json:
        def read(reads: Functions) -> Awaitable[Invocation | None]:
            return reads.read_invocation(self.claim.key, ["input"])

        stored = await self.read(lambda reads: reads.read_within(self.hold, read))
        if stored is None or stored.input is None:
            raise AttemptEnded("the invocation was purged")
        return stored.input

    async def _patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        """Waits out an outage, which is no failure of the handler's."""
        strains = 0
        while True:
            try:
                return await read()
            except (Unavailable, Contended, Strained) as error:
                strains += isinstance(error, Strained)
                if strains == _TRIES_UNDER_STRAIN:
                    raise
                self.outbox.require_open()
                await asyncio.sleep(0.25)


def _size_when_parsed(text: Json) -> int:
    """An estimate. Punctuation inside strings counts too, so it errs on the high side for prose."""
    return len(text) + _BYTES_PER_PARSED_VALUE * sum(map(text.count, ",[{"))

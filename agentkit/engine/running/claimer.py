"""Fills free slots with invocations that are ready."""

from collections.abc import Callable

from agentkit.engine.loops import Loop
from agentkit.engine.running.runner import Runner
from agentkit.engine.running.slots import Slots
from agentkit.store.batching import MAX_ROWS
from agentkit.store.errors import StoreError, Unavailable
from agentkit.store.functions import Functions


class Claimer:
    def __init__(
        self, functions: Functions, slots: Slots, runner: Runner, has_caps: bool, interval: Callable[[], float]
    ) -> None:
        self.loop = Loop(self._claim, interval)
        self.failure: StoreError | None = None
        self._functions = functions
        self._slots = slots
        self._runner = runner
        self._has_caps = has_caps
        self._short_of_slots = False

    def slots_changed(self) -> None:
        if self._short_of_slots and self._slots.free:
            self._short_of_slots = False
            self.loop.wake()

    async def _claim(self) -> None:
        try:
            await self._fill_slots()
        except StoreError as error:
            # An outage is for the link's probe to report: a single lost connection is none.
            self.failure = None if isinstance(error, Unavailable) else error
        else:
            self.failure = None

    async def _fill_slots(self) -> None:
        await self._adopt_lost_claims()
        while count := min(self._slots.free, MAX_ROWS):
            with self._slots.offer(count, to_claim=True) as offer:
                claims = await self._functions.claim_invocations(offer)
                self._runner.start(claims)
            if len(claims) < count:
                self._slots.only_for_claims = False
                return
        self._short_of_slots = True
        self._slots.only_for_claims = self._has_caps

    async def _adopt_lost_claims(self) -> None:
        """Starts what was claimed by calls whose replies never came. Each offer is settled once, so none runs twice."""
        while self._slots.in_doubt:
            offer = self._slots.in_doubt[0]
            self._runner.start(await self._functions.attempts_claimed(offer))
            self._slots.in_doubt.remove(offer)
            self._slots.settle(offer)

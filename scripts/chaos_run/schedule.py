"""Deals the faults in a seeded order. They overlap, but a replica, the pooler or Postgres suffers one at a time."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from random import Random

from tests.support.waiting import wait_until

from .faults import Faults, happens
from .replicas import Replica

SECONDS_BETWEEN = (0.4, 1.2)
SERVED_BETWEEN = 5
SECONDS_FOR_PROGRESS = 2
"""The next fault waits this long for users to be served. Not for ever, so that faults strike during outages too."""
SECONDS_TO_HEAL = 300

Job = Callable[[Random], None]
Card = dict[str, Job]
"""A fault: what to run for each target that it may strike."""


class Schedule:
    def __init__(self, seed: int, faults: Faults, served: Callable[[], int]) -> None:
        self._random = Random(f"faults {seed}")
        self._faults = faults
        self._served = served
        self._latest: dict[str, Future[None]] = {}

    def inject_until(self, enough: Callable[[], bool]) -> None:
        """Returns once the last fault has healed. The first round is always finished, so every kind is tried."""
        deck = self._deck()
        with ThreadPoolExecutor(len(self._faults.replicas) + 2) as pool:
            hand, is_first_round = self._random.sample(deck, len(deck)), True
            while is_first_round or not enough():
                self._pause()
                # A card whose targets are all busy is passed over, and stays first in line.
                card = wait_until(partial(self._first_playable, hand), SECONDS_TO_HEAL)
                hand.remove(card)
                dice = Random(self._random.random())
                target = dice.choice(self._free_targets(card))
                if target in self._latest:
                    self._latest[target].result()
                self._latest[target] = pool.submit(card[target], dice)
                if not hand:
                    hand, is_first_round = self._random.sample(deck, len(deck)), False
        for future in self._latest.values():
            future.result()

    def _deck(self) -> list[Card]:
        """Those that hit one replica and need no restart come twice. More of the others would stall the load."""
        faults = self._faults
        of_replicas = [faults.kill, faults.terminate]
        of_replicas += [faults.freeze, faults.silence, faults.cut, faults.lose_reply] * 2
        cards: list[Card] = [
            {each.name: partial(_strike, fault, each) for each in faults.replicas} for fault in of_replicas
        ]
        return [
            *cards,
            {"pooler": faults.kill_pooler},
            {"postgres": faults.crash_postgres},
            {"postgres": faults.make_read_only},
            {"postgres": faults.shorten_statements},
        ]

    def _pause(self) -> None:
        shortest, longest = SECONDS_BETWEEN
        time.sleep(shortest)  # for the last fault to take effect
        before = self._served()
        time.sleep(self._random.uniform(0, longest - shortest))
        happens(lambda: self._served() >= before + SERVED_BETWEEN, SECONDS_FOR_PROGRESS)

    def _first_playable(self, hand: list[Card]) -> Card | None:
        return next((card for card in hand if self._free_targets(card)), None)

    def _free_targets(self, card: Card) -> list[str]:
        free = [target for target in card if target not in self._latest or self._latest[target].done()]
        restarting = {replica.name for replica in self._faults.replicas if replica.lock.locked()}
        return [target for target in free if target not in restarting] or free


def _strike(fault: Callable[[Replica, Random], None], replica: Replica, dice: Random) -> None:
    with replica.lock:
        replica.await_ready()
        fault(replica, dice)

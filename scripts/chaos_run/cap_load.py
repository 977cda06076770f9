"""The users of the capped agent. Together they ask for more than its caps allow, and a sampler watches the count."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from threading import Event as Flag
from typing import Any

import psycopg

from .database import IMMUNE
from .flow_load import Waiter
from .load import recording
from .records import CAPPED, Call, Sample

OWNERS = [f"owner-{n}" for n in range(4)]
SECONDS_BETWEEN_SAMPLES = 0.05


class Crowder(Waiter):
    """Sends several flows at once, as an owner of its own."""

    def work_until(self, enough: Flag) -> None:
        with closing(self._client):
            while not (enough.is_set() or self._give_up.is_set()):
                self._crowd()
                self.served += 1

    def _crowd(self) -> None:
        dice = self._dice
        kinds = [self._plan_capped, self._plan_turn, self._plan_later, self._plan_timeout, self._plan_parent]
        calls = [plan() for plan in dice.choices(kinds, weights=[3, 2, 2, 1, 1], k=dice.randint(3, 7))]
        for call in calls:
            with recording(call):
                self._client.send(call, background=True)
        if dice.random() < 0.6:
            time.sleep(self._moment())
            with recording(dice.choice(calls)) as call:
                self._client.cancel(call)
        for call in calls:
            with recording(call):
                self._client.poll(call)

    def _plan_capped(self, session: str | None = None) -> Call:
        call = self._plan_flow(self._capped_flow(), session)
        call.agent = CAPPED
        call.input["in_steps"] = self._dice.random() < 0.6
        return call

    def _plan_turn(self) -> Call:
        """The end of a turn may start the next one, which must not get round the caps."""
        return self._plan_capped(f"session of {self._owner}")

    def _plan_later(self) -> Call:
        call = self._plan_capped()
        call.run_at = datetime.now(timezone.utc) + timedelta(seconds=self._dice.uniform(-0.5, 3))
        return call

    def _plan_timeout(self) -> Call:
        call = self._plan_capped()
        call.timeout = self._dice.uniform(0.02, 1)
        return call

    def _plan_parent(self) -> Call:
        """Only its children are capped, since cap_rules.py knows of no waits but sleeps."""
        children = [{**self._child(self._capped_flow()), "agent": CAPPED} for _ in range(3)]
        return self._plan_flow([["join", children]])

    def _capped_flow(self) -> list[list[Any]]:
        """It works after each wait too, so that an attempt which went on without a place would show."""
        dice = self._dice
        middle = [["sleep", dice.uniform(1.6, 2)]] if dice.random() < 0.3 else self._brief_flow()
        return [["work", dice.uniform(0, 0.2)], *middle, ["work", dice.uniform(0.05, 0.3)]]


@contextmanager
def sampling(database_url: str) -> Iterator[list[Sample]]:
    samples: list[Sample] = []
    over = Flag()
    with ThreadPoolExecutor(1) as pool:
        sampler = pool.submit(_sample, database_url, samples, over)
        try:
            yield samples
        finally:
            over.set()
    sampler.result()


def _sample(url: str, samples: list[Sample], over: Flag) -> None:
    query = "select now(), active from agentkit.agents where name = %s"
    while not over.wait(SECONDS_BETWEEN_SAMPLES):
        with (
            suppress(psycopg.OperationalError),  # Postgres has crashed
            psycopg.connect(url, autocommit=True, options=IMMUNE, connect_timeout=5) as db,
        ):
            while not over.wait(SECONDS_BETWEEN_SAMPLES):
                samples += [Sample(*row) for row in db.execute(query, [CAPPED])]

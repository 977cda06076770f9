"""The schedules that owners keep over HTTP."""

from contextlib import closing
from threading import Event as Flag

from .cap_load import OWNERS
from .client import Surprise
from .load import Addresses, User
from .records import CAPPED, Plan


def plans_over_http() -> list[Plan]:
    """Their names differ, because a tick's id is made of the name and the time, and the checker goes by ids alone."""
    return [
        Plan("brief", 1, [], OWNERS[0]),
        Plan("longer than its period", 1, [["work", 1.3]], OWNERS[0]),
        Plan("suspended and retried", 2, [["sleep", 1.6], ["flake"]], OWNERS[1], session_id="scheduled"),
        Plan("under the caps", 2, [["work", 0.2]], OWNERS[2], agent=CAPPED),
    ]


class Planner(User):
    """Puts one schedule again and again, unchanged, so that storing it races with its ticks."""

    def __init__(self, seed: str, addresses: Addresses, give_up: Flag, plan: Plan) -> None:
        super().__init__(seed, addresses, give_up, plan.owner)
        self._schedule = plan

    def work_until(self, enough: Flag) -> None:
        with closing(self._client):
            while not (enough.is_set() or self._give_up.is_set()):
                try:
                    self._client.put_schedule(self._schedule)
                except Surprise as surprise:
                    self._schedule.surprises.append(str(surprise))
                enough.wait(self._dice.uniform(0, 2))

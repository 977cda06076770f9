"""The agents and the schedules in this worker's code, and the agents that other workers have."""

from collections.abc import Iterable, Mapping

from agentkit.retry import Retry
from agentkit.store.agents import Duty, LiveAgent
from agentkit.store.schedules import Definition


class Roster:
    def __init__(self, duties: Iterable[Duty], retries: Mapping[str, Retry], schedules: Iterable[Definition]) -> None:
        self.duties = {duty.agent: duty for duty in duties}
        self.retries = retries
        self.schedules = {schedule.name: schedule for schedule in schedules}
        self.capped = {duty.agent for duty in self.duties.values() if duty.runs and duty.is_capped}
        self.recovers_all = all(duty.can_recover for duty in self.duties.values() if duty.runs)
        self.live: Mapping[str, LiveAgent] = {}
        """As of the last heartbeat."""

    def find(self, name: str) -> Duty | LiveAgent | None:
        """During a deploy, a worker takes requests for an agent that only newer ones have."""
        return self.duties.get(name) or self.live.get(name)

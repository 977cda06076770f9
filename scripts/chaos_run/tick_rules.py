"""Compares the invocations that schedules started with how those schedules were declared."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from .records import Call, Plan, Records, Stored, Violation


@dataclass(frozen=True)
class History:
    plan: Plan
    runs: list[Stored]
    healed_at: datetime | None


def check_ticks(records: Records) -> Iterator[Violation]:
    for plan in records.plans:
        history = History(plan, runs_of(plan, records), records.healed_at)
        yield from (Violation("reply", plan.name, surprise) for surprise in plan.surprises)
        for kind, rule in TICK_RULES.items():
            yield from (Violation(kind, plan.name, detail) for detail in rule(history))


def calls_of_ticks(records: Records) -> dict[str, Call]:
    """What each schedule asked for, so that the rules for every invocation cover its runs too."""
    return {
        run.id: Call(run.id, plan.input, plan.session_id, owner=plan.owner, agent=plan.agent, run_at=run.run_at)
        for plan in records.plans
        for run in runs_of(plan, records)
    }


def runs_of(plan: Plan, records: Records) -> list[Stored]:
    return [each for each in records.stored if each.metadata.get("schedule") == plan.name]


def _each_tick_fired_once(history: History) -> Iterator[str]:
    for tick, count in Counter(run.run_at for run in history.runs).items():
        if count > 1:
            yield f"the tick at {tick} fired {count} times"


def _fired_only_at_ticks(history: History) -> Iterator[str]:
    for run in history.runs:
        if run.run_at is None or run.run_at.timestamp() % history.plan.period:
            yield f"{run.id} is for {run.run_at}, which is no tick"


def _runs_never_overlapped(history: History) -> Iterator[str]:
    """A run lasts from its first attempt to its end, through waits and retries."""
    started = [(run.started_at, run) for run in history.runs if run.started_at]
    for (_, earlier), (start, later) in pairwise(sorted(started, key=lambda pair: pair[0])):
        if earlier.finished_at is None or earlier.finished_at > start:
            yield f"{later.id} started before {earlier.id} had ended"


def _ticked_after_the_faults(history: History) -> Iterator[str]:
    last = max((run.run_at for run in history.runs if run.run_at), default=None)
    if history.healed_at and (last is None or last <= history.healed_at):
        yield f"its last tick was at {last}, and the faults were over at {history.healed_at}"


TICK_RULES = {
    "doubled tick": _each_tick_fired_once,
    "stray tick": _fired_only_at_ticks,
    "tick overlap": _runs_never_overlapped,
    "stopped schedule": _ticked_after_the_faults,
}

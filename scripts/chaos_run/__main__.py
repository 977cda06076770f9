"""The command line, and what it prints."""

import shutil
import signal
import sys
import tempfile
from bisect import bisect
from collections import Counter
from itertools import pairwise
from pathlib import Path

import click

from .cap_rules import crowds, places_of
from .notice_rules import deliveries_of
from .records import CAPPED, HAS_LANGGRAPH, MAX_ACTIVE, ON_FINISH, WEBHOOK
from .run import Report, run
from .tick_rules import runs_of

SHOWN_PER_KIND = 3


@click.command()
@click.option("--seed", default=1, show_default=True, help="Chooses the calls and the faults, but not their timing.")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(min=1), help="The load's least length.")
@click.option("--faults", default=0, type=click.IntRange(min=0), help="Goes on until this many faults have struck.")
@click.option(
    "--without-fencing", is_flag=True, help="Breaks the throwaway database, to show that the checks can fail."
)
def main(seed: int, seconds: int, faults: int, without_fencing: bool) -> None:
    """Runs three replicas under load and faults, and exits with 1 if a guarantee was broken."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended too
    directory = Path(tempfile.mkdtemp(prefix="agentkit-chaos-"))
    length = f"{seconds} s and {faults} faults" if faults else f"{seconds} s"
    click.echo(f"Seed {seed}, {length} or more. Logs and data are in {directory}, and stay there on a failure.")
    report = run(directory, seed, seconds, faults, fencing=not without_fencing)
    show(report)
    if report.violations:
        sys.exit(1)
    shutil.rmtree(directory)


def show(report: Report) -> None:
    calls, stored = report.records.calls, [each for each in report.records.stored if not each.is_notice]
    attempts = [attempt for invocation in stored for attempt in invocation.attempts]
    kinds = Counter(violation.kind for violation in report.violations)
    lines = {
        "faults": _tally(report.faults),
        "progress": _progress(report),
        "poison": _poison(report),
        "invocations": _tally(Counter(each.error["code"] if each.error else each.status for each in stored)),
        "attempts": _tally(Counter(attempt.outcome or "running" for attempt in attempts)),
        "calls": f"{len(calls)}, of which {sum(call.sends > 1 for call in calls)} were sent again "
        f"and {sum(call.refused for call in calls)} refused as busy",
        "events": f"{sum(len(each.events) for each in stored)} stored, {sum(len(call.events) for call in calls)} seen "
        f"by clients, {sum(call.reconnections for call in calls)} tries to resume a stream",
        "steps": f"{sum(len(each.steps) for each in stored)} stored, "
        f"{sum(step.attempt < each.attempt for each in stored for step in each.steps)} by an earlier attempt",
        "memory": f"{len(report.records.items)} items in transcripts, {len(report.records.memories)} memories",
        "LangGraph": _turns(report),
        "flows": _flows(report),
        "caps": _caps(report),
        "schedules": _tally(Counter({plan.name: len(runs_of(plan, report.records)) for plan in report.records.plans})),
        "on_finish": _notices(report, ON_FINISH),
        "webhooks": _notices(report, WEBHOOK),
        "violations": _tally(kinds),
    }
    for name, line in lines.items():
        click.echo(f"{name:12} {line}")
    for kind in kinds:
        for violation in [each for each in report.violations if each.kind == kind][:SHOWN_PER_KIND]:
            click.echo(f"  {kind}: {violation.subject}: {violation.detail[:400]}")


def _progress(report: Report) -> str:
    stored = [each for each in report.records.stored if not each.is_notice]
    ends = sorted(each.finished_at for each in stored if each.finished_at and each.status == "completed")
    times = sorted(strike.at for strike in report.strikes)
    gaps = [bisect(ends, later) - bisect(ends, earlier) for earlier, later in pairwise(times)]
    pace = (times[-1] - times[0]).total_seconds() / len(gaps)
    return f"a fault every {pace:.1f} s; invocations completed in {sum(map(bool, gaps))} of the {len(gaps)} gaps"


def _poison(report: Report) -> str:
    stored = report.records.stored
    poisons = [each for each in stored if each.input.get("poison")]
    lives = [
        (each.finished_at - each.started_at).total_seconds() for each in poisons if each.finished_at and each.started_at
    ]
    deaths = sum(note.did == "exit" for note in report.records.notes)
    innocents = sum(each.crashed_too_often and not each.input.get("poison") for each in stored)
    return (
        f"{len(poisons)} ended {deaths} processes, and the longest lasted {max(lives, default=0):.0f} s; "
        f"{innocents} other invocations reached max_crashes"
    )


def _turns(report: Report) -> str:
    if not HAS_LANGGRAPH:
        return "no turns, because it is not installed; it needs Python 3.11 or later"
    turns = [each for each in report.records.stored if "chat" in each.input]
    did = Counter(note.did for note in report.records.notes)
    return (
        f"{len(turns)} turns, of which {sum(each.session_id is None for each in turns)} had no session, "
        f"{sum('resume' in each.input['chat'] for each in turns)} answered an interrupt, "
        f"{sum(each.attempt > 1 for each in turns)} were recovered and "
        f"{sum(each.status != 'completed' for each in turns)} did not complete; "
        f"{did['model']} model calls, {did['tool']} tool runs"
    )


def _flows(report: Report) -> str:
    calls, flows = report.records.calls, [each for each in report.records.stored if "flow" in each.input]
    signals = [signal for call in calls for signal in call.signals if signal.acknowledged]
    outcomes = [[attempt.outcome for attempt in each.attempts] for each in flows]
    return (
        f"{len(flows)}, of which {sum(each.parent_id is not None for each in flows)} were children, "
        f"{sum(each.steered_into is not None for each in flows)} were taken as steering, "
        f"{sum(call.retry_of is not None for call in calls)} went on from a failed one and "
        f"{sum('crashed' in each or 'drained' in each for each in outcomes)} were recovered; "
        f"{sum(each.count('suspended') for each in outcomes)} suspensions, "
        f"{sum(each[:-1].count('failed') for each in outcomes)} retries, "
        f"{len(signals)} signals, {sum(signal.in_sql for signal in signals)} of them in SQL"
    )


def _caps(report: Report) -> str:
    capped, samples = [each for each in report.records.stored if each.agent == CAPPED], report.records.samples
    return (
        f"{len(capped)} invocations with {sum(each.attempt for each in capped)} attempts, "
        f"at most {max(map(len, crowds(places_of(report.records))), default=0)} at once; "
        f"{sum(call.run_at is not None for call in report.records.calls)} were sent with a run_at; "
        f"{sum(sample.active >= MAX_ACTIVE for sample in samples)} of {len(samples)} samples found every place taken"
    )


def _notices(report: Report, agent: str) -> str:
    notices = [each for each in report.records.stored if each.agent == agent]
    deliveries = [each for each in deliveries_of(report.records) if each.agent == agent]
    accepted = [each.invocation_id for each in deliveries if each.accepted]
    return (
        f"{len(notices)} notices, of which {sum(each.crashed_too_often for each in notices)} reached max_crashes; "
        f"{len(deliveries)} deliveries, of which {len(deliveries) - len(accepted)} were made to fail "
        f"and {len(accepted) - len(set(accepted))} repeated an accepted one"
    )


def _tally(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return f"{counts.total()}: {parts}" if parts else "0"


main(prog_name="scripts/chaos")

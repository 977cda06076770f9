"""The command line, and what it prints."""

import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from .run import Report, run

SHOWN_PER_KIND = 3


@click.command()
@click.option("--seed", default=1, show_default=True, help="Chooses the calls and the faults, but not their timing.")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(min=1), help="The load's least length.")
@click.option(
    "--without-fencing", is_flag=True, help="Breaks the throwaway database, to show that the checks can fail."
)
def main(seed: int, seconds: int, without_fencing: bool) -> None:
    """Runs three replicas under load and faults, and exits with 1 if a guarantee was broken."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended too
    directory = Path(tempfile.mkdtemp(prefix="agentkit-chaos-"))
    click.echo(f"Seed {seed}, {seconds} s or more. Logs and data are in {directory}, and stay there on a failure.")
    report = run(directory, seed, seconds, fencing=not without_fencing)
    show(report)
    if report.violations:
        sys.exit(1)
    shutil.rmtree(directory)


def show(report: Report) -> None:
    calls, stored = report.records.calls, report.records.stored
    attempts = [attempt for invocation in stored for attempt in invocation.attempts]
    kinds = Counter(violation.kind for violation in report.violations)
    lines = {
        "faults": _tally(report.faults),
        "invocations": _tally(Counter(each.error["code"] if each.error else each.status for each in stored)),
        "attempts": _tally(Counter(attempt.outcome or "running" for attempt in attempts)),
        "calls": f"{len(calls)}, of which {sum(call.sends > 1 for call in calls)} were sent again "
        f"and {sum(call.refused for call in calls)} refused as busy",
        "events": f"{sum(len(each.events) for each in stored)} stored, {sum(len(call.events) for call in calls)} seen "
        f"by clients, {sum(call.reconnections for call in calls)} tries to resume a stream",
        "steps": f"{sum(len(each.steps) for each in stored)} stored, "
        f"{sum(step.attempt < each.attempt for each in stored for step in each.steps)} by an earlier attempt",
        "violations": _tally(kinds),
    }
    for name, line in lines.items():
        click.echo(f"{name:12} {line}")
    for kind in kinds:
        for violation in [each for each in report.violations if each.kind == kind][:SHOWN_PER_KIND]:
            click.echo(f"  {kind}: {violation.subject}: {violation.detail[:400]}")


def _tally(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return f"{counts.total()}: {parts}" if parts else "0"


main(prog_name="scripts/chaos")

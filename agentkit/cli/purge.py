"""`agentkit purge`."""

import json
import sys
import time
from collections.abc import Iterator
from datetime import timedelta

import click

from agentkit.cli import parameters, terminal
from agentkit.cli.database import open_database

_BATCH = 1000
_SECONDS_BETWEEN_LINES = 5


@click.command()
@click.option(
    "--older-than",
    "age",
    type=parameters.duration,
    required=True,
    help='How long ago they must have finished, such as 30d, 12h or "7 days".',
)
@parameters.json_option
@parameters.profile_option
def purge(age: timedelta, as_json: bool) -> None:
    """Delete old finished invocations, with their events, steps and attempts."""
    with open_database() as admin:
        expired = admin.expired(age)
        batches = iter(lambda: admin.purge(expired.before, _BATCH), 0)
        purged = (_run_with_bar if sys.stderr.isatty() else _run_with_lines)(batches, expired.count)
    if as_json:
        terminal.write_json(json.dumps({"purged": purged, "finished_before": expired.before.isoformat()}))
    else:
        what = "1 invocation" if purged == 1 else f"{purged:,} invocations"
        terminal.write(f"Purged {what} that finished before {expired.before.astimezone():%Y-%m-%d %H:%M:%S %Z}.")


def _run_with_bar(batches: Iterator[int], total: int) -> int:
    with click.progressbar(length=total, label="Purging", show_pos=True, file=sys.stderr) as bar:
        for count in batches:
            bar.update(count)
        return bar.pos


def _run_with_lines(batches: Iterator[int], total: int) -> int:
    """For a log, where a bar cannot be redrawn."""
    purged = 0
    next_line = time.monotonic()
    for count in batches:
        purged += count
        if purged < total and time.monotonic() >= next_line:
            terminal.write(f"Purging: {purged:,} of {total:,}", err=True)
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
    return purged

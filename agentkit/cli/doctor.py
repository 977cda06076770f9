"""`agentkit doctor`."""

import json
import logging
import shutil
import sys
import textwrap
from collections import Counter
from dataclasses import asdict

import click

from agentkit.cli import parameters, terminal
from agentkit.cli.database import DEV_FOLDER, database_settings
from agentkit.doctor.checks import Checks, Finding
from agentkit.doctor.examination import Examination

_STATUS_WIDTH = 9
_NAME_WIDTH = 15


@click.command()
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=45,  # a Lakebase database that sleeps is given 30 s to wake
    show_default=True,
    metavar="SECONDS",
    help="The longest that one check may take.",
)
@parameters.json_option
@parameters.profile_option
def doctor(timeout: int, as_json: bool) -> None:
    """Check sign-in, the database, the schema, the model and the tools, changing nothing."""
    logging.disable()  # libraries would log each failure a second time, with whatever a server said
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not as_json:
            _write(finding)

    Examination(Checks(timeout, report), database_settings, DEV_FOLDER).run()
    counts = Counter(finding.status for finding in findings)
    if as_json:
        terminal.write_json(json.dumps({"ok": not counts["problem"], "checks": list(map(asdict, findings))}))
    else:
        problems, warnings = (_count(counts[status], status) for status in ("problem", "warning"))
        terminal.write(f"\n{problems}, {warnings}, {counts['skipped']} skipped.")
    sys.exit(1 if counts["problem"] else 0)


def _write(finding: Finding) -> None:
    """No line of a message starts at the margin, so that a server's text cannot pass for a finding."""
    status = finding.status.upper() if finding.status in ("problem", "warning") else finding.status
    head = f"{status:{_STATUS_WIDTH}}{finding.name + ' ':{_NAME_WIDTH}}"
    text = terminal.one_line(finding.message)
    if not sys.stdout.isatty():
        terminal.write(head + text)
        return
    lines = textwrap.wrap(
        text,
        shutil.get_terminal_size().columns,
        initial_indent=head,
        subsequent_indent=" " * (_STATUS_WIDTH + _NAME_WIDTH),
        break_long_words=False,
        break_on_hyphens=False,
    )
    terminal.write("\n".join(lines))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"

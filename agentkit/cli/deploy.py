"""`agentkit deploy`."""

from collections.abc import Iterable

import click

from agentkit.cli import parameters, payloads, terminal
from agentkit.config.project import find_project
from agentkit.databricks.tools import check_scopes
from agentkit.databricks.workspace import workspace_client
from agentkit.deploy.names import checked_name, default_name


@click.command()
@click.argument("name", required=False)
@click.option(
    "--database",
    help="Use this Lakebase database instead of creating one: a connection string, or "
    "projects/P[/branches/B[/databases/D]]. Later deploys remember it.",
)
@click.option("--allow-user-scope-update", is_flag=True, help="Let an existing app do more as its users.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--check", is_flag=True, help="Then call the app once, as you, and fail unless that works.")
@click.option("--check-input", metavar="TEXT_OR_JSON", help="Check with this input, and not with a greeting.")
@click.option("--check-path", metavar="PATH", help="Check a custom server with a POST here.  [default: /api/chat]")
@parameters.profile_option
def deploy(
    name: str | None,
    database: str | None,
    allow_user_scope_update: bool,
    dry_run: bool,
    check: bool,
    check_input: str | None,
    check_path: str | None,
) -> None:
    """Run this project on Databricks Apps, and print its URL. NAME defaults to the agent's name."""
    from agentkit.deploy.checking import Check
    from agentkit.deploy.models import AppModel
    from agentkit.deploy.rollout import Rollout, files_for
    from agentkit.deploy.steps import explained, run_steps

    project = find_project()
    name = default_name(project) if name is None else checked_name(name)
    check_scopes(project)
    files = files_for(project, name)
    model = AppModel(project, files)
    input = [] if check_input is None else [payloads.read(check_input, "The check's input")]
    with explained("plan the deploy"):
        client = workspace_client()
        call = Check(client, project.agent.server, input, check_path) if check or input or check_path else None
        rollout = Rollout(client, project, name, files, database=database, allow_scopes=allow_user_scope_update)
        _warn(model.check(client))
    if dry_run:
        steps = [step.text for step in rollout.steps] + ([call.text] if call else [])
        _show_plan(f"Deploying {name} to {client.config.host}", steps, files)
    else:
        report(f"Deploying {name} to {client.config.host}")
        run_steps(rollout.steps, report)
    _warn(model.grant_needed(rollout.app))
    if rollout.app and not dry_run:
        terminal.write(str(rollout.app.url))
        if call:
            report(call.text)
            call.run(rollout.app)
            report("The check passed.")


def report(line: str) -> None:
    """Progress stays out of the output, which a script may be reading."""
    terminal.write(line, err=True)


def _warn(warning: str | None) -> None:
    if warning:
        report(f"Warning: {warning}")


def _show_plan(subject: str, steps: list[str], paths: Iterable[str]) -> None:
    terminal.write(f"{subject} would take these steps:")
    terminal.write_table([[step] for step in steps], indent="  ")
    terminal.write("The files are:")
    terminal.write_table([[path] for path in sorted(paths)], indent="  ")

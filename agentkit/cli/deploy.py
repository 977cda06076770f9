"""`agentkit deploy`."""

import click

from agentkit.cli import parameters, terminal
from agentkit.config.project import find_project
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
@parameters.profile_option
def deploy(name: str | None, database: str | None, allow_user_scope_update: bool, dry_run: bool) -> None:
    """Run this project on Databricks Apps, and print its URL. NAME defaults to the agent's name."""
    from agentkit.deploy.rollout import Rollout, files_for
    from agentkit.deploy.steps import explained, run_steps

    project = find_project()
    name = default_name(project) if name is None else checked_name(name)
    files = files_for(project, name)
    with explained("plan the deploy"):
        client = workspace_client()
        rollout = Rollout(client, project, name, files, database=database, allow_scopes=allow_user_scope_update)
    if dry_run:
        terminal.write(f"Deploying {name} to {client.config.host} would take these steps:")
        terminal.write_table([[step.text] for step in rollout.steps], indent="  ")
        terminal.write("The files are:")
        terminal.write_table([[path] for path in sorted(files)], indent="  ")
        return
    report(f"Deploying {name} to {client.config.host}")
    run_steps(rollout.steps, report)
    terminal.write(str(rollout.app and rollout.app.url))


def report(line: str) -> None:
    """Progress stays out of the output, which a script may be reading."""
    terminal.write(line, err=True)

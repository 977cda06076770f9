"""`agentkit deployments`."""

import json
from dataclasses import asdict

import click

from agentkit.cli import parameters, terminal
from agentkit.cli.deploy import report
from agentkit.databricks.workspace import workspace_client
from agentkit.deploy.names import checked_name


@click.group()
def deployments() -> None:
    """List and delete what `agentkit deploy` has put in a workspace."""


@deployments.command("list")
@parameters.json_option
@parameters.profile_option
def list_(as_json: bool) -> None:
    """Show the workspace's deployments."""
    from agentkit.deploy.apps import list_deployments
    from agentkit.deploy.steps import explained

    with explained("list the deployments"):
        client = workspace_client()
        found = list_deployments(client)
    if as_json:
        terminal.write_json(json.dumps([asdict(each) for each in found]))
    elif found:
        rows = [(each.name, each.status, each.server, each.creator or "-", each.url or "-") for each in found]
        terminal.write_table([("NAME", "STATUS", "SERVER", "CREATOR", "URL"), *rows])
    else:
        report(f"There are no deployments in {client.config.host}.")


@deployments.command()
@click.argument("name")
@click.option(
    "--delete-memory",
    is_flag=True,
    help="Delete transcripts and memories too, and the Lakebase project if AgentKit created it.",
)
@click.option("--database", help="The database you brought, if the app that knew it is already gone.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@parameters.profile_option
def delete(name: str, delete_memory: bool, database: str | None, yes: bool) -> None:
    """Delete a deployment's app, source and runtime state. Transcripts and memories stay."""
    from agentkit.deploy.removal import Removal
    from agentkit.deploy.steps import explained, run_steps

    name = checked_name(name)
    with explained("plan the deletion"):
        client = workspace_client()
        removal = Removal(client, name, database=database, memory=delete_memory)
    if not yes:
        report(f"Deleting {name} from {client.config.host} takes these steps:")
        for step in removal.steps:
            report(f"  {step.text}")
        _confirm()
    run_steps(removal.steps, report)
    terminal.write("\n".join([f"Deleted {name}.", *removal.kept]))


def _confirm() -> None:
    try:
        click.confirm("This cannot be undone. Go on?", abort=True, err=True)
    except click.Abort:
        raise click.ClickException("Nothing was deleted. To delete without being asked, add --yes.") from None

"""The `agentkit` command."""

from typing import Any

import click
import psycopg

from agentkit.cli import deploy, deployments, init, invocations, invoke, migrate, psql, purge, serve, tools
from agentkit.cli.dev import command as dev
from agentkit.cli.terminal import printable
from agentkit.errors import AgentError, SetupError

_INTERRUPTED = 130  # what a shell reports after Ctrl-C


class _Commands(click.Group):
    """Reports what the user can put right as one message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SetupError, AgentError) as error:
            raise click.ClickException(printable(str(error))) from None
        except psycopg.Error as error:
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            raise click.ClickException(f"The database failed: {printable(reason)}") from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[
        deploy.deploy,
        deployments.deployments,
        dev.dev,
        init.init,
        invocations.invocations,
        invoke.invoke,
        migrate.migrate,
        psql.psql,
        purge.purge,
        serve.serve,
        tools.tools,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="durable-agentkit", prog_name="agentkit")
def main() -> None:
    """Run an async agent function as a durable HTTP service on Postgres."""

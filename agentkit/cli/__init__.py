"""The `agentkit` command."""

import sys
from typing import Any

import click

from agentkit.cli.catalog import Catalog
from agentkit.cli.terminal import printable
from agentkit.errors import AgentError, SetupError

_INTERRUPTED = 130  # what a shell reports after Ctrl-C
_CATALOG = Catalog()


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the commands without importing them."""
        click.Group(commands=_CATALOG.outlines()).format_commands(ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        """Reports what the user can put right as one message, without a traceback."""
        from agentkit.cli import first_process

        first_process.die_at_sigterm()  # before the command's slow imports
        try:
            return super().invoke(ctx)
        except (SetupError, AgentError) as error:
            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            psycopg = sys.modules.get("psycopg")  # a command that never loaded it cannot have met its errors
            if psycopg is None or not isinstance(error, psycopg.Error):
                raise
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            raise click.ClickException(f"The database failed: {printable(reason)}") from None


@click.group(cls=_Commands, commands=_CATALOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="durable-agentkit", prog_name="agentkit")
def main() -> None:
    """Run an async agent function as a durable HTTP service on Postgres."""

"""The `agentkit` command."""

from typing import Any

import click
import psycopg

from agentkit.cli import dev, migrate, serve
from agentkit.errors import SetupError


class _Commands(click.Group):
    """Reports what the user can put right as one message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None
        except psycopg.Error as error:
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            raise click.ClickException(f"The database failed: {reason}") from None


@click.group(
    cls=_Commands,
    commands=[dev.dev, migrate.migrate, serve.serve],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="durable-agentkit", prog_name="agentkit")
def main() -> None:
    """Run an async agent function as a durable HTTP service on Postgres."""

"""`agentkit migrate`."""

import click

from agentkit.cli.database import database_settings
from agentkit.cli.parameters import profile_option
from agentkit.store.migrations.schema import check_schema


@click.command()
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a migration is needed.")
@click.option("--sql", is_flag=True, help="Print the script for a new schema instead. Needs no database.")
@click.option("--upgrade", is_flag=True, help="With --sql: connect, and print what the database lacks.")
@profile_option
def migrate(check: bool, sql: bool, upgrade: bool) -> None:
    """Create the agent's schema, or bring it up to date."""
    if check and sql:
        raise click.UsageError("Give --check or --sql, not both.")
    if upgrade and not sql:
        raise click.UsageError("--upgrade goes with --sql. To upgrade now, give neither.")
    # Alembic and SQLAlchemy are slow to load, and no other command should pay for them.
    from agentkit.store.migrations import migrate as migrations

    settings = database_settings()
    if sql:
        click.echo(migrations.migration_sql(settings, upgrade=upgrade).encode(), nl=False)
    elif check:
        check_schema(settings)
        click.echo(f'The schema "{settings.schema_name}" is up to date.')
    elif migrations.migrate(settings):
        click.echo(f'Migrated the schema "{settings.schema_name}".')
    else:
        click.echo(f'The schema "{settings.schema_name}" is up to date.')

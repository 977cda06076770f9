"""Alembic's entry point. `agentkit migrate` runs it, handing over an open transaction or asking for a script."""

from alembic import context

# Unqualified like every other name: the preamble's search path puts it in the schema that is being migrated.
VERSION_TABLE = "_alembic_version"

if context.is_offline_mode():
    context.configure(dialect_name="postgresql", version_table=VERSION_TABLE)
else:
    context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

"""Alembic's entry point. `agentkit migrate` runs it, handing over an open transaction or asking for a script."""

from alembic import context

# Unqualified like every other name: the preamble's search path puts it in the agent's schema.
VERSION_TABLE = "_alembic_version"

if context.is_offline_mode():
    context.configure(dialect_name="postgresql", version_table=VERSION_TABLE)
    with context.begin_transaction():
        context.get_context().impl.static_output(context.config.attributes["preamble"])
        context.run_migrations()
else:
    context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
    context.run_migrations()

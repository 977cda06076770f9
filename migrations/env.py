"""Alembic's entry point. It only ever writes SQL, which `agentkit migrate` then runs or prints."""

from alembic import context

# Unqualified like every other name: the preamble's search path puts it in the schema that is being migrated.
context.configure(dialect_name="postgresql", version_table="_alembic_version", transactional_ddl=False)
context.run_migrations()

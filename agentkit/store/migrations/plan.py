"""The stages that bring a schema up to date. `migrate` runs them, and `migrate --sql` prints the very same.

Each revision is a short transaction of its own. The functions and views come last, in one more, which also records the
format. Until then the old functions run on the new tables, and this code refuses to start.
"""

from collections.abc import Iterator

import psycopg
from psycopg import sql

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations import schema as schemas
from agentkit.store.migrations.revisions import Index, Revision, read_revisions
from agentkit.store.migrations.schema import Schema, read_installed

Stage = list[str]
"""Scripts that are sent one by one. A stage that fails may be run again from its start."""

# A printed script may be run late, twice or on another database.
_REQUIRE_REVISION = """\
do $$
begin
    if (select version_num from _alembic_version) <> {} then
        raise 'This script does not suit the schema as it is now. Print it anew: agentkit migrate --sql --upgrade';
    end if;
end $$;
"""
_REQUIRE_FORMAT = """\
do $$
begin
    if (select format from {}) > {} then
        raise 'A newer AgentKit has migrated this schema, and this script would undo its work.';
    end if;
end $$;
"""


def plan(settings: Settings, connection: psycopg.Connection | None) -> list[Stage]:
    """What the database still lacks or, without a connection, all that a new one needs."""
    runtime, memory = Schema.of_runtime(settings), Schema.of_memory(settings)
    return [*_stages_for(runtime, connection), *_stages_for(memory, connection)]


def _stages_for(schema: Schema, connection: psycopg.Connection | None) -> Iterator[Stage]:
    installed = read_installed(connection, schema) if connection else None
    if schema.is_met_by(installed):
        return
    revisions = pending = read_revisions(schema.folder)
    if connection and installed:
        current = _current_revision(connection, schema, revisions)
        pending = revisions[revisions.index(current) + 1 :]
        # An earlier migration may have stopped between this revision's transaction and its last index.
        yield from (_build(schema, index) for index in current.indexes if not _is_built(connection, schema, index))
    for revision in pending:
        yield _transaction(schema, revision.follows, revision.script)
        for index in revision.indexes:
            # A concurrent build waits for every older snapshot in the database, which empty tables need not.
            yield _build(schema, index) if installed else _transaction(schema, revision.id, _create(schema, index, ""))
    yield _transaction(schema, revisions[-1].id, _functions_and_views(schema))


def _functions_and_views(schema: Schema) -> str:
    record = sql.SQL("update {} set format = {}, oldest_format = {}, checksum = {};\n").format(
        sql.Identifier(schema.format_table), schema.format, schema.oldest_format, schema.checksum
    )
    check = sql.SQL(_REQUIRE_FORMAT).format(sql.Identifier(schema.format_table), schema.format).as_string()
    functions = [_read("before_functions.sql"), schema.read_sql("functions"), _read("after_functions.sql")]
    # Replacing a view locks out its readers until the commit, so the views come last.
    return "\n".join([check, *functions, schema.read_sql("views"), _read("after_views.sql"), record.as_string()])


def _transaction(schema: Schema, at_revision: str | None, script: str) -> Stage:
    """One message with its commit, so that no lock is held while the database waits for this process."""
    preamble = _read("preamble.sql").replace(":'schema'", sql.Literal(schema.name).as_string())
    check = sql.SQL(_REQUIRE_REVISION).format(at_revision).as_string() if at_revision else ""
    return ["\n".join(filter(None, ["begin;\n", preamble, check, script, "commit;\n"]))]


def _build(schema: Schema, index: Index) -> Stage:
    """A concurrent build that is cut short leaves an index that is of no use, so that goes first."""
    name = sql.Identifier(schema.name, index.name).as_string()
    return [f"drop index concurrently if exists {name};\n", _create(schema, index, "concurrently ")]


def _create(schema: Schema, index: Index, how: str) -> str:
    kind, table = "unique index" if index.unique else "index", sql.Identifier(schema.name, index.table).as_string()
    return f"create {kind} {how}{index.name} on {table} {index.definition};\n"


def _is_built(connection: psycopg.Connection, schema: Schema, index: Index) -> bool:
    query = "select from pg_index where indexrelid = to_regclass(%s) and indisvalid"
    return connection.execute(query, [sql.Identifier(schema.name, index.name).as_string()]).rowcount > 0


def _current_revision(connection: psycopg.Connection, schema: Schema, revisions: list[Revision]) -> Revision:
    query = sql.SQL("select version_num from {}").format(sql.Identifier(schema.name, "_alembic_version"))
    [(id,)] = connection.execute(query).fetchall()
    for revision in revisions:
        if revision.id == id:
            return revision
    raise SetupError(
        f'The schema "{schema.name}" is at revision {id}, which a newer AgentKit made. Migrate it with that one.'
    )


def _read(name: str) -> str:
    return (schemas.MIGRATIONS / name).read_text(encoding="utf-8")

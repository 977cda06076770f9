"""Brings an agent's two schemas to their newest revisions, with Alembic, in one transaction."""

import io
import threading
from pathlib import Path

import psycopg
import sqlalchemy
from alembic import command, op
from alembic.config import Config
from psycopg import sql

from agentkit.errors import SetupError
from agentkit.settings import Settings
from agentkit.store.migrations import checkpoints
from agentkit.store.migrations.schema import Schema, connect, explain_permissions, read_installed

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the folder inside the package; an editable install reads the checkout.
MIGRATIONS = _PACKAGE / "_migrations" if (_PACKAGE / "_migrations").is_dir() else _PACKAGE.parent / "migrations"

# Alembic keeps the running migration in module globals.
_alembic_lock = threading.Lock()

_MAKE_PRIVATE = """\
do $$ begin execute format('revoke all on all routines in schema %I from public', current_schema()); end $$;
"""


def migrate(settings: Settings) -> bool:
    """Bring the schemas to head, and return whether that changed them. Safe from many processes at once."""
    with connect(settings) as raw, explain_permissions(settings):
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://", creator=lambda: raw, poolclass=sqlalchemy.NullPool, use_native_hstore=False
        )
        try:
            with engine.begin() as connection:
                changed = [_upgrade(connection, raw, schema) for schema in _schemas(settings)]
                if script := checkpoints.missing_script(raw, settings.memory_schema):
                    raw.execute(script.encode())
                return any(changed) or bool(script)
        except sqlalchemy.exc.DBAPIError as error:
            raise error.orig or error from None
        except psycopg.errors.RaiseException as error:
            raise SetupError(error.diag.message_primary) from None


def migration_sql(settings: Settings) -> str:
    """The script that `migrate` runs on a new database, for psql. Needs no database."""
    script = io.StringIO()
    script.write("begin;\n\n")
    for schema in _schemas(settings):
        script.write(f"{_preamble(schema)}\n")
        config = _config(schema)
        config.output_buffer = script
        with _alembic_lock:
            command.upgrade(config, "head", sql=True)
    return f"{script.getvalue()}{checkpoints.script_from(0)}\ncommit;\n"


def run_folder(folder: Path) -> None:
    """For revisions: run a folder's `tables.sql`, then its frozen copies of `sql/` in name order."""
    for path in sorted(folder.glob("*.sql"), key=lambda path: (path.name != "tables.sql", path.name)):
        run_sql(path.read_text(encoding="utf-8"))
    run_sql(_MAKE_PRIVATE)


def run_sql(script: str) -> None:
    """For revisions: run a script as written. `op.execute` would read `:name` as a parameter."""
    context = op.get_context()
    if context.as_sql:
        context.impl.static_output(script)
    else:
        op.get_bind().connection.cursor().execute(script)


def _schemas(settings: Settings) -> tuple[Schema, Schema]:
    """The memory schema comes last, so that the search path is left on it for LangGraph's tables."""
    return Schema.of_runtime(settings), Schema.of_memory(settings)


def _upgrade(connection: sqlalchemy.Connection, raw: psycopg.Connection, schema: Schema) -> bool:
    raw.execute(_preamble(schema).encode())
    installed = read_installed(raw, schema)
    if installed and installed.format >= schema.format:
        return False
    with _alembic_lock:
        command.upgrade(_config(schema, connection=connection), "head")
    return True


def _preamble(schema: Schema) -> str:
    script = (MIGRATIONS / "preamble.sql").read_text(encoding="utf-8")
    return script.replace(":'schema'", sql.Literal(schema.name).as_string())


def _config(schema: Schema, **attributes: object) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", str(MIGRATIONS / schema.revisions).replace("%", "%%"))
    return config

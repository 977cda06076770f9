"""Brings a schema to the newest revision, with Alembic, in one transaction."""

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
from agentkit.store.schema import FORMAT, connect, explain_permissions, read_installed

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the folder inside the package; an editable install reads the checkout.
MIGRATIONS = _PACKAGE / "_migrations" if (_PACKAGE / "_migrations").is_dir() else _PACKAGE.parent / "migrations"

# Alembic keeps the running migration in module globals.
_alembic_lock = threading.Lock()

_MAKE_PRIVATE = """\
do $$ begin execute format('revoke all on all routines in schema %I from public', current_schema()); end $$;
"""


def migrate(settings: Settings) -> bool:
    """Bring the schema to head, and return whether that changed it. Safe from many processes at once."""
    with connect(settings) as raw, explain_permissions(settings):
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://", creator=lambda: raw, poolclass=sqlalchemy.NullPool, use_native_hstore=False
        )
        try:
            with engine.begin() as connection:
                raw.execute(_preamble(settings).encode())
                installed = read_installed(raw, settings)
                if installed and installed.format >= FORMAT:
                    return False
                with _alembic_lock:
                    command.upgrade(_config(connection=connection), "head")
                return True
        except sqlalchemy.exc.DBAPIError as error:
            raise error.orig or error from None
        except psycopg.errors.RaiseException as error:
            raise SetupError(error.diag.message_primary) from None


def migration_sql(settings: Settings) -> str:
    """The script that `migrate` runs on a new schema, for psql. Needs no database."""
    script = io.StringIO()
    config = _config(preamble=_preamble(settings))
    config.output_buffer = script
    with _alembic_lock:
        command.upgrade(config, "head", sql=True)
    return script.getvalue()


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


def _preamble(settings: Settings) -> str:
    script = (MIGRATIONS / "preamble.sql").read_text(encoding="utf-8")
    return script.replace(":'schema'", sql.Literal(settings.schema_name).as_string())


def _config(**attributes: object) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config

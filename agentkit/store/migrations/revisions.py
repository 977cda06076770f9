"""Reads a schema's Alembic revisions as SQL, and gives those revisions what they are written with."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from alembic import command, op
from alembic.config import Config
from alembic.script import ScriptDirectory

from agentkit.store.migrations import schema as schemas

# Alembic keeps the running migration in module globals.
_alembic_lock = threading.Lock()


@dataclass(frozen=True)
class Index:
    """A revision lists these as `indexes`. They are built after its transaction, while writes go on."""

    name: str
    table: str
    definition: str
    """What follows the table's name in `create index`."""
    unique: bool = False


@dataclass(frozen=True)
class Revision:
    id: str
    follows: str | None
    script: str
    indexes: Sequence[Index]


def run_script_beside(revision_file: str) -> None:
    """Runs the revision's `.sql` file as it is written. `op.execute` would read `:name` as a parameter."""
    op.get_context().impl.static_output(Path(revision_file).with_suffix(".sql").read_text(encoding="utf-8"))


def read_revisions(folder: str) -> list[Revision]:
    """Oldest first."""
    config = Config()
    config.set_main_option("script_location", str(schemas.MIGRATIONS).replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", str(schemas.MIGRATIONS / folder).replace("%", "%%"))
    revisions: list[Revision] = []
    with _alembic_lock:
        for found in reversed(list(ScriptDirectory.from_config(config).walk_revisions())):
            follows = revisions[-1].id if revisions else None
            config.output_buffer = script = io.StringIO()
            command.upgrade(config, f"{follows}:{found.revision}" if follows else found.revision, sql=True)
            revisions.append(Revision(found.revision, follows, script.getvalue(), getattr(found.module, "indexes", ())))
    return revisions
